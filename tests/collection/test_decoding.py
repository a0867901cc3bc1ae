import resource
import struct
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms

from cmlmi_spark.collection.listing import list_images, read_image
from cmlmi_spark.images import decoding, downscaling
from cmlmi_spark.images.decoding import TooLargeForMemory, UnreadableImage, decode_image
from cmlmi_spark.storage import Folder
from tests.collection.pictures import ANY_SIZE, difference, picture, saved, with_chunk


@pytest.mark.parametrize(
    ("form", "mode", "options"),
    [
        ("JPEG", "RGB", {"progressive": True}),
        ("JPEG", "L", {}),
        ("JPEG", "CMYK", {}),
        ("PNG", "P", {}),
        ("PNG", "1", {}),
        ("PNG", "RGBA", {}),
        ("TIFF", "RGB", {"compression": "tiff_lzw"}),
        ("WEBP", "RGB", {}),
        ("GIF", "P", {}),
        ("BMP", "RGB", {}),
        ("AVIF", "RGB", {}),
        ("HEIF", "RGB", {"quality": 90}),
    ],
)
def test_the_content_decides_the_format(form, mode, options):
    original = picture().convert(mode)
    decoded = decode_image(saved(original, form, **options), ANY_SIZE, "misnamed.PNG")
    assert decoded.mode == "RGB"
    assert difference(decoded, original.convert("RGB")) < 3


def test_a_lab_tiff_keeps_its_colours():
    assert (
        difference(decode_image(saved(picture().convert("LAB"), "TIFF"), ANY_SIZE), picture()) < 3
    )


