"""Finding the collection's image that each label row means, however its path is written."""

import json
import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.errors import InputError
from cmlmi_spark.images.file_names import IMAGE_EXTENSIONS, SOURCE_EXTENSIONS, name_as_text
from cmlmi_spark.images.raw_pairs import IS_RAW
from cmlmi_spark.labels.table import merge_rows, with_column, without_repeats
from cmlmi_spark.numerics.arrow_columns import Ints, first_few, map_where, true_at, unpack, whole
from cmlmi_spark.progress import log
from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace.sql import Database

ABSOLUTE = r"^(/|~/|[A-Za-z]:/|[a-z0-9]+://)"
ON_WINDOWS = re.compile(r"/?[A-Za-z]:/|//")
SOURCE = rf"(?i)\.({'|'.join(sorted(SOURCE_EXTENSIONS))})$"
SITE = r"^\s*https?://[^/]*/"
QUERY = r"[?#].*"
ANY_IMAGE = rf"\.(?:{'|'.join(sorted(IMAGE_EXTENSIONS | SOURCE_EXTENSIONS))})"
NEXT_IMAGE = rf"(?i)({ANY_IMAGE}(?:\?[^\s,;|]*)?) *[,;|\r\n][\s,;|]*"
PARTING = "\0"  # No file's name holds it.
REMEDY = "Name each image by its path inside the folder of images, or give --folder-column."
READINGS = pa.schema([("line", pa.int64()), ("reading", pa.int64()), ("path", pa.string())])
KEYS = pa.schema([("image", pa.string()), ("kind", pa.int64()), ("key", pa.string())])
UNUSUAL = r'[^ -~]|^[." ]|[" ]$|/\.|//'

Folders = Mapping[bytes, bytes]
"""What `possible_folders` left in a table's metadata."""


def match_files(
    db: Database, labels: pa.Table, files: str, root: Folder | None
) -> tuple[pa.Table, list[str]]:
    """The labels under the names in the relation `files`, and the names that match none there.

    `root` is the collection's folder; without it, absolute paths match nothing.
    """
    written = whole(labels["image"])
    rows, names, found = match_names(db, written, files, root, labels.schema.metadata)
    labels = labels.replace_schema_metadata()
    if found.equals(written):
        return labels, []
    missing = names.filter(found.is_null()).to_pylist()
    if len(missing) == len(names):
        raise no_match(db, "label row", missing, files, root)
    if missing:
        log.warning(
            "%d of %d label rows match no image, and are ignored: %s. %s",
            *(len(missing), len(names), first_few(missing, 5), REMEDY),
        )
    # The images of one cell show one product, which no fold may part.
    products = pc.if_else(np.bincount(rows) > 1, written, None)
    labels = with_column(labels, "group", pc.coalesce(labels["group"], products)).take(rows)
    matched = labels.set_column(0, "image", found).filter(found.is_valid())
    return without_repeats(merge_rows(matched)), missing


def match_names(
    db: Database, names: pa.Array, files: str, root: Folder | None, unused: Folders | None
) -> tuple[Ints, pa.Array, pa.Array]:
    """For each image that the cells name: its cell's number, that name, and its file's or null."""
    found = _match_exactly(db, names, files)
    _check_namesakes(db, names, files, unused or {})
    if not found.null_count:
        return np.arange(len(names)), names, found
    is_exact = true_at(found.is_valid())
    parts, names = unpack(pc.split_pattern(_parted(pc.filter(names, ~is_exact)), PARTING))
    rows = np.concatenate([np.flatnonzero(is_exact), np.flatnonzero(~is_exact)[parts]])
    exact = found.drop_null()
    (found, rivals) = closest_files(db, names, files, root)
    for row in np.flatnonzero(true_at(rivals.is_valid()))[:1]:
        name, one, other = (it[row].as_py() for it in (names, found, rivals))
        raise InputError(
            f"The row for {name!r} could mean {one!r} or {other!r}. "
            "Write the file's name exactly, with its extension."
        )
    order = np.argsort(rows, kind="stable")
    names, found = (pa.concat_arrays([exact, it]).take(order) for it in (names, found))
    for image, (one, other, *_) in shared_by_addresses(names, found).items():
        raise InputError(
            f"The addresses of both {one!r} and {other!r} could mean {image!r}. "
            "Give --image-column a column that names the downloaded files."
        )
    return rows[order], names, found


