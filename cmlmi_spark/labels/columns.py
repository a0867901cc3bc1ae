"""Finding a label file's header, deciding which column is which, and reading yes or no."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.errors import InputError
from cmlmi_spark.labels.cells import Cells
from cmlmi_spark.labels.table import EDGES
from cmlmi_spark.numerics.arrow_columns import Bools, first_few, map_distinct, pack, true_at
from cmlmi_spark.progress import log
from cmlmi_spark.settings.sections import LabelSettings
from cmlmi_spark.words.spelling import word_key

ROWS_SEARCHED = 50
LONGEST_NAME = 1000  # The search for the header also meets long cells, which are slow to fold.

IMAGE_NAMES = re.compile(r"(image|img|photo|picture|file|path|(image)?(file|image)(name|path))s?")
PATH_NAMES = re.compile(r"sourcefile|(image|img|photo|file|full|rel|relative|absolute)?path(name)?")
ADDRESS_NAMES = re.compile(r"(product)?(image|img|photo)(src|url|link)s?")
TAG_NAMES = re.compile(r"(tag|label|keyword)(s|\(s\))?|peopletags")
REPEAT_MARK = re.compile(r"(\d+|\[[^\[]*\])$")

OPTIONAL = ("split", "rejected", "complete", "group", "id")

WORDS_FOR_FLAGS = {
    **dict.fromkeys(["true", "yes", "y", "x", "✓"], True),
    **dict.fromkeys(["false", "no", "n", "-"], False),
}
NUMBERS_FOR_FLAGS = {1.0: True, 0.0: False, -1.0: False}

# Columns that say whether a row's tags apply, and those that say whether they do not.
AFFIRMING = re.compile(r"(is)?(present|presence|correct|applies)|verdict|answer")
DENYING = re.compile(r"(is)?(absent|absence|negated|wrong|incorrect|rejected)")
# These may be about the picture instead: in an archive, many are scans of negatives.
UNCLEAR = re.compile(r"(is)?(positive|negative|relevant)")
# Under these, a no may deny the tag, or say that nobody has looked at it.
JUDGING = re.compile(
    r"(is)?(checked|verified|reviewed|validated|confirmed|approved|accept(ed)?|agree[ds]?|"
    r"ok(ay)?|right|keep|match(es)?|relevant|positive)"
)
CONFIDENCE = re.compile(r"conf|confidence|probability")
DENIALS = {"absent", "negative", "wrong", "incorrect", "reject", "rejected"}
# Beside one word, a cross may be a tick or a refusal, and a dash a refusal or no answer.
VERDICTS = {
    **dict.fromkeys(["true", "yes", "y", "✓", "present", "positive", "correct", "right"], True),
    **dict.fromkeys(["accept", "accepted", "confirmed"], True),
    **dict.fromkeys(["false", "no", "n", "✗", *DENIALS], False),
}
MOST_KINDS_OF_VERDICT = 10


def name_key(name: str) -> str:
    """Equal for `File Name`, `file_name` and `filename`."""
    return re.sub(r"[ _.:*-]", "", word_key(name[:LONGEST_NAME]))


def _stem(name: str) -> str:
    """Equal for `Subject`, `Subject 2` and `subject[en_US]`."""
    return REPEAT_MARK.sub("", name_key(name))


def columns_named(
    names: Sequence[str], given: Sequence[str] | None, usual: re.Pattern[str]
) -> list[int]:
    """Those that the user named, or else those with a usual name, and their repeats."""
    if not given:
        return [column for column, name in enumerate(names) if usual.fullmatch(_stem(name))]
    keys = set(map(name_key, given))
    return [at for at, name in enumerate(names) if keys & {name_key(name), _stem(name)}]


def image_columns(names: Sequence[str], settings: LabelSettings) -> list[int]:
    keys = list(map(name_key, names))
    if given := settings.image_column:
        exact = [column for column, name in enumerate(names) if name == given]
        return exact or [column for column, key in enumerate(keys) if key == name_key(given)]
    for usual in (IMAGE_NAMES, PATH_NAMES, ADDRESS_NAMES):
        if found := [column for column, key in enumerate(keys) if usual.fullmatch(key)]:
            return found
    return []


def word_columns(names: Sequence[str]) -> list[int]:
    """With no answer, source or box beside it, a `word` is a model's guess, and no tag."""
    keys = list(map(name_key, names))
    is_tag = "answer" in keys or "source" in keys or set(EDGES) <= set(keys)
    return [column for column, key in enumerate(keys) if key == "word" and is_tag]


