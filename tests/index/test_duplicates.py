"""Groups of copies and near copies."""

import io
import json

import numpy as np
from PIL import Image

from cmlmi_spark.models.learning.copy_groups import group_copies
from cmlmi_spark.settings import load_settings


def groups_of(bits):
    leaders = group_copies(np.packbits(bits, axis=1)).leaders
    return [it for leader in np.unique(leaders) if len(it := np.flatnonzero(leaders == leader)) > 1]


def test_copies_are_grouped_but_not_a_crowd_of_look_alikes_or_a_chain():
    random = np.random.default_rng(0)

    def changed(bits, share, count):
        return bits ^ (random.random((count, 1024)) < share)

    others = random.random((2000, 1024)) < 0.5
    copies = np.vstack([changed(others[:100], 0.2, 100), changed(others[100], 0.05, 30)])
    crowd = changed(random.random(1024) < 0.5, 0.12, 200)
    found = groups_of(np.vstack([others, copies, crowd]))
    pairs = [[it, 2000 + it] for it in range(100)]
    assert sorted(it.tolist() for it in found) == [*pairs, [100, *range(2100, 2130)]]
    chain = np.logical_xor.accumulate(random.random((300, 1024)) < 0.05)
    assert max(map(len, groups_of(chain))) < 30


def test_the_command_lists_copies_from_stored_features_alone(library, cmlmi):
    def saved(image, **options):
        image.save(file := io.BytesIO(), "JPEG", **options)
        return file.getvalue()

    blocks = np.random.default_rng(0).integers(0, 256, (20, 4, 4, 3), np.uint8)
    images = [Image.fromarray(it).resize((96, 96), Image.Resampling.BICUBIC) for it in blocks]
    for number, image in enumerate(images):
        library.put(f"{number}.jpg", saved(image))
    library.put("same.jpg", saved(images[0]))
    library.put("small.jpg", saved(images[1].resize((64, 64))))
    library.put("rough.jpg", saved(images[1], quality=50))
    library.put("cut.jpg", saved(images[2].crop((2, 2, 94, 95))))
    library.settings = load_settings(None, {"features": {"extractors": ["gist", "lab"]}})
    library.extract()
    library.delete(*library.names())
    printed = cmlmi("duplicates", "-w", library.location, "--format", "jsonl").out
    first, *others = map(json.loads, printed.splitlines())
    assert first == {"images": ["0.jpg", "same.jpg"], "likeness": 1}
    assert sorted(it["images"] for it in others) == [
        ["1.jpg", "rough.jpg", "small.jpg"],
        ["2.jpg", "cut.jpg"],
    ]
    assert all(0.5 < it["likeness"] < 1 for it in others)