def no_match(
    db: Database, kind: str, names: Sequence[str] | pa.Array, files: str, root: Folder | None
) -> InputError:
    return InputError(
        f"No {kind} matches an image{f' in {root}' if root else ''}: the rows name "
        f"{first_few(names)}, and the images are {_first_few(db, files) or 'none'}. " + REMEDY
    )


def files_named(db: Database, files: str, names: pa.Array | pa.ChunkedArray) -> pa.Table:
    """For each name, the row of `files` with that `image`, or one of nulls."""
    named = db.table(f"FROM {files} SEMI JOIN {db.arrow(pa.table({'image': names}))} USING (image)")
    return named.take(pc.index_in(names, named["image"]))


def with_tidy_names(labels: pa.Table) -> pa.Table:
    """For showing labels that there are no images to match with."""
    names = tidy_paths(whole(labels["image"]))
    return without_repeats(merge_rows(labels.set_column(0, "image", names)))


def _parted(names: pa.Array) -> pa.Array:
    """A shop lists a product's images in one cell."""
    return pc.utf8_rtrim(pc.replace_substring_regex(names, NEXT_IMAGE, rf"\1{PARTING}"), PARTING)


def _first_few(db: Database, files: str) -> str:
    return first_few(db.table(f"SELECT image FROM {files} LIMIT 4")["image"])


def _check_namesakes(db: Database, names: pa.Array, files: str, unused: Folders) -> None:
    """Every camera counts from IMG_0001, so bare names may stand for files in many folders."""
    if pc.any(pc.match_substring_regex(names, r"[/\\]")).as_py():
        return
    alike = f"""(
        FROM {files} SEMI JOIN {db.arrow(pa.table({"name": names}))}
        ON split_part(image, '/', -1) = name WHERE contains(image, '/'))"""
    if not (some := _first_few(db, alike)):
        return
    parts = db.rows(f"SELECT DISTINCT unnest(string_split(lower(image), '/')[:-2]) FROM {alike}")
    folders = {it for (it,) in parts}
    for column, values in unused.items():
        paths = tidy_paths(pa.array(json.loads(values), pa.string())).to_pylist()
        if any(posixpath.basename(it).lower() in folders for it in paths):
            raise InputError(
                f"The column {column.decode()!r} names folders, so its rows may be about {some}. "
                "If they are, give --folder-column for each column of folders, the outermost "
                "first. If not, remove the column."
            )
    log.warning(
        "No row names a folder, so none is about %s. If a column holds the folders, "
        "give --folder-column.",
        some,
    )


def shared_by_addresses(names: pa.Array, found: pa.Array) -> dict[str, list[str]]:
    """The files that were found by the ends of several addresses, each with those paths."""
    is_address = pc.and_(pc.match_substring_regex(names, SITE), found.is_valid())
    paths = pc.replace_substring_regex(names.filter(is_address), f"{SITE}|{QUERY}", "")
    pairs = zip(pc.filter(found, is_address).to_pylist(), paths.to_pylist(), strict=True)
    by_image = defaultdict(list)
    for image, path in dict.fromkeys(pairs):
        by_image[image].append(path)
    return {image: own for image, own in by_image.items() if len(own) > 1}


def _match_exactly(db: Database, names: pa.Array, files: str) -> pa.Array:
    return whole(files_named(db, f"(SELECT image FROM {files})", names)["image"])


def closest_files(
    db: Database, names: pa.Array, files: str, root: Folder | None
) -> tuple[pa.Array, pa.Array]:
    """The image that each name's closest reading means, and another if it could be either of two.

    In turn, a reading is a path, one without its extension, and then either in another case.
    """
    exact = _match_exactly(db, names, files)
    lines = pa.array(np.arange(len(names)))
    names = pc.if_else(exact.is_null(), names, None)
    readings = (
        pa.table([lines, pa.repeat(number, len(names)), it], schema=READINGS).drop_null()
        for number, it in enumerate(_readings(names, root))
    )
    keys = (it for some in db.batches(f"SELECT image FROM {files}") for it in _keys(some["image"]))
    closest = db.table(f"""
        SELECT line, min(image) AS image, nullif(max(image), min(image)) AS other FROM (
            FROM {db.spool(KEYS, keys)} JOIN {db.spool(READINGS, readings)}
            ON lower(key) = lower(path)
            QUALIFY rank() OVER (PARTITION BY line ORDER BY reading, key <> path, kind) = 1)
        GROUP BY line ORDER BY line""")
    closest = closest.take(pc.index_in(lines, closest["line"]))
    return whole(pc.coalesce(exact, closest["image"])), whole(closest["other"])


