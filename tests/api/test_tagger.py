import json

import numpy as np
import pytest
from PIL import ExifTags, Image

from cmlmi_spark import InputError, Tag, Tagger
from cmlmi_spark.storage import Folder
from tests.api.swatches import COLOURS, swatch


@pytest.fixture(scope="module")
def tagger(workspace):
    return Tagger(workspace)


def annotated(cmlmi, workspace, path, *options):
    outcome = cmlmi("annotate", path, "-w", workspace, "--format", "jsonl", *options)
    tags = json.loads(outcome.out)["tags"]
    return [(tag["word"], tag["probability"], tag["box"] and tuple(tag["box"])) for tag in tags]


def save_sideways(picture, path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    picture.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif)
    return path


def test_names_and_locates_what_is_there(tagger):
    best = tagger.tag(swatch({3: "blue"}, seed=99))[0]
    assert isinstance(best, Tag)
    assert (best.word, best.box, best.examples) == ("blue", (0.5, 0.5, 1, 1), 18)
    assert best.probability > 0.5
    assert set(tagger.words) == set(COLOURS)


@pytest.mark.parametrize(
    ("options", "flags"),
    [
        ({}, []),
        ({"top": 1}, ["--top", 1]),
        ({"top": "all", "rank": "distinctive"}, ["--top", "all", "--rank", "distinctive"]),
        ({"min_probability": 0.5}, ["--min-probability", 0.5]),
        ({"precision": 0.9}, ["--precision", 0.9]),
    ],
)
def test_options_are_those_of_annotate(cmlmi, workspace, swatches, tagger, options, flags):
    path = swatches.rows[3][0]
    expected = annotated(cmlmi, workspace, path, *flags)
    assert expected
    assert [tag[:3] for tag in tagger.tag(path, **options)] == expected


def test_every_form_of_a_large_sideways_jpeg_agrees(cmlmi, workspace, tagger, tmp_path):
    path = save_sideways(swatch({1: "red"}, size=(1500, 1000)), tmp_path / "large.jpg")
    expected = annotated(cmlmi, workspace, path)
    assert expected[0][::2] == ("red", (0.5, 0, 1, 0.5))
    with Image.open(path) as opened:
        for image in (path, str(path), path.as_uri(), path.read_bytes(), opened):
            assert [tag[:3] for tag in tagger.tag(image)] == expected
        opened.load()
        assert tagger.tag(opened)[0][:3:2] == expected[0][::2]


@pytest.mark.parametrize(
    ("mode", "name"),
    [("RGB", "a.jpg"), ("CMYK", "a.jpg"), ("P", "a.png"), ("L", "a.png"), ("RGB", "a.tif")],
)
def test_a_loaded_image_agrees_with_its_file(tagger, tmp_path, mode, name):
    path = save_sideways(swatch({1: "red"}).convert(mode), tmp_path / name)
    with Image.open(path) as image:
        image.load()
        assert tagger.tag(image) == tagger.tag(path)


def test_an_edited_image_is_tagged_as_edited(tagger, swatches):
    with Image.open(swatches.rows[0][0]) as image:
        assert tagger.tag(image)[0].word == "red"
        image.paste(swatch({0: "green"}))
        assert tagger.tag(image)[0].word == "green"


def test_hidden_pixels_do_not_count(tagger):
    picture = swatch({0: "green", 3: "red"}).convert("RGBA")
    picture.paste((*COLOURS["red"], 0), (24, 16, 48, 32))
    on_white = swatch({0: "green", 3: "red"})
    on_white.paste("white", (24, 16, 48, 32))
    assert tagger.tag(picture) == tagger.tag(on_white)


@pytest.mark.parametrize("cores", ["1", "2"])
def test_many_keep_their_places_across_batches(tagger, swatches, tmp_path, monkeypatch, cores):
    monkeypatch.setenv("OMP_NUM_THREADS", cores)
    rows = [(b"not an image", None), *swatches.rows, (tmp_path / "gone.jpg", None), *swatches.rows]
    tagged = tagger.tag_many((image for image, _ in rows), min_probability=0.5)
    words = [tags and {tag.word for tag in tags} for tags in tagged]
    assert words == [tags and set(tags) for _, tags in rows]
    assert list(tagger.tag_many([b""])) == [None]


def test_an_image_may_be_changed_once_the_next_is_asked_for(tagger):
    def frames(screen):
        for colour in ("red", "green"):
            screen.paste(swatch({0: colour}))
            yield screen

    assert [it[0].word for it in tagger.tag_many(frames(swatch({})))] == ["red", "green"]


@pytest.mark.parametrize("records", [[], [None, None]])
def test_each_image_needs_its_own_record(tagger, records):
    with pytest.raises(InputError, match="records than images"):
        list(tagger.tag_many([b""], records=records))


def test_a_workspace_and_an_image_in_s3(workspace, swatches, tagger, bucket):
    remote, path = Folder.at(bucket), swatches.folder / "photos/0000.jpg"
    needed = "versions", "models", "bases"
    for file in [path, *(it for name in needed for it in workspace.glob(f"{name}/**/*.*"))]:
        with remote.writing(str(file.relative_to(swatches.folder))) as copy:
            copy.write(file.read_bytes())
    images = [f"{bucket}/photos/0000.jpg", f"{bucket}/photos/gone.jpg"]
    assert list(Tagger(f"{bucket}/workspace").tag_many(images)) == [tagger.tag(path), None]


@pytest.mark.parametrize(
    "options",
    [
        *({"top": value} for value in (0, 1.5, True, "many")),
        *({"min_probability": value} for value in (-0.1, float("nan"), "0.5")),
        *({"precision": value} for value in (0, 80)),
        {"rank": "best"},
    ],
)
def test_bad_options_fail_at_once(tagger, options):
    with pytest.raises(InputError, match="must be"):
        tagger.tag_many([], **options)


def test_bad_images(tagger, swatches, tmp_path):
    with Image.open(swatches.rows[0][0]) as closed:
        pass
    for image, message in [
        (tmp_path / "gone.jpg", "gone.jpg.*does not exist"),
        (tmp_path, "is a folder"),
        (b"text", "not an image"),
        (closed, "closed"),
        (Image.new("RGB", (0, 0)), "empty"),
        (np.zeros((8, 8, 3)), "fromarray"),
    ]:
        with pytest.raises(InputError, match=message):
            tagger.tag(image)
    with pytest.raises(InputError, match="several images"):
        tagger.tag_many("a.jpg")


def test_a_missing_workspace(tmp_path):
    with pytest.raises(InputError, match="no workspace"):
        Tagger(tmp_path)
