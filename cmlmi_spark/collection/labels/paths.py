"""One spelling for the ways in which people write an image's path."""

import posixpath
import unicodedata
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.collection.labels.arrays import map_where

UNUSUAL = r'[^ -~]|^[." ]|[" ]$|/\.|//'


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
