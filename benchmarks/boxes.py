"""How often a true tag's box holds a tenth of its object, on composed scenes."""

from statistics import fmean

import numpy as np

from benchmarks.bench import Collection, parser, show
from cmlmi_spark.demo.scenes import Scene, compose_scenes
from cmlmi_spark.features.regions import BOXES, Box

N_SCENES = 300
CENTRE = len(BOXES) - 1
VARIANTS = {
    "Witness, negatives by rank": {"boxes": "witness"},
    "Witness, uniform negatives": {"boxes": "witness", "negatives": "uniform"},
    "Locator": {},
}
# Fewer than there are, or both ways of drawing would take them all.
NEGATIVE_BAGS = 50


def share_inside(thing: Box, box: Box) -> float:
    sides = np.minimum(thing[2:], box[2:]) - np.maximum(thing[:2], box[:2])
    return sides.clip(min=0).prod() / np.subtract(thing[2:], thing[:2]).prod()


def hit_rate(scenes: list[Scene], words: list[str], regions: np.ndarray) -> float:
    """Averaged over the words that name objects."""
    hits: dict[str, list[bool]] = {}
    for scene, of_scene in zip(scenes, regions, strict=True):
        for word, thing in scene.boxes.items():
            box = BOXES[of_scene[words.index(word)]]
            hits.setdefault(word, []).append(share_inside(thing, box) >= 0.1)
    return fmean(map(fmean, hits.values()))


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("presets", nargs="*", default=["classic", "deep"])
    given = arguments.parse_args()
    source = given.folder / "box-scenes"
    by_name = {scene.image: scene for scene in compose_scenes(source, N_SCENES)}
    rows: dict[str, list[float]] = {}
    for preset in given.presets:
        location = given.folder / f"ws-scenes-{preset}"
        collection = Collection(source, location, preset, "features.levels = 3")
        tests = [by_name[name] for name in collection.rows("test")["image"].to_pylist()]
        for name, cascade in VARIANTS.items():
            settings = {**cascade, "negative_bags": NEGATIVE_BAGS}
            model = collection.train(model="cascade", cascade=settings)[0]
            regions = model.predict(collection.features("test", model.views)).regions
            rows.setdefault(name, []).append(hit_rate(tests, model.words, regions))
        always = hit_rate(tests, model.words, np.full_like(regions, CENTRE))
        rows.setdefault("Always the centre", []).append(always)
    table = [[name, *rates] for name, rates in rows.items()]
    show("Boxes of a sixteenth of the image", ["Box", *given.presets], table)