def header_merit(row: Sequence[str], settings: LabelSettings) -> tuple[bool, int] | None:
    """None for a row that cannot be the header. A title can pass, but has less merit."""
    if not image_columns(row, settings):
        return None
    fields = set(map(name_key, row)) & set(map(name_key, settings.fields + settings.known_fields))
    has_tags = bool(
        columns_named(row, settings.tags_column, TAG_NAMES) or word_columns(row) or fields
    )
    # A later row that names no more than the header does must not win by its length.
    return has_tags, 0 if has_tags else sum(bool(cell.strip()) for cell in row)


def empty_file(source: str) -> InputError:
    return InputError(f"{source} is empty. It needs a header, such as image,tags, and rows.")


def no_header(source: str, rows: Iterable[Sequence[str]], settings: LabelSettings) -> InputError:
    filled = ([cell[:60] for cell in row if cell.strip()] for row in rows)
    widest = max(filled, key=len, default=[])
    if not widest:
        return empty_file(source)
    wanted = repr(settings.image_column) if settings.image_column else "image, file or path"
    return InputError(
        f"{source} has no column named {wanted}; it has {first_few(widest, 8)}. "
        "Add a header such as image,tags, or name the columns with --image-column and "
        "--tags-column."
    )


@dataclass(frozen=True)
class Columns:
    image: int
    tags: list[int]
    """Several for `tag 1`, `tag 2`; none when each word has a column."""
    fields: dict[int, str]
    """The name of each column's field."""
    optional: dict[str, int]
    verdict: int | None
    """Says whether the row's tags apply."""
    is_answered: bool
    """The verdicts answer questions about single words, and say nothing of the others."""
    edges: list[int]
    """Those of the row's box, if the file has boxes."""
    others: list[int]
    """The rest that have a name."""

    @property
    def lists(self) -> list[int]:
        """The columns that hold words."""
        rejected = self.optional.get("rejected")
        return self.tags if rejected is None else [*self.tags, rejected]


def assign_columns(
    cells: Cells, image: int, fields: dict[int, str], settings: LabelSettings
) -> Columns:
    """A field's column has no other role, whatever its name."""
    cells = replace(cells, names=["" if at in fields else it for at, it in enumerate(cells.names)])
    tags = _tag_columns(cells, image, settings)
    verdict = _verdict_column(cells, image, tags) if tags or fields else None
    if verdict is not None and not tags:
        raise InputError(
            f"{cells.source}: the column {cells.names[verdict]!r} may say that some values are "
            "wrong. Correct or empty their cells, and remove it."
        )
    keys = list(map(name_key, cells.names))
    edges = list(map(keys.index, EDGES)) if tags and set(EDGES) <= set(keys) else []
    optional: dict[str, int] = {}
    others = []
    for column, (name, key) in enumerate(zip(cells.names, keys, strict=True)):
        if column in (image, verdict, *tags, *edges) or not key:
            continue
        if key in OPTIONAL and (
            tags or fields or key == "complete" or not may_be_word(cells, column)
        ):
            if key in optional:
                raise InputError(f"{cells.source} has two columns named {name!r}. Remove one.")
            optional[key] = column
        else:
            others.append(column)
    is_answered = verdict is not None and keys[verdict] == "answer"
    return Columns(image, tags, fields, optional, verdict, is_answered, edges, others)


def may_be_word(cells: Cells, column: int) -> bool:
    """`path`, `group` and `label` are also words, which have a 0/1 column as others do."""
    return _holds_only(cells.columns[column], _flag)


def columns_given(cells: Cells, names: Sequence[str], option: str) -> list[int]:
    found = []
    for name in names:
        if not (columns := columns_named(cells.names, [name], TAG_NAMES)):
            raise no_column(cells, name, option)
        found += columns
    return list(dict.fromkeys(found))


def no_column(cells: Cells, name: str, option: str) -> InputError:
    return InputError(
        f"{cells.source} has no column named {name!r}. "
        f"Give {option} one of {first_few(list(filter(None, cells.names)), 8)}."
    )


def _tag_columns(cells: Cells, image: int, settings: LabelSettings) -> list[int]:
    if settings.tags_column:
        found = columns_given(cells, settings.tags_column, "--tags-column")
        if image in found:
            raise InputError(f"{cells.source}: --tags-column names the column of the images.")
        return found
    if (words := word_columns(cells.names)) and not _are_among_words(cells, words):
        return words
    found = [it for it in columns_named(cells.names, None, TAG_NAMES) if it != image]
    if found and _are_among_words(cells, found):
        return []
    if len({_stem(cells.names[column]) for column in found}) <= 1:
        return found
    return [only_one(found, cells, "the tags", "--tags-column")]


