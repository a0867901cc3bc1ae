"""Parting a cell into its tags."""

import ast
import re
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.collection.labels.arrays import Bools, map_where, true_at
from cmlmi_spark.collection.labels.cells import ITEM, Cells, cell_text
from cmlmi_spark.collection.words import word_key
from cmlmi_spark.errors import InputError
from cmlmi_spark.progress import log

USUAL = ";|\t,"  # The comma is last, because words hold it: "Washington, D.C.".
NAMED = {"space": r"[\s\p{Z}]", " ": r"[\s\p{Z}]", "tab": r"\t", "\\t": r"\t", "none": ITEM}
PRINTED_LIST = r"""^\[\s*(['"][\s\S]*)?\]$"""


def find_separator(
    cells: Cells, columns: list[int], is_training: Bools, images: pa.Array
) -> str | None:
    """The one separator that the columns use, if any. Raises when that is in doubt.

    Test rows decide only when no training row holds a separator.
    """
    texts = [_without_lists(cells.columns[column]) for column in columns]
    text = pc.binary_join_element_wise(*texts, "\n")
    holding = {mark: true_at(pc.match_substring(text, mark)) for mark in USUAL}
    used = [mark for mark in USUAL if holding[mark].any()]
    if not used:
        _warn_if_parted_by_spaces(cells.source, texts[0])
        return None
    separator, *others = sorted(used, key=lambda mark: not (holding[mark] & is_training).any())

    def doubt(mark: str, problem: str) -> InputError:
        found = [true_at(pc.match_substring(text, mark)) for text in texts]
        return next(
            cells.error(rows, column, problem)
            for rows, column in zip(found, columns, strict=True)
            if rows.any()
        )

    if separator == "," and _is_one_row_per_tag(images, holding[","].sum()):
        raise doubt(
            ",",
            "may be one tag or several, as most rows hold one. "
            "Give --tag-separator none to keep it whole, or --tag-separator ',' to part it.",
        )
    for other in others:
        words = split_cells(text, separator).flatten().unique().to_pylist()
        keys = {word_key(word) for word in words}
        compounds = sorted(word.strip() for word in words if other in word)
        are_lists = any(set(map(word_key, word.split(other))) <= keys for word in compounds)
        if are_lists or holding[other].sum() > holding[separator].sum():
            raise doubt(
                other,
                f"holds {other!r}, and the file also uses {separator!r}. Give --tag-separator "
                f"{separator + other!r} if both part tags, or else the one that does.",
            )
        log.warning(
            "%s: %r parts the tags, so %r stays one word. To part it too, give --tag-separator %r.",
            *(cells.source, separator, compounds[0], separator + other),
        )
    return separator


def split_cells(text: pa.Array, separator: str | None) -> pa.Array:
    """Lists of spellings. A line break always parts tags; a list's items are never parted."""
    text = _mark_printed_lists(text)
    parted = pc.replace_substring_regex(text, rf"[\r\n]|{_pattern(separator or 'none')}", ITEM)
    return pc.split_pattern(pc.if_else(pc.starts_with(text, ITEM), text, parted), ITEM)


def _pattern(separator: str) -> str:
    if separator in NAMED:
        return NAMED[separator]
    escaped = [rf"\x{{{ord(character):x}}}" for character in separator]
    return ("|" if set(separator) <= set(USUAL) else "").join(escaped)


def _warn_if_parted_by_spaces(source: str, text: pa.Array) -> None:
    """Phrases add to the vocabulary; lists only recombine it, and so come to outnumber it."""
    cells = text.unique()
    spaced = cells.filter(pc.match_substring(cells, " "))
    n_parts = pc.count_distinct(pc.split_pattern(spaced, " ").flatten()).as_py()
    if len(spaced) > max(n_parts, len(cells) / 2):
        log.warning(
            "%s: %r is read as one tag. If spaces part the tags, give --tag-separator space.",
            *(source, spaced[0].as_py()),
        )


def _is_one_row_per_tag(images: pa.Array, n_lists: int) -> bool:
    n_repeats = len(images) - pc.count_distinct(images).as_py()
    return n_lists <= len(images) / 2 and n_repeats >= len(images) / 4


def _without_lists(text: pa.Array) -> pa.Array:
    return pc.if_else(pc.starts_with(_mark_printed_lists(text), ITEM), "", text)


def _mark_printed_lists(text: pa.Array) -> pa.Array:
    """pandas saves a list as `['tiger', 'water']`, and an array without the commas."""
    return map_where(text, PRINTED_LIST, _parse_printed_list)


def _parse_printed_list(cell: str) -> str:
    items = re.findall(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""", cell)
    with suppress(SyntaxError, ValueError):
        return cell_text([ast.literal_eval(item) if "\\" in item else item[1:-1] for item in items])
    return cell