@pytest.mark.parametrize("form", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_images_come_out_upright(form, orientation):
    upright = np.asarray(picture())
    stored = upright.swapaxes(0, 1) if orientation > 4 else upright
    stored = stored[::-1] if orientation in (3, 4, 6, 7) else stored
    stored = stored[:, ::-1] if orientation in (2, 3, 7, 8) else stored
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    decoded = decode_image(saved(Image.fromarray(stored), form, exif=exif), 48 * 32)
    assert difference(decoded, picture().reduce(2)) < 3
    assert ExifTags.Base.Orientation not in decoded.getexif()


def test_damaged_metadata_does_not_cost_the_picture():
    data = saved(picture(), "JPEG", exif=b"Exif\0\0II*\0\x08\0\0\0\xff\xff", icc_profile=b"junk")
    assert difference(decode_image(data, ANY_SIZE), picture()) < 3


@pytest.mark.parametrize(
    ("form", "kind", "white"),
    [
        ("PNG", "<u2", 65535),
        ("TIFF", ">u2", 65535),
        ("TIFF", "<u2", 4095),
        ("TIFF", "<i4", 65535),
        ("TIFF", "<f4", 1),
    ],
)
def test_deep_grey_is_scaled(form, kind, white):
    grey = picture().convert("L")
    deep = Image.fromarray((np.asarray(grey, float) * white / 255).astype(kind))
    assert difference(decode_image(saved(deep, form), ANY_SIZE), grey.convert("RGB")) < 0.1


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P", "RGB", "I;16"])
def test_what_is_transparent_becomes_white(mode):
    options = {} if "A" in mode else {"transparency": (0, 0, 0) if mode == "RGB" else 0}
    decoded = decode_image(saved(Image.new(mode, (8, 8)), "PNG", **options), 16)
    assert np.all(np.asarray(decoded) == 255)


def test_an_srgb_profile_changes_nothing():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    decoded = decode_image(saved(picture(), "PNG", icc_profile=profile), ANY_SIZE)
    assert difference(decoded, picture()) < 0.1


@pytest.mark.parametrize("form", ["JPEG", "BMP"])
def test_an_enlargement_reduces_to_its_original(form):
    enlarged = picture().resize((96 * 30, 64 * 30), Image.Resampling.BICUBIC)
    assert difference(decode_image(saved(enlarged, form), 96 * 64), picture()) < 1.5


@pytest.mark.parametrize(
    ("size", "expected"),
    [((1, 1), (1, 1)), ((30, 20), (30, 20)), ((8000, 80), (400, 4)), ((1, 30000), (1, 1600))],
)
def test_odd_shapes_keep_within_the_area(size, expected):
    assert decode_image(saved(Image.new("RGB", size), "JPEG"), 1600).size == expected


@pytest.mark.parametrize("form", ["JPEG", "PNG", "TIFF", "WEBP", "GIF", "BMP", "AVIF", "HEIF"])
def test_a_truncated_file_is_refused(form):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8))
    data = saved(noise, form)
    with pytest.raises(UnreadableImage, match="damaged"):
        decode_image(data[: len(data) * 2 // 3], 100)


@pytest.mark.parametrize(
    ("data", "name", "reason"),
    [
        (b"", "a.jpg", "empty"),
        (b"<html>Not found</html>", "a.jpg", "not an image"),
        (saved(picture(), "TIFF"), "a.NEF", "camera-raw"),
        (saved(picture(), "TIFF", tiffinfo={50706: b"\1\4\0\0"}), "a.tif", "camera-raw"),
    ],
    ids=["empty", "text", "raw by name", "raw by content"],
)
def test_a_refusal_gives_its_reason(data, name, reason):
    with pytest.raises(UnreadableImage, match=reason):
        decode_image(data, 100, name)


@pytest.mark.parametrize(
    ("side", "reason"), [(14500, "truncated"), (16000, "250 megapixels"), (90000, "250 megapixels")]
)
def test_the_limit_is_applied_from_the_header(side, reason):
    small = saved(Image.new("1", (1, 1)), "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + small[24:29]
    with pytest.raises(UnreadableImage, match=reason):
        decode_image(small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:45], 9)


def grainy():
    return Image.fromarray(np.random.default_rng(0).integers(0, 255, (64, 96, 3), np.uint8))


JPEG_KINDS = [{}, {"progressive": True}, {"restart_marker_rows": 1}, {"subsampling": 0}]
TRAILERS = {
    "nothing": b"",
    "padding": bytes(100),
    "a video": b"\0\0\0\x18ftypmp42" + np.random.default_rng(0).bytes(60_000) + b"SEFT",
}


@pytest.mark.parametrize("options", JPEG_KINDS, ids=str)
@pytest.mark.parametrize("trailer", TRAILERS.values(), ids=TRAILERS)
def test_a_jpeg_needs_no_end_marker(options, trailer):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    data = saved(grainy(), "JPEG", exif=exif, **options)
    assert decode_image(data[:-2] + trailer, 900) == decode_image(data, 900)


@pytest.mark.parametrize("options", JPEG_KINDS, ids=str)
@pytest.mark.parametrize("n_lost", [12, 200, 2000])
def test_a_jpeg_that_lacks_any_pixels_is_still_refused(options, n_lost):
    with pytest.raises(UnreadableImage, match="truncated"):
        decode_image(saved(grainy(), "JPEG", **options)[:-n_lost], 900)


@pytest.mark.parametrize("options", JPEG_KINDS, ids=str)
@pytest.mark.parametrize("share", [0.002, 0.5, 0.95])
def test_an_unfinished_download_that_is_filled_with_zeros_is_refused(options, share):
    data = saved(grainy(), "JPEG", **options)
    with pytest.raises(UnreadableImage, match="damaged"):
        decode_image(data[: int(share * len(data))].ljust(3 * len(data), b"\0"), 900)


PNG_FAULTS = {
    "no end": lambda png: png[:-12],
    "wrong checksum": lambda png: with_chunk(png, b"tEXt", b"Comment\0a", checksum=1),
    "long text": lambda png: with_chunk(png, b"zTXt", b"Note\0\0" + zlib.compress(bytes(10**7))),
    "long profile": lambda png: with_chunk(png, b"iCCP", b"p\0\0" + zlib.compress(bytes(10**7))),
    "short resolution": lambda png: with_chunk(png, b"pHYs", b"\0"),
}


@pytest.mark.parametrize("spoil", PNG_FAULTS.values(), ids=PNG_FAULTS)
def test_a_fault_outside_a_pngs_pixels_costs_nothing(spoil):
    assert difference(decode_image(spoil(saved(picture(), "PNG")), ANY_SIZE), picture()) == 0


def test_a_webp_may_end_inside_its_metadata():
    data = saved(picture(), "WEBP", xmp=b" " * 500)
    assert decode_image(data[:-100], ANY_SIZE) == decode_image(data, ANY_SIZE)


@pytest.mark.parametrize("has_rotation_box", [False, True])
def test_a_heic_is_turned_once(has_rotation_box):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6 if has_rotation_box else 1
    data = saved(picture().transpose(Image.Transpose.ROTATE_90), "HEIF", exif=exif.tobytes())
    # The encoder writes a box for any other value, so the value is set afterwards.
    entry = struct.pack(">HHIH", ExifTags.Base.Orientation, 3, 1, 1)
    data = data.replace(entry, entry[:-1] + b"\6")
    assert (b"irot" in data) == has_rotation_box
    assert difference(decode_image(data, ANY_SIZE), picture()) < 4


@pytest.mark.parametrize("mode", ["P", "RGBA", "LA", "1"])
@pytest.mark.parametrize("pixels", [50, 333, 2000, ANY_SIZE])
def test_reducing_in_bands_gives_the_pixels_of_reducing_whole(mode, pixels, monkeypatch):
    monkeypatch.setattr(downscaling, "BAND_PIXELS", 500)
    image = grainy().crop((0, 0, 95, 61))
    image.putalpha(image.getchannel("R"))
    image = image.convert(mode)
    translucent, page = image.convert("RGBA"), Image.new("RGB", image.size, "white")
    page.paste(translucent, mask=translucent)
    decoded = decode_image(saved(image, "PNG"), pixels)
    assert decoded == page.resize(decoded.size, Image.Resampling.LANCZOS, reducing_gap=1.5)


def test_running_out_of_memory_costs_one_image(monkeypatch):
    def exhausted(*arguments):
        raise MemoryError

    monkeypatch.setattr(decoding, "reduce_to_srgb", exhausted)
    with pytest.raises(UnreadableImage, match="not enough memory"):
        decode_image(saved(picture(), "PNG"), 100)


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
def test_a_decoder_that_is_refused_memory_does_not_condemn_the_file():
    small = saved(Image.new("RGB", (8, 8)), "WEBP", lossless=True)
    with pytest.raises(UnreadableImage, match="damaged") as damaged:
        decode_image(small[:-8], 100)
    assert not isinstance(damaged.value, TooLargeForMemory)

    # One colour takes no bits, so only the header's width and height make it large.
    header = int.from_bytes(small[21:25], "little") >> 28 << 28 | 11_999 << 14 | 11_999
    large = small[:21] + header.to_bytes(4, "little") + small[25:]
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**28, limits[1]))
    try:
        with pytest.raises(TooLargeForMemory):
            decode_image(large, 100)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)


def test_every_sample_file_decodes(shared_data):
    root = Folder.at(shared_data / "formats")
    names = list_images(root)["image"].to_pylist()
    decoded = {name: decode_image(read_image(root, name), 10_000, name) for name in names}
    assert len(decoded) == 56
    for name in ("png/basn0g16.png", "tiff/16bit.cropped.tif", "tiff/16bit.MM.cropped.tif"):
        assert 40 < np.mean(decoded[name]) < 215
    # These also differ in colour profile, which would leave them 14 levels apart.
    first = decoded["orientation/landscape_1.jpg"]
    for orientation in range(2, 9):
        assert difference(decoded[f"orientation/landscape_{orientation}.jpg"], first) < 4