def _are_among_words(cells: Cells, found: list[int]) -> bool:
    """Whether they are words with a 0/1 column each, or else hold a tag such as `x` or `1`."""
    if not all(may_be_word(cells, column) for column in found):
        return False
    keys = [
        key
        for column, key in enumerate(map(name_key, cells.names))
        if column not in found and key not in (*OPTIONAL, *EDGES) and may_be_word(cells, column)
    ]
    n_verdicts = sum(bool(is_verdict_name(key) or CONFIDENCE.fullmatch(key)) for key in keys)
    return len(keys) > 2 * n_verdicts + bool(n_verdicts) or (not keys and len(found) > 1)


def only_one(found: list[int], cells: Cells, role: str, option: str | None = None) -> int:
    if len(found) > 1:
        names = first_few([cells.names[column] for column in found])
        raise InputError(
            f"{cells.source} has several columns that may hold {role}: {names}. "
            + (f"Choose one with {option}, or rename the others." if option else "Keep one.")
        )
    return found[0]


def _verdict_column(cells: Cells, image: int, tags: list[int]) -> int | None:
    """An answer goes before a yes or no of another name, and that before a confidence."""
    keys = {it: name_key(name) for it, name in enumerate(cells.names) if it not in (image, *tags)}
    says_yes_or_no = [column for column in keys if _says_yes_or_no(cells, column, tags)]
    # Beside `word`, even a slip in the answers must not leave them unread.
    is_asked = tags and tags == word_columns(cells.names)
    answers = [it for it in keys if keys[it] == "answer" and (is_asked or it in says_yes_or_no)]
    confidences = [
        column
        for column, key in keys.items()
        if tags and CONFIDENCE.fullmatch(key) and _holds_only(cells.columns[column], read_number)
    ]
    return next(iter([*answers, *says_yes_or_no, *confidences]), None)


def _says_yes_or_no(cells: Cells, column: int, tags: list[int]) -> bool:
    key, text = name_key(cells.names[column]), cells.columns[column]
    if key == "rejected":  # Usually a list of words, which may be `negative`, or a class's number.
        are_numbers = (cells.holding(it, r"^[\d\W]*\d[\d\W]*$").any() for it in tags[:1])
        return _holds_only(text, _flag) and not any(are_numbers)
    if key == "answer":
        return _holds_only(text, _verdict)
    return is_verdict_name(key) and bool(cells.filled(column).any())


def is_verdict_name(key: str) -> bool:
    return key != "rejected" and bool(AFFIRMING.fullmatch(key) or DENYING.fullmatch(key))


def read_denials(cells: Cells, column: int) -> Bools:
    """The rows whose tags the verdict column says are wrong."""
    key, text = name_key(cells.names[column]), cells.columns[column]
    if CONFIDENCE.fullmatch(key):
        confidences = map_distinct(text, read_number, pa.float64()).to_numpy(zero_copy_only=False)
        if (is_unsure := (confidences > 0) & ~np.isin(confidences, [1, 100])).any():
            raise cells.error(
                is_unsure,
                column,
                "may be a model's guess, and labels are what people said. Add a column `answer` "
                "with their yes or no, or rename this one if they gave every tag.",
            )
        return confidences <= 0
    is_denying = bool(DENYING.fullmatch(key))
    verdicts = map_distinct(text, _tick_or_verdict if is_denying else _verdict, pa.bool_())
    if (is_wrong := true_at(verdicts.is_null()) & cells.filled(column)).any():
        problem = "is no answer. Write yes or no, or rename the column if it is not about the tags."
        raise cells.error(is_wrong, column, problem)
    # `wrong` denies the tag whatever its column is called; `yes` depends on the name.
    denies = true_at(map_distinct(text, lambda it: _plain(it) in DENIALS, pa.bool_()))
    return denies | true_at(pc.equal(verdicts, is_denying))


