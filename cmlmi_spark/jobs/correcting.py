"""Recording answers, or a file of answers or labels."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.jobs.label_sources import in_known_words
from cmlmi_spark.labels.cells import NoAnswersError
from cmlmi_spark.labels.field_columns import check_one_value
from cmlmi_spark.labels.matching import files_named, match_files
from cmlmi_spark.labels.reading import read_labels
from cmlmi_spark.progress import log
from cmlmi_spark.review.skips import skip
from cmlmi_spark.settings.sections import LabelSettings
from cmlmi_spark.storage import Folder
from cmlmi_spark.verdicts.label_entries import entries_of_labels
from cmlmi_spark.verdicts.log import NO, ROW, WITHDRAWN, YES, as_table, says, with_values
from cmlmi_spark.verdicts.photographs import FILE
from cmlmi_spark.verdicts.recording import CORRECT, Answer, answers_in_labels, append, record
from cmlmi_spark.verdicts.standing import Verdicts
from cmlmi_spark.workspace.catalogue import IMAGES, look_up
from cmlmi_spark.workspace.sql import Database
from cmlmi_spark.workspace.tables import joined
from cmlmi_spark.workspace.versions import Workspace


class Recorded(NamedTuple):
    yes: int
    no: int
    withdrawn: int
    words: list[str]
    unknown: list[str]
    """The names that match no image. Their rows are not recorded."""


def correct(
    workspace: Workspace,
    source: str,
    settings: LabelSettings,
    who: str | None = None,
    withdraw: bool = False,
) -> Recorded:
    """One batch, so it is recorded whole or not at all. `withdraw` takes back what it names."""
    verdicts, file = Verdicts.of(workspace, workspace.current()), Folder.at(source).location
    keep_case = settings.keep_case or verdicts.keep_case
    reading, skipped = settings.model_copy(update={"keep_case": keep_case}), list[tuple[str, str]]()
    try:
        labels = read_labels(source, reading, skipped=skipped)
    except NoAnswersError as error:
        log.warning("%s", error)
        return Recorded(0, 0, 0, [], [])
    labels, unknown = _matched(verdicts, in_known_words(workspace, verdicts.version, labels))
    check_one_value(labels, verdicts.fields)
    with Database() as db:
        if withdraw:
            named = verdicts.identified(db, entries_of_labels(labels, CORRECT, file))
            entries = as_table(db, f"(FROM {named} WHERE key <> '' OR complete)")
            facts = dict.fromkeys(["complete", "split", "group", "id", "boxes"])
            entries = with_values(entries, answer=WITHDRAWN, **facts)
        else:
            entries = answers_in_labels(db, verdicts, labels, file)
    append(workspace, entries, who)
    skip(workspace.folder, () if withdraw else skipped)
    entries = entries.filter(pc.not_equal(entries["key"], ROW))
    yes, no, withdrawn = (int(says(entries, it).sum()) for it in (YES, NO, WITHDRAWN))
    return Recorded(yes, no, withdrawn, sorted(entries["word"].unique().to_pylist()), unknown)


def answer(
    workspace: Workspace,
    answers: Sequence[tuple[str, str, bool | None]],
    skipped: Sequence[tuple[str, str]],
    who: str | None,
) -> int:
    """Record all or none, each with an image's name or path and a word. None withdraws."""
    # A file of answers does without the models, which are slow to import.
    from cmlmi_spark.jobs.example_images import Finder
    from cmlmi_spark.jobs.teaching import features_of

    version = workspace.current()
    finder = Finder(workspace.folder, version, features_of(workspace, version))
    found = finder.find_each([image for image, _, _ in answers])
    recorded = [
        Answer(*example, word, said)
        for examples, (_, word, said) in zip(found, answers, strict=True)
        for example in examples
    ]
    record(workspace, recorded, CORRECT, who)
    skip(workspace.folder, skipped if answers else ())
    return len(recorded)


def _matched(verdicts: Verdicts, labels: pa.Table) -> tuple[pa.Table, list[str]]:
    """The rows with their `content`, and the names that match nothing."""
    names, root = labels["image"], Folder(str(verdicts.version.images))
    with Database() as db:
        files = verdicts.catalogue.images(db)
        if len(others := names.filter(files_named(db, files, names)["image"].is_null())):
            # A question may have been printed before a rename, and an example may lie outside.
            answered = verdicts.log.answers.read({"image": others.to_pylist()})
            earlier = verdicts.photographs.links, answered.sort_by([("stamp", "descending")])
            former = look_up(joined(IMAGES, (it.select(FILE) for it in earlier)), "image", others)
            files = f"(FROM {files} UNION ALL FROM {db.arrow(former.drop_null())})"
        matched, unknown = match_files(db, labels, files, root)
        contents = files_named(db, files, matched["image"])["content"]
    return matched.append_column("content", contents), unknown
