"""Which of a label file's columns name the image, and its folder."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.labels.cells import Cells
from cmlmi_spark.labels.columns import (
    PATH_NAMES,
    columns_given,
    columns_named,
    image_columns,
    may_be_word,
    name_key,
    no_header,
    only_one,
)
from cmlmi_spark.numerics.arrow_columns import true_at
from cmlmi_spark.settings.sections import LabelSettings

FOLDER_NAMES = re.compile(r".*(folder|dir|directory|path)(name)?")
SUBFOLDER_NAMES = re.compile(r"(sub|rel|relative)(folder|dir|directory|path)")
SLASH = r"[/\\]"
MOST_FOLDERS, LONGEST_FOLDER = 1000, 255


def image_column(cells: Cells, settings: LabelSettings) -> int:
    """A file's path wins over its bare name, which files in other folders may share."""
    found = image_columns(cells.names, settings)
    if not found:
        raise no_header(cells.source, [cells.names], settings)
    if len(found) > 1:
        found = [column for column in found if not may_be_word(cells, column)] or found
    if settings.image_column is None:
        found = list(dict.fromkeys(_path_beside(cells, column) for column in found))
    return only_one(found, cells, "the image", "--image-column")


def _path_beside(cells: Cells, name: int) -> int:
    """The column of the same files' paths, if there is one, and otherwise `name` itself."""
    for path in columns_named(cells.names, None, PATH_NAMES):
        if _is_path_of(cells, path, name):
            paths = pc.filter(cells.columns[path], cells.holding(path, SLASH))
            folders = pc.replace_substring_regex(paths, r"[^/\\]*$", "").unique().to_pylist()
            # One absolute folder tells no files apart, and may be on another machine. exiftool's
            # SourceFile is the exception: it is where the table's maker found the file.
            is_one_place = len(folders) == 1 and re.match(rf"{SLASH}|\w+:", folders[0])
            if not is_one_place or name_key(cells.names[path]) == "sourcefile":
                return path
    return name


def _is_path_of(cells: Cells, path: int, name: int) -> bool:
    """Whether each path ends with the name beside it, with or without its extension."""
    if path == name or not (has_folder := cells.holding(path, SLASH)).any():
        return False
    names = pc.utf8_trim_whitespace(cells.columns[name])
    ends = pc.replace_substring_regex(cells.columns[path], rf"(?s)^.*{SLASH}", "")
    stems = pc.replace_substring_regex(ends, r"\.[^.]*$", "")
    return bool(true_at(pc.or_(pc.equal(ends, names), pc.equal(stems, names)))[has_folder].all())


def with_folders(cells: Cells, image: int, settings: LabelSettings) -> Cells:
    """Put its folder before each name, where another column holds it. That column is used up."""
    used = columns_given(cells, settings.folder_column, "--folder-column") or _folders(cells, image)
    if not used:
        return cells
    names = [("" if at in used else name) for at, name in enumerate(cells.names)]
    names[image] = "/".join(cells.names[it] for it in (*used, image))
    cells = cells.with_column(image, _paths(cells, used, image))
    for column in used:
        cells = cells.with_column(column, pa.repeat("", len(cells.numbers)))
    return replace(cells, names=names)


def _folders(cells: Cells, image: int) -> list[int]:
    """A `folder` may be an archive's paper one, so it counts only if it tells namesakes apart."""
    names, found = cells.columns[image], []
    for column, key in enumerate(map(name_key, cells.names)):
        is_path = _is_path_of(cells, column, image)
        if not (is_path or FOLDER_NAMES.fullmatch(key)) or cells.columns[column] == names:
            continue
        is_sure = SUBFOLDER_NAMES.fullmatch(key) and not cells.holding(image, SLASH).any()
        if is_sure or len(_paths(cells, [column], image).unique()) > len(names.unique()):
            if is_path:
                return [column]
            found.append(column)
    return found and [only_one(found, cells, "the images' folders", "--folder-column")]


def possible_folders(cells: Cells, image: int, unused: Sequence[int]) -> dict[str, str] | None:
    """For the labels' metadata: some values of each column that is not used, as JSON.

    Only the collection can tell whether those are the folders of bare names.
    """
    if cells.holding(image, SLASH).any():
        return None
    found = {}
    for column in unused:
        values = cells.columns[column].unique()[:MOST_FOLDERS].to_pylist()
        found[cells.names[column]] = json.dumps([it for it in values if len(it) <= LONGEST_FOLDER])
    return found or None


def _paths(cells: Cells, folders: list[int], image: int) -> pa.Array:
    names = cells.columns[image]
    if _is_path_of(cells, folders[0], image):
        return pc.if_else(cells.filled(folders[0]), cells.columns[folders[0]], names)
    if cells.holding(image, "^ ").all():  # A space follows every comma.
        names = pc.utf8_trim_whitespace(names)
    starts = (pc.replace_substring_regex(cells.columns[it], r"([^/\\])$", r"\1/") for it in folders)
    return pc.binary_join_element_wise(*starts, names, "")
