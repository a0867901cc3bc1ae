"""One self-contained page that says how far a model can be trusted."""

import base64
import hashlib
import math
from dataclasses import dataclass
from importlib.resources import files
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from jinja2 import Environment, PackageLoader, StrictUndefined

from cmlmi_spark.evaluation.fields import fields_at
from cmlmi_spark.evaluation.figures import describe_precision, precision_figure, trend_of
from cmlmi_spark.evaluation.stored import (
    is_learned,
    labels_of,
    measurable,
    read_evaluation,
    rows_of,
)
from cmlmi_spark.images.decoding import UnreadableImage
from cmlmi_spark.models.training import NO_SKILL
from cmlmi_spark.progress import log
from cmlmi_spark.storage import Folder
from cmlmi_spark.web import model_quality
from cmlmi_spark.web.template_filters import add_filters
from cmlmi_spark.web.thumbnails import make_thumbnail
from cmlmi_spark.workspace.catalogue import read_catalogue
from cmlmi_spark.workspace.restoring import index_lags
from cmlmi_spark.workspace.tables import read_table
from cmlmi_spark.workspace.versions import Version, Workspace

PIXELS = 280 * 210
# Every release has ended the title so, within the page's first bytes.
TITLE, HEAD_BYTES = "Can I trust this model? · cmlmi</title>".encode(), 1000


class EmbeddedImage(NamedTuple):
    image: str
    uri: str


def is_report(folder: Folder, name: str) -> bool:
    with folder.reading(name) as file:
        return TITLE in file.read(HEAD_BYTES)


def render_report(workspace: Workspace, version: Version, model: Folder) -> str:
    vocabulary = read_table(model, "words.parquet", ["word", "examples", "note"]).to_pylist()
    found = model_quality.ModelQuality(read_evaluation(model), vocabulary)
    best, worst = found.best_and_worst
    shown = [it for word in (*best, *worst) for it in word["top"]]
    shown += (it for word in worst for it in word.get("missed", []))
    name = model.location.rpartition("/")[2]
    is_candidate = name == (version.candidate or "").rpartition("/")[2]
    stored = str(version.candidate if is_candidate else version.model)
    environment = Environment(
        loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined
    )
    add_filters(environment)
    style, script = _static("common.css") + _static("report.css"), _static("report.js")
    return environment.get_template("report.html").render(
        found=found,
        bars=model_quality,
        fields=fields_at(found.evaluation),
        model=model.read_json("model.json"),
        model_name=name,
        is_candidate=is_candidate,
        precision=describe_precision(precision_figure(workspace.folder, stored)),
        trend=trend_of(workspace.folder, stored),
        time_axis=time_axis,
        no_skill=NO_SKILL,
        index_lags=index_lags(version),
        n_copies=_n_copies(workspace, version, model, found.evaluation),
        version=version,
        pictures=_pictures(workspace, version, {it["content"] for it in shown}),
        share_axis=share_axis,
        count_axis=count_axis,
        style=style,
        script=script,
        policy=(
            "default-src 'none'; img-src data:; base-uri 'none'; "
            f"style-src {_hash(style)}; script-src {_hash(script)}"
        ),
    )


def _n_copies(
    workspace: Workspace, version: Version, model: Folder, evaluation: dict[str, Any]
) -> int | None:
    """How many test images are also training images. None if that can no longer be told."""
    if evaluation["source"] != "test" or "copies" in evaluation:
        return int(evaluation.get("copies", 0))
    if (labels := labels_of(workspace, version, model)) is None:
        return None
    tests = measurable(rows_of(labels, "test"), evaluation["images"])
    return len(tests.filter(is_learned(tests, labels)))


def _pictures(
    workspace: Workspace, version: Version, contents: set[str]
) -> dict[str, EmbeddedImage]:
    """By content, for those that the collection still holds unchanged."""
    catalogue = read_catalogue(workspace.folder, version.catalogue, ["image", "content"])
    wanted = pc.is_in(catalogue["content"], pa.array(contents, pa.string()))
    images = Folder(str(version.images))
    pictures: dict[str, EmbeddedImage] = {}
    for row in catalogue.filter(wanted).to_pylist():
        if row["content"] not in pictures:
            try:
                jpeg = make_thumbnail(images, row["image"], PIXELS, row["content"])
            except UnreadableImage:
                continue
            uri = "data:image/jpeg;base64," + base64.b64encode(jpeg).decode()
            pictures[row["content"]] = EmbeddedImage(row["image"], uri)
    if n_missing := len(contents) - len(pictures):
        log.warning(
            "%d of the report's images have changed or gone from %s.", n_missing, version.images
        )
    return pictures


def _static(name: str) -> str:
    return (files(__package__) / "static" / name).read_text("utf-8")


def _hash(inline: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(inline.encode()).digest()).decode()}'"


@dataclass(frozen=True)
class Axis:
    """Where values lie in a plot."""

    title: str
    ticks: dict[float, str]
    """Labels by value. The last is the axis's end."""
    is_logarithmic: bool = False

    def place(self, value: float) -> float:
        """From 0 to 1. A logarithmic axis is shifted by one, since a word may have no example."""
        end = max(self.ticks)
        return math.log1p(value) / math.log1p(end) if self.is_logarithmic else value / end


def share_axis(title: str) -> Axis:
    return Axis(title, {step / 5: f"{step / 5:g}" for step in range(6)})


def time_axis(points: list[dict[str, Any]]) -> Axis:
    """A step for each of two points or more."""
    ends = {float(place): points[place]["when"][5:10] for place in (0, len(points) - 1)}
    return Axis(f"Trainings since {points[0]['when'][:10]}", ends)


def count_axis(title: str, most: int) -> Axis:
    counts = [0, 1, 3, 10]
    while counts[-1] < most:
        counts.append(10 * counts[-2])
    labels = (f"{count // 1000}k" if count >= 1000 else str(count) for count in counts)
    return Axis(title, dict(zip(counts, labels, strict=True)), is_logarithmic=True)
