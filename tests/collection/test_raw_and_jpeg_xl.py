import io
import struct

import imagecodecs
import numpy as np
import pyarrow as pa
import pytest
import tifffile
from PIL import Image, ImageCms

from cmlmi_spark.images import decoding, jpeg_xl, unreadable
from cmlmi_spark.images.decoding import UnreadableImage, decode_image, upright_size
from cmlmi_spark.images.keywords import find_keywords
from cmlmi_spark.images.raw_pairs import photographs
from cmlmi_spark.labels.reading import read_labels
from cmlmi_spark.models.learning.examples import gather_examples
from cmlmi_spark.settings.sections import LabelSettings
from cmlmi_spark.storage import Folder
from cmlmi_spark.verdicts.recording import training_import
from cmlmi_spark.verdicts.standing import Verdicts
from tests.collection.matching import match_labels
from tests.collection.pictures import ANY_SIZE, difference, dng, picture, saved
from tests.export.shelf import Shelf

XMP = b"""<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF
xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description
xmlns:dc="http://purl.org/dc/elements/1.1/"><dc:subject><rdf:Bag><rdf:li>heron</rdf:li></rdf:Bag>
</dc:subject></rdf:Description></rdf:RDF></x:xmpmeta>"""


def jxl(samples, **options):
    return imagecodecs.jpegxl_encode(samples, effort=1, lossless=True, numthreads=1, **options)


def box(kind, body):
    return struct.pack(">I", len(body) + 8) + kind + body


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_raw_file_is_its_upright_preview(orientation):
    data = dng(picture(), orientation)
    turn = decoding.TO_UPRIGHT.get(orientation)
    upright = picture() if turn is None else picture().transpose(turn)
    assert difference(decode_image(data, ANY_SIZE, "a.DNG"), upright) < 2
    assert upright_size(data, "a.DNG") == (2 * upright.width, 2 * upright.height)


def test_a_raw_file_is_known_by_its_content_too_and_a_jpeg_by_its_own():
    assert difference(decode_image(dng(picture()), ANY_SIZE, "a.tif"), picture()) < 2
    assert difference(decode_image(saved(picture(), "JPEG"), ANY_SIZE, "a.nef"), picture()) < 2


def test_a_preview_that_is_already_upright_is_not_turned_again():
    upright = picture().transpose(Image.Transpose.ROTATE_270)
    assert difference(decode_image(dng(upright, 6), ANY_SIZE), upright) < 2


def test_a_raw_file_with_only_a_thumbnail_is_developed_within_the_limit(monkeypatch):
    data = dng(Image.new("RGB", (24, 16), "blue"))
    developed = np.asarray(decode_image(data, ANY_SIZE), float)
    assert developed.shape == (64, 96, 3)
    assert developed[:, :40].mean() + 50 < developed[:, -40:].mean()  # The sensor's ramp.
    monkeypatch.setattr(unreadable, "MAX_PIXELS", 10_000)
    with pytest.raises(UnreadableImage, match="larger than the limit"):
        decode_image(data, ANY_SIZE)


@pytest.mark.parametrize("data", [b"FUJIFILM" + bytes(999), dng(picture())[:400], b"text"])
def test_a_damaged_raw_file_says_so(data):
    with pytest.raises(UnreadableImage, match="camera-raw file that is damaged"):
        decode_image(data, 100, "a.raf")


@pytest.mark.parametrize(
    ("convert", "options"),
    [
        (lambda it: it, {}),
        (lambda it: it, {"usecontainer": True}),
        (lambda it: it.astype(np.uint16) * 257, {}),
        (lambda it: (it * (4095 / 255)).round().astype(np.uint16), {"bitspersample": 12}),
        (lambda it: np.dstack([it, np.full(it.shape[:2], 255, np.uint8)]), {}),
        (lambda it: np.stack([it, 255 - it]), {}),
    ],
    ids=["bare", "in boxes", "16 bits", "12 bits", "alpha", "animated"],
)
def test_jpeg_xl_is_read(convert, options):
    data = jxl(convert(np.asarray(picture())), **options)
    assert difference(decode_image(data, ANY_SIZE), picture()) < 0.5
    with pytest.raises(UnreadableImage, match="damaged"):
        decode_image(data[: len(data) // 4], ANY_SIZE)


def test_a_jpeg_packed_as_jpeg_xl_looks_as_it_did():
    exif, profile = Image.Exif(), ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))
    exif[274] = 6
    jpeg = saved(picture(), "JPEG", exif=exif, icc_profile=profile.tobytes())
    data = imagecodecs.jpegxl_encode_jpeg(jpeg, numthreads=1)
    assert decode_image(data, 900) == decode_image(jpeg, 900)
    assert upright_size(data) == upright_size(jpeg) == (64, 96)


