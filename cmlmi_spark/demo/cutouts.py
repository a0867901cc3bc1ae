"""Backgrounds and objects, cut from the photographs that are installed with scikit-image."""

from importlib.resources import files

from PIL import Image, ImageChops, ImageDraw, ImageFilter, ImageOps

Outline = list[tuple[float, float]]
"""In percent of the photograph: a polygon's corners, or two corners of an ellipse's box."""

CUTOUT_SIDE = 160

# fmt: off
ASTRONAUT: Outline = [
    (31, 12), (34, 4), (44, 1), (54, 4), (59, 14), (58, 22), (53, 27), (51, 35), (58, 42),
    (60, 50), (68, 56), (70, 68), (60, 74), (54, 86), (30, 90), (8, 86), (5, 72), (8, 55),
    (16, 47), (28, 42), (31, 37), (37, 35), (35, 26), (31, 21),
]
MOTORCYCLE_BODY: Outline = [
    (13, 41), (19, 38), (20, 30), (28, 33), (38, 38), (48, 34), (58, 31), (56, 22), (62, 21),
    (70, 18), (73, 28), (76, 38), (74, 45), (78, 53), (86, 57), (86, 63), (72, 64), (68, 48),
    (63, 52), (62, 74), (48, 77), (30, 72), (20, 48),
]
# fmt: on


def backgrounds() -> dict[str, Image.Image]:
    brick = _photograph("brick.png").transpose(Image.Transpose.ROTATE_90)
    stars = _photograph("hubble_deep_field.jpg")
    return {
        "brick": _tinted(brick, "#6e2f22", "#a5624a", "#e6dccd"),
        "grass": _tinted(_photograph("grass.png"), "#12300f", "#4f8a35", "#cfe69a"),
        "gravel": _tinted(_photograph("gravel.png"), "#2e2a25", "#9a9080", "#f0e9da"),
        "moon": _tinted(_photograph("moon.png"), "#14161f", "#8d93a3", "#ffffff"),
        "stars": ImageChops.screen(stars, Image.new("RGB", stars.size, "#050a26")),
    }


def objects() -> dict[str, Image.Image]:
    """RGBA, each cropped to its outline."""
    astronaut = _photograph("astronaut.png")
    gold = _tinted(_photograph("coins.png"), "#2b1a00", "#b98a1c", "#fff3b0")
    wheels: list[Outline] = [[(16, 47), (39, 80)], [(69, 58), (92, 90)]]
    return {
        "astronaut": _cut(astronaut, ASTRONAUT),
        "badge": _cut(astronaut, [(26.3, 68.3), (40.5, 82.3)]),
        "cat": _cut(_photograph("chelsea.png"), [(12, 0), (82, 100)]),
        "coffee": _cut(_photograph("coffee.png"), [(13, 17), (80, 98)], [(28, 4), (69, 50)]),
        "coin": _cut(gold, [(79.8, 5.2), (94.8, 23.6)]),
        "horse": _horse(),
        "motorcycle": _cut(_photograph("motorcycle_left.png"), MOTORCYCLE_BODY, *wheels),
    }


def _photograph(name: str) -> Image.Image:
    # Not through skimage.data's functions, which can fall back on a download.
    with (files("skimage") / "data" / name).open("rb") as file:
        return Image.open(file).convert("RGB")


def _tinted(photograph: Image.Image, dark: str, middle: str, light: str) -> Image.Image:
    grey = ImageOps.autocontrast(photograph.convert("L"), cutoff=0.2)
    return ImageOps.colorize(grey, dark, light, middle)


def _horse() -> Image.Image:
    """The picture is only a silhouette, so blurring it stands in for the shading of a coat."""
    shape = ImageOps.invert(_photograph("horse.png").convert("L"))
    relief = shape.filter(ImageFilter.GaussianBlur(14))
    return _with_soft_edge(ImageOps.colorize(relief, "#4a4038", "#fbf7ef", blackpoint=60), shape)


def _cut(photograph: Image.Image, *outlines: Outline) -> Image.Image:
    mask = Image.new("L", photograph.size)
    pen = ImageDraw.Draw(mask)
    for outline in outlines:
        points = [(x * mask.width / 100, y * mask.height / 100) for x, y in outline]
        (pen.ellipse if len(points) == 2 else pen.polygon)(points, fill=255)
    return _with_soft_edge(photograph, mask)


def _with_soft_edge(photograph: Image.Image, mask: Image.Image) -> Image.Image:
    box = mask.getbbox()
    cutout, mask = (
        ImageOps.contain(layer.crop(box), (CUTOUT_SIDE, CUTOUT_SIDE), Image.Resampling.LANCZOS)
        for layer in (photograph, mask)
    )
    # The border lets the edge fade where the outline touches its box.
    blurred = ImageOps.expand(mask, 4).filter(ImageFilter.GaussianBlur(1.2))
    cutout.putalpha(ImageChops.multiply(mask, ImageOps.crop(blurred, 4)))
    return cutout
