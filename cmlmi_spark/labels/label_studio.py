"""Label Studio's exported tasks, as the rows of a table with a word or a box on each."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from urllib.parse import unquote

from cmlmi_spark.errors import InputError
from cmlmi_spark.labels.boxes import Record
from cmlmi_spark.labels.cells import REGION_WORDS, NoAnswersError
from cmlmi_spark.labels.table import EDGES
from cmlmi_spark.numerics.arrow_columns import first_few
from cmlmi_spark.progress import log

# An export gives only the numbers of a task's predictions, so our tasks carry their words here.
SUGGESTED = "suggested"
# True in those of our tasks that may lack words which the image is known to have.
PARTIAL = "partial"
OUR_REGION = re.compile(r"r\d{1,5}")
YES_AND_NO = {"yes", "no", "true", "false"}
LOCAL_FILES = "/data/local-files/?d="
UPLOADED = re.compile(r"/data/upload/\d+/([0-9a-f]{8}-)?")
# Label Studio takes `$name` for a variable. The full-width sign has the same `word_key`.
DOLLAR = "\uff04"


def is_task(record: Any) -> bool:
    return (
        isinstance(record, dict)
        and isinstance(record.get("data"), dict)
        and bool(record.keys() & {"annotations", "predictions"})
    )


def refuse_flattened(names: Sequence[str], source: str) -> None:
    if {"annotation_id", SUGGESTED} <= set(names):
        raise InputError(
            f"{source} is Label Studio's CSV or JSON-MIN, which does not keep the answers whole. "
            "Export the project as JSON."
        )


def task_records(tasks: Iterable[Record], source: str) -> Iterator[tuple[int, Record]]:
    """A word that was shown, and that the answer lacks, is rejected."""
    is_answered, unused = False, set[str]()
    for number, task in enumerate(tasks, start=1):
        try:
            records = list(_records(task, unused))
        except (AttributeError, IndexError, KeyError, TypeError) as error:
            raise InputError(
                f"{source}, task {number}: not a Label Studio task about an image "
                f"({error!r}). Export the project again, as JSON."
            ) from error
        is_answered |= bool(records)
        yield from ((number, record) for record in records)
    if not is_answered:
        raise NoAnswersError(
            f"{source} has Label Studio tasks, but no answers. Submit some in Label Studio, and "
            "export the project as JSON."
        )
    if unused:
        log.warning(
            "%s: the answers under %s give no tags. They describe a region, say yes or no, or "
            "are free text.",
            *(source, first_few(sorted(unused), 8)),
        )


def _records(task: Record, unused: set[str]) -> Iterator[Record]:
    """Adds to `unused` the names of the controls whose answers are no words."""
    if not (answers := list(filter(_is_a_persons, task.get("annotations") or ()))):
        return
    answer = max(
        reversed(answers), key=lambda it: (bool(it.get("ground_truth")), it.get("updated_at") or "")
    )
    naming = _naming(answer)
    others = (it for it in answer["result"] if it not in naming)
    unused.update(it.get("from_name", "") for it in others if _says_something(it))
    image, given = _image(task["data"]), _words_in(answer)
    offered, was_shown = _offered(task, answer), _began_as_prediction(task, answer)
    rejected = [word for word in offered if was_shown and word not in given]
    # Whoever never saw the words on offer has not denied them.
    complete = (was_shown or not offered) and task["data"].get(PARTIAL) is not True
    yield {"image": image, "tags": given, "rejected": rejected, "complete": complete}
    for value in (region["value"] for region in naming):
        if "width" in value and not value.get("rotation"):
            x, y, width, height = (value[key] / 100 for key in ("x", "y", "width", "height"))
            box = dict(zip(EDGES, (x, y, x + width, y + height), strict=True))
            yield {"image": image, "tags": _words(value), "complete": complete} | box


def _is_a_persons(answer: Record) -> bool:
    """'Create Annotations From Predictions' makes answers that nobody has spent time on."""
    is_copy = answer.get("parent_prediction") and answer.get("lead_time") is None
    return not (is_copy or answer.get("last_action") == "prediction" or answer.get("was_cancelled"))


def _began_as_prediction(task: Record, answer: Record) -> bool:
    """A task opens blank unless the project is set to show its prediction's version."""
    if answer.get("parent_prediction") or answer.get("prediction"):
        return True
    return any(
        region.get("origin", "").startswith("prediction")
        or (SUGGESTED in task["data"] and OUR_REGION.fullmatch(region.get("id", "")))
        for region in answer["result"]
    )


def _offered(task: Record, answer: Record) -> list[str]:
    if SUGGESTED in task["data"]:
        return task["data"][SUGGESTED]
    named = [answer.get("prediction"), *reversed(task.get("predictions") or ())]
    known = [it for it in named if isinstance(it, dict) and it]
    if parent := answer.get("parent_prediction"):
        known = [it for it in known if it.get("id", parent) == parent]
    return _words_in(known[0]) if known else []


def _naming(answer: Record) -> list[Record]:
    """The results that say what the picture shows.

    Those with one id are about one region. Its label names it, or else its only list of choices.
    """
    worded = [it for it in answer["result"] if _words(it.get("value", {}))]
    worded = [it for it in worded if not {*map(str.lower, _words(it["value"]))} <= YES_AND_NO]
    n_results = Counter(it["id"] for it in worded if it.get("id"))
    return [
        it
        for it in worded
        if n_results[it.get("id")] < 2 or any(key.endswith("labels") for key in it["value"])
    ]


def _says_something(result: Record) -> bool:
    value = result.get("value", {})
    return bool(_words(value) or value.get("text"))


def _words_in(answer: Record) -> list[str]:
    return [word for region in _naming(answer) for word in _words(region["value"])]


def _words(value: Record) -> list[str]:
    words = [word for key in filter(REGION_WORDS.fullmatch, value) for word in value[key]]
    words += (path[-1] for path in value.get("taxonomy", ()))
    return [word.replace(DOLLAR, "$") for word in words]


def _image(data: Record) -> str:
    if SUGGESTED in data:
        return data["name"]
    address = data["image" if "image" in data else next(iter(data), "image")]
    if LOCAL_FILES in address:
        return unquote(address.partition(LOCAL_FILES)[2])
    return UPLOADED.split(address)[-1]