@pytest.mark.parametrize("shape", [(8, 8), (64, 96), (90, 160), (7, 600), (9000, 3)])
@pytest.mark.parametrize("in_boxes", [False, True])
def test_jpeg_xl_is_measured_before_it_is_decoded(shape, in_boxes, monkeypatch):
    data = jxl(np.zeros(shape, np.uint8), usecontainer=in_boxes)
    assert jpeg_xl.stated_size(data) == shape[::-1]
    monkeypatch.setattr(unreadable, "MAX_PIXELS", 63)
    monkeypatch.delattr(jpeg_xl, "decode")
    with pytest.raises(UnreadableImage, match="larger than the limit"):
        decode_image(data, 100)


def test_their_keywords_are_read(tmp_path):
    boxed = jxl(np.asarray(picture()), usecontainer=True)
    file = io.BytesIO()
    tifffile.imwrite(file, np.zeros((4, 4), np.uint8), extratags=[(700, "B", len(XMP), XMP)])
    files = {
        "plain.jxl": boxed + box(b"xml ", XMP),
        "packed.jxl": boxed + box(b"brob", b"xml " + imagecodecs.brotli_encode(XMP)),
        "a.nef": file.getvalue(),
        "b.cr3": box(b"ftyp", b"crx ")
        + box(b"uuid", bytes.fromhex("be7acfcb97a942e89c71999491e3afac") + XMP),
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
        assert find_keywords(Folder.at(tmp_path), name).people == ["heron"], name


def test_twins_are_found_by_their_stem_and_folder():
    twins = ["s/RAW/A.NEF", "s/a.jpg", "s/jpeg/A.JPG", "s/A.NEF.tif", "s/a.dng"]
    others = ["t/a.jpg", "s/b.jpg", "s/b.png", "s/a.1.jpg"]
    assert photographs(pa.array(twins + others)).to_pylist() == [twins[0]] * 5 + others


def labels_of(tmp_path, rows, header="image,tags,split,group"):
    (tmp_path / "labels.csv").write_text("\n".join([header, *rows]))
    return read_labels(str(tmp_path / "labels.csv"), LabelSettings())


def test_twins_share_a_fold(tmp_path):
    rows = [f"{n}.jpg,a,,{'shoot' * (n < 5)}" for n in range(30)]
    labels = labels_of(tmp_path, rows + [f"{n}.nef,a" for n in range(30)])
    examples = gather_examples(labels.append_column("content", labels["image"]), ["a"], 5, 0)
    folds = dict(zip(examples.contents.astype(str), examples.folds, strict=True))
    assert all(folds[f"{n}.jpg"] == folds[f"{n}.nef"] for n in range(30))
    assert len({folds[f"{n}.nef"] for n in range(5)}) == 1
    assert len(set(folds.values())) == 5


def test_the_twin_of_a_training_image_is_no_test_image(tmp_path, caplog):
    labels = labels_of(tmp_path, ["1.nef,a", "1.jpg,a,test", "2.nef,a,test", "2.jpg,a,test"])
    assert labels["image"].to_pylist() == ["1.nef", "2.nef", "2.jpg"]
    assert "both sides of the split ('1.jpg')" in caplog.text


def test_nothing_is_learned_from_the_twin_of_a_test_image(tmp_path):
    shelf = Shelf(tmp_path)
    for number, name in enumerate(["a.jpg", "a.NEF", "b.jpg", "b.NEF"]):
        shelf.put(name, {"sky": 0.5 + number / 8})
    workspace = shelf.reindex().workspace
    verdicts = Verdicts.of(workspace, workspace.current())
    rows = labels_of(tmp_path, ["a.jpg,sky,test", "b.jpg,sky"])
    rows = rows.append_column("content", [[shelf.contents[it] for it in ("a.jpg", "b.jpg")]])
    tests = verdicts.including(training_import(verdicts, rows, "labels.csv")).test_contents()
    assert set(tests.to_pylist()) == {shelf.contents["a.jpg"], shelf.contents["a.NEF"]}


def test_a_bare_name_means_the_raw_file_only_when_it_is_alone(tmp_path):
    images = pa.array(["a.NEF", "a.jpg", "b.NEF"])
    matched = match_labels(labels_of(tmp_path, ["a,x", "b,x"]), images, None)
    assert matched["image"].to_pylist() == ["a.jpg", "b.NEF"]
