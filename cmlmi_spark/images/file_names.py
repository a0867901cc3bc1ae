"""Which names are images, and how any file's name becomes text and back."""

import os
import re

from cmlmi_spark.storage import Folder

JPEG_2000_EXTENSIONS = {"jp2", "j2k", "j2c", "jpc", "jpf", "jpx", "jph"}
IMAGE_EXTENSIONS = frozenset(
    {"jpg", "jpeg", "jpe", "jfif", "mpo", "png", "apng", "tif", "tiff", "webp", "gif", "bmp"}
    | {"avif", "heic", "heif", "hif", "jxl"}
    | JPEG_2000_EXTENSIONS
)
RAW_EXTENSIONS = frozenset(
    {"3fr", "arw", "cr2", "cr3", "crw", "dcr", "dng", "erf", "fff", "gpr", "iiq", "kdc", "mef"}
    | {"mos", "mrw", "nef", "nrw", "orf", "pef", "raf", "raw", "rw2", "rwl", "sr2", "srf", "srw"}
    | {"x3f"}
)
UNSUPPORTED_FORMATS = {
    ending: name
    for name, endings in {
        "JPEG XR": "jxr wdp hdp",
        "JPEG-LS": "jls",
        "Photoshop": "psd psb",
        "GIMP": "xcf",
        "Affinity Photo": "afphoto",
        "OpenEXR": "exr",
        "Netpbm": "ppm pgm pbm pnm pam pfm",
        "Targa": "tga",
        "PCX": "pcx",
        "Photo CD": "pcd",
        "BPG": "bpg",
        "QOI": "qoi",
        "DICOM": "dcm",
        "FITS": "fits",
    }.items()
    for ending in endings.split()
}
"""Pictures that are listed only so that users learn why they were skipped."""
SOURCE_EXTENSIONS = RAW_EXTENSIONS | JPEG_2000_EXTENSIONS | set(UNSUPPORTED_FORMATS)
"""Of the files that a finished picture is often made from, and kept beside."""


def extension(name: str) -> str:
    _, dot, ending = name.rpartition(".")
    return ending.lower() if dot else ""


def is_camera_raw(name: str) -> bool:
    return extension(name) in RAW_EXTENSIONS


def has_image_extension(name: str) -> bool:
    ending = extension(name)
    return ending in IMAGE_EXTENSIONS or ending in SOURCE_EXTENSIONS


def is_image_name(name: str) -> bool:
    return not name.startswith(".") and has_image_extension(name)


def has_unnamed_folder(root: Folder, name: str) -> bool:
    """An object's key may hold `//`, which pyarrow lists but refuses to open."""
    return not root.is_local and "//" in f"/{name}"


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
