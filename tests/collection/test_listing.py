import errno
import os
import subprocess
import sys

import pytest

from cmlmi_spark.collection import listing
from cmlmi_spark.collection.decoding import UnreadableImage
from cmlmi_spark.collection.listing import LISTING, list_folder, list_images, read_image
from cmlmi_spark.errors import CmlmiError, InputError
from cmlmi_spark.storage import Folder

AWKWARD = ["12:30 #1.png", "_DSC1.JPG", "a\\xe9.jpg", "line\nbreak.Tiff", "été [2]/a.jpg"]


def fill(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(os.fsencode(name))
    return Folder.at(folder)


def names(root):
    return list_images(root)["image"].to_pylist()


def failing(number):
    def fail(*arguments):
        raise OSError(number, os.strerror(number))

    return fail


def test_awkward_names_are_listed_and_read(tmp_path):
    root = fill(tmp_path, *AWKWARD)
    assert names(root) == AWKWARD
    assert [read_image(root, name).decode() for name in AWKWARD] == AWKWARD


def test_names_do_not_depend_on_the_locale(tmp_path):
    fill(tmp_path, "été [2]/é.jpg")
    script = (
        "import sys; from cmlmi_spark.collection.listing import *; root = Folder.at(sys.argv[1]);"
        "name = list_images(root)['image'][0].as_py();"
        "sys.stdout.buffer.write(name.encode() + read_image(root, name))"
    )
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path], env=ascii_only)
    assert printed.decode() == "été [2]/é.jpg" * 2


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_name_that_is_not_utf8_is_escaped_and_still_read(tmp_path):
    root = fill(tmp_path, os.fsdecode(b"\xe9t\xe9/caf\xe9.jpg"))
    assert names(root) == ["\\xe9t\\xe9/caf\\xe9.jpg"]
    assert read_image(root, names(root)[0]) == b"\xe9t\xe9/caf\xe9.jpg"


def test_clutter_is_ignored_and_raw_files_get_a_reason(tmp_path):
    clutter = ["Thumbs.db", ".DS_Store", "._a.jpg", "a.xmp", "a.jpg.xmp", "@eaDir/a.jpg", "jpg"]
    root = fill(tmp_path, "a.jpg", "a.CR2", ".thumbnails/a.png", *clutter)
    os.mkfifo(tmp_path / "pipe.jpg")
    assert names(root) == ["a.CR2", "a.jpg"]
    with pytest.raises(UnreadableImage, match="camera-raw"):
        read_image(root, "a.CR2")


def test_one_folder_gives_its_files_and_subfolders(tmp_path):
    root = fill(tmp_path, "zoo/a.jpg", "zoo/cats.jpg/b.jpg", "c.jpg")
    os.utime(tmp_path / "zoo/a.jpg", ns=(0, 1_234_567_891))
    files, subfolders = list_folder(root, "zoo")
    assert files.schema == LISTING
    assert files.to_pylist() == [
        {"image": "zoo/a.jpg", "size": 9, "modified_ns": 1_234_567_891, "etag": None}
    ]
    assert subfolders == ["zoo/cats.jpg"]


def test_links_are_followed_until_they_lead_back(tmp_path):
    fill(tmp_path, "photos/a/1.jpg", "elsewhere/2.jpg")
    links = {
        "photos/a/here": ".",
        "photos/a/up": "..",
        "photos/above": "..",
        "photos/itself": "itself",
        "photos/more": "../elsewhere",
        "elsewhere/back": "../photos",
    }
    for link, target in links.items():
        (tmp_path / link).symlink_to(target)
    assert names(Folder.at(tmp_path / "photos")) == ["a/1.jpg", "more/2.jpg"]


@pytest.mark.parametrize(("target", "reason"), [("gone", "to nothing"), ("a.jpg", "to itself")])
def test_a_broken_link_is_listed_and_unreadable(tmp_path, target, reason):
    (tmp_path / "a.jpg").symlink_to(target)
    assert names(Folder.at(tmp_path)) == ["a.jpg"]
    with pytest.raises(UnreadableImage, match=reason):
        read_image(Folder.at(tmp_path), "a.jpg")


@pytest.mark.parametrize(
    ("number", "on_reading", "on_listing"),
    [(errno.EACCES, UnreadableImage, InputError), (errno.EIO, OSError, CmlmiError)],
)
def test_failing_storage_is_not_blamed_on_the_file(
    tmp_path, monkeypatch, number, on_reading, on_listing
):
    with monkeypatch.context() as patch:
        patch.setattr(listing, "read_file", failing(number))
        patch.setattr(os, "scandir", failing(number))
        with pytest.raises(on_reading):
            read_image(Folder.at(tmp_path), "a.jpg")
        with pytest.raises(CmlmiError, match=r"Cannot list the folder .*/zoo") as raised:
            list_folder(Folder.at(tmp_path), "zoo")
    assert type(raised.value) is on_listing


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_a_missing_folder_never_looks_empty(tmp_path, scheme):
    with pytest.raises(InputError, match="does not exist"):
        list_images(Folder(f"{scheme}{tmp_path}/absent"))


def test_a_uri_is_listed_and_read_as_a_path_is(tmp_path):
    local = fill(tmp_path, "a.jpg", "zoo/_b.PNG", "zoo/._b.PNG", ".git/c.png")
    remote = Folder(tmp_path.as_uri())  # Not `at`, which would make a path of it.
    assert list_images(remote) == list_images(local)
    assert read_image(remote, "zoo/_b.PNG") == b"zoo/_b.PNG"
    with pytest.raises(UnreadableImage):
        read_image(remote, "gone.jpg")
