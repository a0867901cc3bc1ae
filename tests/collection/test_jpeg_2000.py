import struct

import imagecodecs
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms

from cmlmi_spark.images import unreadable
from cmlmi_spark.images.decoding import UnreadableImage, decode_image, upright_size
from cmlmi_spark.images.metadata import read_metadata
from tests.collection.pictures import ANY_SIZE, difference, picture, saved


def scan(size=(96, 64)):
    """With the whitest white and the blackest black."""
    page = picture()
    page.paste("white", (0, 0, 32, 32))
    page.paste("black", (64, 32, 96, 64))
    return page.resize(size)


def box(kind, body):
    return struct.pack(">I4s", len(body) + 8, kind) + body


@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA", "LA", "CMYK"])
@pytest.mark.parametrize("options", [{}, {"no_jp2": True}, {"irreversible": True}], ids=str)
def test_the_usual_kinds_keep_their_colours(mode, options):
    original = scan().convert("RGB" if mode == "CMYK" and "no_jp2" in options else mode)
    decoded = decode_image(saved(original, "JPEG2000", **options), ANY_SIZE)
    assert difference(decoded, original.convert("RGB")) < 1


@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA", "LA"])
@pytest.mark.parametrize("bits", [12, 16])
@pytest.mark.parametrize("options", [{"reversible": True}, {"reversible": False, "level": 60}])
def test_deep_white_stays_white(mode, bits, options):
    original = scan().convert(mode)
    samples = (np.asarray(original, np.uint32) * (2**bits - 1) // 255).astype(np.uint16)
    data = imagecodecs.jpeg2k_encode(samples, bitspersample=bits, **options)
    assert difference(decode_image(bytes(data), ANY_SIZE), original.convert("RGB")) < 1


def test_a_page_of_two_tones_is_black_on_white():
    ink = np.asarray(scan().convert("L")) > 128
    data = imagecodecs.jpeg2k_encode(ink.astype(np.uint8), bitspersample=1, reversible=True)
    assert difference(decode_image(bytes(data), ANY_SIZE), Image.fromarray(ink).convert("RGB")) == 0


@pytest.mark.parametrize(
    "options",
    [{}, {"tile_size": (250, 250)}, {"num_resolutions": 3}, {"progression": "RPCL"}],
    ids=str,
)
def test_a_scan_above_the_limit_is_read_at_a_smaller_resolution(options, monkeypatch):
    monkeypatch.setattr(unreadable, "MAX_PIXELS", 50_000)
    data = saved(scan((769, 513)), "JPEG2000", **options)
    assert difference(decode_image(data, 48 * 32), scan().reduce(2)) < 4
    assert upright_size(data) == (769, 513)


@pytest.mark.parametrize(
    "options", [{"num_resolutions": 1}, {"offset": (5, 3), "tile_size": (512, 512)}], ids=str
)
def test_one_that_cannot_be_halved_is_read_whole_within_the_limit(options, monkeypatch):
    data = saved(scan((384, 256)), "JPEG2000", **options)
    assert difference(decode_image(data, 48 * 32), scan().reduce(2)) < 4
    monkeypatch.setattr(unreadable, "MAX_PIXELS", 50_000)
    with pytest.raises(UnreadableImage, match="limit"):
        decode_image(data, 48 * 32)


@pytest.mark.parametrize("share", [0.01, 0.05, 0.5, 0.95])
@pytest.mark.parametrize("is_filled", [False, True])
def test_an_unfinished_copy_is_refused(share, is_filled):
    data = saved(scan((192, 128)), "JPEG2000")
    with pytest.raises(UnreadableImage, match="truncated or damaged"):
        decode_image(data[: int(share * len(data))].ljust(is_filled * len(data), b"\0"), 100)


def test_its_orientation_profile_and_keywords_are_read():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    plain = saved(scan().transpose(Image.Transpose.ROTATE_90), "JPEG2000")
    header, colours, pixels = (plain.index(it) - 4 for it in (b"jp2h", b"colr", b"jp2c"))
    data = b"".join(
        [
            plain[:header],
            box(b"jp2h", plain[header + 8 : colours] + box(b"colr", b"\2\0\0" + profile)),
            box(b"uuid", b"JpgTiffExif->JP2" + exif.tobytes()[6:]),
            box(b"xml ", b"<mix/>"),
            plain[pixels:],
            box(b"uuid", bytes.fromhex("be7acfcb97a942e89c71999491e3afac") + b"<rdf:RDF/>"),
            box(b"free", bytes(200)),
        ]
    )
    assert difference(decode_image(data, ANY_SIZE), scan()) < 0.1
    metadata = read_metadata(data)
    assert (metadata.xmp, metadata.colour_profile) == ([b"<rdf:RDF/>"], profile)
