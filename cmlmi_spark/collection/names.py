"""Which names are images, and how any file's name becomes text and back."""

import os
import re

from cmlmi_spark.storage import Folder

IMAGE_EXTENSIONS = frozenset(
    {"jpg", "jpeg", "jpe", "jfif", "mpo", "png", "apng", "tif", "tiff", "webp", "gif", "bmp"}
    | {"avif", "heic", "heif", "hif"}
)
RAW_EXTENSIONS = frozenset(
    {"3fr", "arw", "cr2", "cr3", "crw", "dcr", "dng", "erf", "fff", "gpr", "iiq", "kdc", "mef"}
    | {"mos", "mrw", "nef", "nrw", "orf", "pef", "raf", "raw", "rw2", "rwl", "sr2", "srf", "srw"}
    | {"x3f"}
)
# Thumbnails, deleted files and snapshots, which hold copies of the images or cannot be listed.
CLUTTER_FOLDERS = frozenset(
    {"__macosx", "@eadir", "@recycle", "#recycle", "#snapshot", "$recycle.bin", "lost+found"}
    | {"system volume information"}
)


def extension(name: str) -> str:
    _, dot, ending = name.rpartition(".")
    return ending.lower() if dot else ""


def is_camera_raw(name: str) -> bool:
    return extension(name) in RAW_EXTENSIONS


def is_image_name(name: str) -> bool:
    """Camera-raw files count, so that users learn why they were skipped."""
    ending = extension(name)
    return not name.startswith(".") and (ending in IMAGE_EXTENSIONS or ending in RAW_EXTENSIONS)


def is_clutter_folder(name: str) -> bool:
    return name.startswith(".") or name.lower() in CLUTTER_FOLDERS or name.endswith(".lrdata")


def name_as_text(name: bytes) -> str:
    r"""UTF-8 whatever the locale. Tables hold nothing else, so a stray byte becomes `\xe9`."""
    return name.decode("utf-8", "backslashreplace")


def local_path(root: Folder, name: str) -> bytes:
    """The path to open for a listed name: the inverse of `name_as_text`."""
    path = os.fsencode(root.location)
    for part in filter(None, name.encode("utf-8", "surrogateescape").split(b"/")):
        if b"\\x" in part and not os.path.lexists(os.path.join(path, part)):
            part = re.sub(rb"\\x([89a-f][0-9a-f])", lambda byte: bytes([int(byte[1], 16)]), part)
        path = os.path.join(path, part)
    return path
