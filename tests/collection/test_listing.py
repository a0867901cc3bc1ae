import errno
import os
import subprocess
import sys
from itertools import permutations

import pytest

from cmlmi_spark.collection import listing
from cmlmi_spark.collection.exclusion import Exclusions
from cmlmi_spark.collection.listing import LISTING, Lister, list_images, list_tree, read_image
from cmlmi_spark.errors import CmlmiError, InputError
from cmlmi_spark.images.decoding import UnreadableImage
from cmlmi_spark.settings.sections import CollectionSettings
from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace.sql import Database
from tests.stand_ins import stand_in

AWKWARD = ["12:30 #1.png", "_DSC1.JPG", "a\\xe9.jpg", "line\nbreak.Tiff", "été [2]/a.jpg"]


def fill(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(os.fsencode(name))
    return Folder.at(folder)


DB = Database()


def listed(root, **patterns):
    return list_tree(DB, root, Exclusions().updated(CollectionSettings(**patterns), root))


def names(root, **patterns):
    return listed(root, **patterns).table(DB)["image"].to_pylist()


def link(folder, links):
    for name, target in links.items():
        (folder / name).symlink_to(target)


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


def test_clutter_is_ignored(tmp_path):
    clutter = ["Thumbs.db", ".DS_Store", "._a.jpg", "a.xmp", "a.jpg.xmp", "@eaDir/a.jpg", "jpg"]
    root = fill(tmp_path, "a.jpg", "a.CR2", ".thumbnails/a.png", *clutter)
    os.mkfifo(tmp_path / "pipe.jpg")
    assert names(root) == ["a.CR2", "a.jpg"]


def test_one_folder_gives_its_files_and_subfolders(tmp_path):
    root = fill(tmp_path, "zoo/a.jpg", "zoo/cats.jpg/b.jpg", "c.jpg")
    os.utime(tmp_path / "zoo/a.jpg", ns=(0, 1_234_567_891))
    found = Lister(root).folder("zoo")
    files, subfolders = found.table(), found.folders
    assert files.schema == LISTING
    assert files.drop_columns("etag").to_pylist() == [
        {"image": "zoo/a.jpg", "size": 9, "modified_ns": 1_234_567_891}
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
    link(tmp_path, links)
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
        patch.setattr(listing, "os", stand_in(os, scandir=failing(number)))
        with pytest.raises(on_reading):
            read_image(Folder.at(tmp_path), "a.jpg")
        with pytest.raises(CmlmiError, match=r"Cannot list the folder .*/zoo") as raised:
            Lister(Folder.at(tmp_path)).folder("zoo")
    assert type(raised.value) is on_listing


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_a_missing_folder_never_looks_empty(tmp_path, scheme):
    with pytest.raises(InputError, match="does not exist"):
        list_images(Folder(f"{scheme}{tmp_path}/absent"))


def test_a_uri_is_listed_and_read_as_a_path_is(tmp_path):
    local = fill(tmp_path, "a.jpg", "zoo/_b.PNG", "zoo/._b.PNG", ".git/c.png")
    remote = Folder(tmp_path.as_uri())  # Not `at`, which would make a path of it.
    assert list_images(remote).drop_columns("etag") == list_images(local).drop_columns("etag")
    assert read_image(remote, "zoo/_b.PNG") == b"zoo/_b.PNG"
    with pytest.raises(UnreadableImage):
        read_image(remote, "gone.jpg")


def test_siblings_that_link_to_each_other_are_listed_once_under_their_own_names(tmp_path):
    root = fill(tmp_path, *(f"{name}/1.jpg" for name in "abcdef"))
    link(tmp_path, {f"{one}/to {other}": f"../{other}" for one, other in permutations("abcdef", 2)})
    assert names(root) == [f"{name}/1.jpg" for name in "abcdef"]
    assert [it["folders"] for it in listed(root).facts["passed_over"]] == [30]


def test_a_folder_that_only_links_reach_is_listed_once(tmp_path):
    fill(tmp_path, "photos/.store/x/1.jpg", "out/a/2.jpg", "out/a/deep/3.jpg", "far/4.jpg")
    fill(tmp_path, "far/near/5.jpg")
    links = {"photos/1": ".store/x", "photos/2": ".store/x", "photos/3": "../out/a/deep"}
    links |= {"photos/4": "../out/a", "photos/5": "../far/near", "out/a/far": "../../far"}
    link(tmp_path, links | {"far/a": "../out/a"})
    expected = ["1/1.jpg", "4/2.jpg", "4/deep/3.jpg", "4/far/4.jpg", "5/5.jpg"]
    assert names(Folder.at(tmp_path / "photos")) == expected


@pytest.mark.parametrize(
    ("pattern", "links", "let_in"),
    [
        ("private", {"cover.jpg": "private/a.jpg", "open.jpg": "b.jpg"}, ["open.jpg"]),
        ("private", {"cover.jpg": "{top}/real/private/a.jpg"}, []),
        ("private", {"cover.jpg": "{top}/photos/private/a.jpg"}, []),
        ("private", {"cover.jpg": ".best/a.jpg", ".best": "private"}, []),
        ("a.jpg", {"cover.jpg": "one.jpg", "one.jpg": "private/a.jpg"}, []),
        ("vault", {"vault": "../disk", "cover.jpg": "vault/c.jpg", "more": "vault/old"}, []),
        ("more/old", {"more": "../disk", "cover.jpg": "more/old/d.jpg"}, ["more/c.jpg"]),
        (".store/old", {"more": ".store"}, ["more/e.jpg"]),
    ],
)
def test_a_link_to_what_is_excluded_is_excluded(tmp_path, pattern, links, let_in):
    fill(tmp_path, "real/b.jpg", "real/private/a.jpg", "disk/c.jpg", "disk/old/d.jpg")
    fill(tmp_path, "real/.store/e.jpg", "real/.store/old/f.jpg")
    link(tmp_path, {"photos": "real"})
    root = Folder.at(tmp_path / "photos")
    before = names(root, exclude=[pattern])
    link(tmp_path / "real", {name: it.format(top=tmp_path) for name, it in links.items()})
    assert names(root, exclude=[pattern]) == sorted(before + let_in)


def test_a_link_is_no_way_into_an_excluded_folder(tmp_path):
    root = fill(tmp_path, "a.jpg", "2024/private/x/b.jpg")
    link(tmp_path, {"album": "2024/private/x"})
    assert names(root, exclude=["2024/private"]) == ["a.jpg"]


@pytest.mark.parametrize(
    "folder",
    [
        *("@Recently-Snapshot/GMT+01_2024-05-01_0100", "#snapshot/1", "~snapshot", "#recycle"),
        *("trip/@eaDir/a.jpg", "Photos Library.photoslibrary/resources", "My Previews.lrdata"),
        *("trip/CaptureOne/Cache/Proxies", "Lightroom Library.lrlibrary", "$RECYCLE.BIN"),
    ],
)
def test_what_a_tool_keeps_for_itself_is_left_out_and_counted(tmp_path, folder):
    root = fill(tmp_path, "trip/a.jpg", "snapshots/cache/b.jpg", f"{folder}/a.jpg")
    assert names(root) == ["snapshots/cache/b.jpg", "trip/a.jpg"]
    assert [it["extensions"] for it in listed(root).facts["passed_over"]] == [{"jpg": 1}]


TREE = {"a.png", "b/c.JPG", "b/old/d.jpg", "old/e.jpg", "été [2]/f.jpg", "#1/g.jpg", "!x/h.jpg"}


@pytest.mark.parametrize(
    ("patterns", "gone"),
    [
        (["old", "OLD/", "**/old/**", " old "], {"b/old/d.jpg", "old/e.jpg"}),
        (["/old", "./old", "old/*", "old/**", "photos/old/", "{root}/old"], {"old/e.jpg"}),
        (["b/old", "b\\old", "*/old/*", "b/*/d.jpg", "d.*"], {"b/old/d.jpg"}),
        (["b/*.jpg", "c.jpg"], {"b/c.JPG"}),
        (["*.png", "[a].png"], {"a.png"}),
        (["été [2]", "e\u0301te\u0301*"], {"été [2]/f.jpg"}),
        (["#1"], {"#1/g.jpg"}),
        (["!x"], {"!x/h.jpg"}),
        (["ol", "c"], set()),
    ],
)
def test_patterns_as_users_type_them(tmp_path, monkeypatch, patterns, gone):
    root = fill(tmp_path / "photos", *TREE)
    monkeypatch.chdir(tmp_path)
    for pattern in patterns:
        assert TREE - set(names(root, exclude=[pattern.format(root=root)])) == gone, pattern


@pytest.mark.parametrize("pattern", ["", " ", "/", ".", "s3://other/place", "[z-a]"])
def test_a_pattern_that_can_mean_nothing_is_refused(tmp_path, pattern):
    with pytest.raises(InputError, match="The pattern"):
        names(fill(tmp_path, "a.jpg"), exclude=[pattern])


def test_an_exception_lets_in_only_what_it_names(tmp_path):
    inside = ["a.jpg", "._a.jpg", "@eaDir/a.jpg", "resources/a.jpg"]
    root = fill(tmp_path, ".mine/b.jpg", *(f"x.photoslibrary/{name}" for name in inside))
    chosen = names(root, exclude=["resources"], include=["*.photoslibrary", ".mine", "*.jpg"])
    assert chosen == [".mine/b.jpg", "x.photoslibrary/a.jpg"]


def test_counting_what_is_left_out_is_bounded_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(listing, "FOLDERS_TO_COUNT", 3)
    root = fill(tmp_path, *(f"#snapshot/{number}/a.jpg" for number in range(5)))
    [entry] = listed(root).facts["passed_over"]
    assert (entry["files"], entry["complete"]) == (2, False)


@pytest.mark.parametrize(("name", "kind"), [("a.JXR", "JPEG XR"), ("a.psd", "Photoshop")])
def test_a_picture_in_an_unsupported_format_is_listed_with_a_reason(tmp_path, name, kind):
    root = fill(tmp_path, name)
    assert names(root) == [name]
    with pytest.raises(UnreadableImage, match=f"{kind} is not a supported format"):
        read_image(root, name)
