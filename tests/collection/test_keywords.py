import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from cmlmi_spark.collection.keywords import read_keywords
from cmlmi_spark.collection.xmp import CMLMI, DC, RDF
from cmlmi_spark.storage import Folder


def bag(name, *words):
    items = "".join(f"<rdf:li>{word}</rdf:li>" for word in words)
    return f"<{name}><rdf:Bag>{items}</rdf:Bag></{name}>"


def packet(*properties):
    return (
        f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="{RDF}">'
        f'<rdf:Description xmlns:dc="{DC}" xmlns:cmlmi="{CMLMI}" '
        f'xmlns:lr="http://ns.adobe.com/lightroom/1.0/">{"".join(properties)}'
        "</rdf:Description></rdf:RDF></x:xmpmeta>"
    ).encode()


def subject(*words):
    return packet(bag("dc:subject", *words))


def iptc_segment(*words):
    records = b"".join(b"\x1c\x02\x19" + struct.pack(">H", len(word)) + word for word in words)
    block = b"Photoshop 3.0\x008BIM\x04\x04\0\0" + struct.pack(">I", len(records)) + records
    return b"\xff\xed" + struct.pack(">H", len(block) + 2) + block


@pytest.fixture
def root(tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "a.jpg", xmp=subject("inside"))
    return Folder.at(tmp_path)


def test_the_image_and_both_sidecars_count(tmp_path, root):
    (tmp_path / "a.jpg.xmp").write_bytes(subject("darktable", "inside"))
    (tmp_path / "a.XMP").write_bytes(b"\xef\xbb\xbf" + subject("Paris, France") + b"\n\0")
    assert read_keywords(root, "a.jpg") == ["inside", "darktable", "Paris, France"]


@pytest.mark.parametrize("name", ["b.webp", "b.avif", "b.tif", "b.png"])
def test_other_formats_hold_keywords_too(tmp_path, root, name):
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", subject("été").decode())
    options = {"xmp": subject("été"), "pnginfo": text, "tiffinfo": {700: subject("été")}}
    Image.new("RGB", (8, 8)).save(tmp_path / name, **options)
    assert read_keywords(root, name) == ["été"]


def test_keywords_after_a_large_pngs_pixels_are_found(tmp_path, root):
    file = io.BytesIO()
    noise = np.random.default_rng(0).integers(0, 255, (300, 400, 3), np.uint8)
    Image.fromarray(noise).save(file, "PNG")
    chunk = b"iTXtXML:com.adobe.xmp\0\0\0\0\0" + subject("late")
    chunk = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    (tmp_path / "b.png").write_bytes(file.getvalue()[:-12] + chunk + file.getvalue()[-12:])
    assert read_keywords(root, "b.png") == ["late"]


def test_iptc_adds_what_xmp_lacks(tmp_path, root):
    long = "w" * 70
    (tmp_path / "a.xmp").write_bytes(subject(long))
    data = (tmp_path / "a.jpg").read_bytes()
    segment = iptc_segment("café".encode(), "Spaß".encode("latin-1"), long[:64].encode())
    (tmp_path / "a.jpg").write_bytes(data[:2] + segment + data[2:])
    assert read_keywords(root, "a.jpg") == ["inside", long, "café", "Spaß"]


def test_our_own_keywords_are_never_read(tmp_path, root):
    sidecar = packet(bag("dc:subject", "mine", "tiger"), bag("cmlmi:predicted", "tiger"))
    (tmp_path / "a.xmp").write_bytes(sidecar)
    (tmp_path / "a.jpg.xmp").write_bytes(subject("Tiger"))
    assert read_keywords(root, "a.jpg") == ["inside", "mine"]


def test_a_hierarchy_stands_in_for_flat_keywords(tmp_path, root):
    (tmp_path / "a.xmp").write_bytes(packet(bag("lr:hierarchicalSubject", "Animals|tiger")))
    assert read_keywords(root, "a.jpg") == ["inside", "tiger"]


def test_a_damaged_file_costs_only_its_own_keywords(tmp_path, root, caplog):
    (tmp_path / "a.xmp").write_bytes(subject("lost")[:-20])
    (tmp_path / "b.jpg").write_bytes(b"")
    (tmp_path / "b.xmp").write_bytes(subject("kept"))
    assert read_keywords(root, "a.jpg") == ["inside"]
    assert "a.xmp" in caplog.text
    assert read_keywords(root, "b.jpg") == ["kept"]


def test_entities_are_not_expanded(tmp_path, root):
    (tmp_path / "note").write_text("private")
    entities = f'<!DOCTYPE x [<!ENTITY a SYSTEM "{tmp_path}/note"><!ENTITY b "grown">]>'
    (tmp_path / "a.xmp").write_bytes(entities.encode() + subject("&a;", "&b;", "R&amp;D"))
    assert read_keywords(root, "a.jpg") == ["inside", "R&D"]


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        ("20240128_185808.JPG", ["Výlet", "Travel"]),
        ("BlueSquare.jpg", ["XMP", "Blue Square", "test file", "Photoshop", ".jpg"]),
        ("digikam.jpg", ["Æske Øllegård", "æÆøØåÅéÉüÜäÄöÖïÏñÑ"]),
        ("flatxmp.jpg", ["Person1", "Person2", "Thing3"]),
        ("lensfun.nef", ["Folk", "toto"]),
        ("picasa.jpg", ["Frost", "Yard"]),
        ("test_png.png", ["leaf", "raspberry"]),
        ("xmp_subject.jpg", ["Max", "Spaß", "Yanik"]),
    ],
)
def test_files_from_real_tools(shared_data, image, expected):
    assert read_keywords(Folder.at(shared_data / "formats/keywords"), image) == expected