def check_unread_verdicts(cells: Cells, columns: list[int], tags: pa.Array) -> None:
    """Beside one word a row, a column of yes and no may be about that word."""
    is_one_word_a_row = pc.max(pc.list_value_length(tags)).as_py() == 1
    doubtful = []
    for column in columns:
        key, values = name_key(cells.names[column]), cells.columns[column].unique()
        if len(values) > MOST_KINDS_OF_VERDICT:
            continue
        said = set(map(_plain, values.to_pylist())) - {""}
        verdicts = [_verdict(value) for value in said]
        is_mostly_verdicts = False in verdicts and verdicts.count(None) < len(verdicts) / 2
        is_judged = (JUDGING.fullmatch(key) and False in verdicts) or said & DENIALS - {"negative"}
        if is_one_word_a_row and is_judged:
            raise InputError(
                f"{cells.source}: the column {cells.names[column]!r} may say that some tags are "
                "wrong. If so, name it `present`, and write yes or no in it. If not, remove it."
            )
        is_named = bool(said and UNCLEAR.fullmatch(key))
        if is_named or said & DENIALS or (is_one_word_a_row and is_mostly_verdicts):
            doubtful.append(cells.names[column])
    if doubtful:
        log.warning(
            "%s: what the rows say under %s is not used. If such a column says whether a row's "
            "tags apply, name it `present`, and write yes or no in it.",
            *(cells.source, first_few(doubtful)),
        )


def warn_of_unread_tags(cells: Cells, columns: Columns) -> None:
    """`dc.subject.lcsh` beside `dc.subject` may hold more tags, and `label_id` their keys."""
    alike = "|".join(re.escape(word_key(cells.names[it])) for it in columns.tags)
    if unread := [
        cells.names[it]
        for it in columns.others
        if re.match(rf"({alike})[\W_]", word_key(cells.names[it]))
        and cells.holding(it, r"\pL").any()
    ]:
        log.warning(
            "%s: %s is not used. If it holds tags, give --tags-column for each column that does.",
            *(cells.source, first_few(unread)),
        )


def read_flags(cells: Cells, column: int) -> pa.Array:
    """True, false, or null for an empty cell."""
    flags = map_distinct(cells.columns[column], _flag, pa.bool_())
    is_wrong = true_at(flags.is_null()) & cells.filled(column)
    if is_wrong.any():
        raise cells.error(is_wrong, column, "is neither yes nor no. Write 1 or 0, or yes or no.")
    return flags


def _holds_only(column: pa.Array, read: Callable[[str], object]) -> bool:
    values = column.unique()
    filled = values.filter(pc.not_equal(values, ""))
    return len(filled) > 0 and all(read(value.as_py()) is not None for value in filled)


def tags_from_flags(cells: Cells, columns: list[int]) -> tuple[pa.Array, int]:
    """Each row's tags, and the number of columns that are words."""
    words = [column for column in columns if _is_word_column(cells.columns[column])]
    others = [cells.names[column] for column in columns if column not in words]
    filled = [column for column in words if _holds_only(cells.columns[column], _flag)]
    if [name_key(cells.names[column]) for column in words] == ["answer"]:
        raise InputError(f"{cells.source} has answers, but not their words. Add a `word` column.")
    # One column of flags among other things is more likely "approved" than a vocabulary.
    if len(words) <= bool(others) or (others and not filled):
        raise InputError(
            f"{cells.source} has no column named tags, labels or keywords, and no 0/1 column for "
            f"each word; it has {first_few(cells.names, 8)}. Name one with --tags-column."
        )
    if others:
        log.warning(
            "%s: columns that do not hold 0 or 1 are ignored: %s. "
            "If one holds the tags, name it with --tags-column.",
            *(cells.source, first_few(others)),
        )
    rows = [np.flatnonzero(true_at(read_flags(cells, column))) for column in words]
    tags = pa.array(cells.names).take(np.repeat(words, [len(tagged) for tagged in rows]))
    return pack(np.concatenate(rows), tags, len(cells.numbers)), len(words)


def _plain(value: str) -> str:
    return word_key(value).rstrip(".")


def read_number(value: str) -> float | None:
    try:
        return float(value.replace(",", ".").removesuffix("%"))
    except ValueError:
        return None


def _flag(value: str, words: dict[str, bool] = WORDS_FOR_FLAGS) -> bool | None:
    try:
        return NUMBERS_FOR_FLAGS.get(float(value.replace(",", ".")))
    except ValueError:
        return words.get(_plain(value))


def _verdict(value: str) -> bool | None:
    return _flag(value, VERDICTS)


def _tick_or_verdict(value: str) -> bool | None:
    """Under `wrong`, a cross can only mean that it is."""
    return _flag(value, VERDICTS | WORDS_FOR_FLAGS)


def _is_word_column(column: pa.Array) -> bool:
    """Mostly flags will do, so that a slip is reported and does not lose the word."""
    counts = [(item["values"], item["counts"]) for item in column.value_counts().to_pylist()]
    return sum(-n if _flag(value) is None else n for value, n in counts if value) >= 0