def _keys(images: pa.ChunkedArray) -> Iterator[pa.Table]:
    """Beside a JPEG of the same shot, a raw or Photoshop file is never what a bare name means."""
    paths = tidy_paths(whole(images))
    stems = pc.replace_substring_regex(paths, r"\.[^./]*$", "")
    finished = pc.if_else(pc.match_substring_regex(paths, SOURCE), None, stems)
    raw = pc.if_else(pc.match_substring_regex(paths, IS_RAW), stems, None)
    for kind, keys in enumerate((paths, finished, raw)):
        yield pa.table([images, pa.repeat(kind, len(keys)), keys], schema=KEYS).drop_null()


def _readings(names: pa.Array, root: Folder | None) -> Iterator[pa.Array]:
    """The closest first. A web address stands for a download, named as any end of its path."""
    paths = tidy_paths(names)
    yield from _inside(paths, root) if root else [paths]
    ends = pc.if_else(pc.match_substring_regex(paths, SITE), paths, None)
    ends = pc.replace_substring_regex(ends, f"{SITE}|{QUERY}", "")
    while ends.null_count < len(ends):
        yield ends
        yield tidy_paths(map_where(ends, "%", unquote))
        ends = pc.struct_field(pc.extract_regex(ends, "(?s)/(?P<rest>.*)"), "rest")


def _inside(paths: pa.Array, root: Folder) -> list[pa.Array]:
    """The paths relative to the root, read as starting there, above it, or where the user is."""
    real_root = os.path.realpath(root.location) if root.is_local else root.location
    location, real_location = tidy_paths(pa.array([root.location, real_root])).to_pylist()
    relative = _without_prefix(paths, location)
    resolve = partial(_resolve, real_root=real_location, name=posixpath.basename(location))
    in_folder = cache(resolve)

    def move(path: str) -> str:
        folder, _, file = path.rpartition("/")
        return in_folder(f"{folder}/") + file

    relative = map_where(relative, ABSOLUTE, move)
    starts = [posixpath.basename(location)]
    if root.is_local:
        starts += tidy_paths(pa.array([os.path.relpath(root.location)])).to_pylist()
    return [relative, *(_without_prefix(relative, start) for start in dict.fromkeys(starts))]


def _without_prefix(paths: pa.Array, folder: str) -> pa.Array:
    prefix = posixpath.join(folder, "")
    shortened = pc.utf8_slice_codeunits(paths, len(prefix))
    return pc.if_else(pc.starts_with(paths, prefix), shortened, paths)


def _resolve(folder: str, real_root: str, name: str) -> str:
    """An absolute folder, ending in `/`, relative to the root if it lies inside."""
    if ON_WINDOWS.match(folder):  # Written on another machine: only the root's name is the same.
        _, is_inside, rest = folder.partition(f"/{name}/")
        return rest if is_inside else folder
    if "://" in folder:
        return folder
    real = name_as_text(os.path.realpath(os.path.expanduser(folder.encode()))) + "/"
    return real.removeprefix(f"{real_root}/")


def tidy_paths(paths: pa.Array) -> pa.Array:
    """With forward slashes, composed characters, and no `./`."""
    return map_where(pc.replace_substring(paths, "\\", "/"), UNUSUAL, _tidy_path)


def _tidy_path(path: str) -> str:
    path = unicodedata.normalize("NFC", path).strip()
    if path.startswith('"') and path.endswith('"'):  # Windows' "Copy as path"
        path = path[1:-1]
    if path.startswith("file://"):
        path = unicodedata.normalize("NFC", unquote(path.removeprefix("file://")))
    return path if "://" in path else posixpath.normpath(path)
