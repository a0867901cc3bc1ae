"""A workspace whose predictions a test states outright, written without Spark or training."""

import dataclasses
import io

import numpy as np
import pyarrow as pa
from PIL import Image

from cmlmi_spark.features.regions import box_lists
from cmlmi_spark.index.manifest import Manifest, Segment
from cmlmi_spark.index.scoring import is_kept, scores_table
from cmlmi_spark.index.segments import write_segment
from cmlmi_spark.index.updating import update_index
from cmlmi_spark.labels.table import LABELS
from cmlmi_spark.models.calibration.thresholds import PRECISIONS
from cmlmi_spark.runners.runner import Runner
from cmlmi_spark.storage import Folder
from cmlmi_spark.verdicts.recording import training_import
from cmlmi_spark.verdicts.standing import Verdicts
from cmlmi_spark.workspace.arrays import Arrays
from cmlmi_spark.workspace.catalogue import CATALOGUE, write_catalogue
from cmlmi_spark.workspace.feature_store import content_digest
from cmlmi_spark.workspace.sql import Database
from cmlmi_spark.workspace.tables import write_table
from cmlmi_spark.workspace.versions import Workspace, unique_name

WORDS = ("sky", "tiger", "tall grass", "water", "tree")
AWKWARD_WORDS = ("<script>alert(1)</script>", 'say "cheese"', "it's 100%", "../up", "a&b=c#d", "OR")
AWKWARD_NAMES = (
    "<script>alert(2)</script>.jpg",
    '"><img src=x onerror=alert(3)>.jpg',
    "it's 100% %2e%2e%2f.jpg",
    "up../a+b &c=d?#1.jpg",
    "été [2]/{{ 7 * 7 }}.jpg",
)
CUTOFF = 0.05
BOX = (0.5, 0.0, 1.0, 0.5)


def picture(colour="teal", size=(40, 30), format="JPEG", **options):
    file = io.BytesIO()
    Image.new("RGB", size, colour).save(file, format, **options)
    return file.getvalue()


@dataclasses.dataclass
class Entry:
    probabilities: dict
    tags: list = dataclasses.field(default_factory=list)
    rejected: list = dataclasses.field(default_factory=list)
    id: str | None = None
    complete: bool | None = None


class Shelf:
    """Every word's box is BOX, except that the first word has none."""

    def __init__(self, folder, words=WORDS, top_words=2, segment_size=3):
        self.folder, self.top_words, self.segment_size = folder, top_words, segment_size
        self.images, self.location = Folder.at(f"{folder}/images"), f"{folder}/ws"
        self.workspace = Workspace.at(self.location)
        self.entries, self.contents = {}, {}
        self.train(words)

    def put(self, name, probabilities, data=None, **people):
        """Files with equal bytes are copies, so they must be given equal probabilities."""
        data = data or picture(comment=repr(probabilities))
        with self.images.writing(name) as file:
            file.write(data)
        self.entries[name] = Entry(probabilities, **people)
        self.contents[name] = content_digest(data)
        return self

    def delete(self, name):
        self.images.delete(name)
        del self.entries[name]
        return self

    def train(self, words=WORDS, field="model", **training):
        self.words, name = list(words), f"models/{unique_name()}"
        self.model = self.workspace.folder.child(name)
        facts = {"kind": "fused", "preset": "classic", "images": 1000, "keep_case": False}
        settings = {"members": [], "features": {"extractors": ["colour"]}, "training": training}
        self.model.write_json("model.json", facts | settings)
        examples = np.geomspace(400, 1, len(words)).round().astype(int)
        self.priors = examples / 1000
        notes = [
            "one example: its accuracy cannot be measured" if n == 1 else None for n in examples
        ]
        columns = {"word": self.words, "examples": examples, "prior": self.priors, "note": notes}
        cutoffs = np.full(len(words), CUTOFF, np.float32)
        write_table(self.model, "words.parquet", pa.table({**columns, "cutoff": cutoffs}))
        Arrays(self.model)["thresholds"] = np.outer(PRECISIONS, np.linspace(1, 0.5, len(words)))
        self.workspace.publish(self.workspace.latest(), "train", {}, **{field: name})
        return self

    def predictions(self, names):
        rows = [
            [self.entries[it].probabilities.get(word, 0) for word in self.words] for it in names
        ]
        return np.array(rows, np.float32).reshape(len(names), len(self.words))

    @staticmethod
    def boxes(images, words, probabilities):
        tags = np.flatnonzero(words > 0)
        return box_lists(tags, np.tile(BOX, (len(tags), 1)), probabilities[tags], len(words))

    def reindex(self):
        folder, base, run = self.workspace.folder, self.workspace.current(), unique_name()
        names = sorted(self.entries)
        rows = [
            {"image": name, "size": 1, "content": self.contents[name], **vars(self.entries[name])}
            for name in names
        ]
        catalogue, labels = (pa.Table.from_pylist(rows, it) for it in (CATALOGUE, LABELS))
        verdicts = Verdicts(self.workspace, dataclasses.replace(base, imports=[]))
        entries = training_import(
            verdicts, labels.append_column("content", catalogue["content"]), ""
        )
        state = dataclasses.replace(base, imports=verdicts.log.extended([], entries))
        segments = self._write_segments(run, names, base.model)
        manifest = Manifest(
            run=run,
            collection=self.images.location,
            catalogue=write_catalogue(folder, catalogue),
            model=base.model,
            labels=None,
            top_words=self.top_words,
            tables=f"index/tables/{run}",
            segments=segments,
        )
        with Database() as db:
            made = update_index(
                db, Runner(), self.workspace, state, manifest, manifest, segment_size=1
            )
        manifest, heard = made.manifest, made.heard
        changes = {"images": manifest.collection, "catalogue": manifest.catalogue}
        changes |= {"imports": state.imports, "heard": heard}
        version = self.workspace.publish(base, "reindex", {}, index=manifest.to_json(), **changes)
        self.number = version.number
        return self

    def _write_segments(self, run, names, model):
        distinct = list({self.contents[name]: name for name in names}.values())
        segments = []
        for start in range(0, len(distinct), self.segment_size):
            members = distinct[start : start + self.segment_size]
            contents = [self.contents[name] for name in members]
            n_files = sum(self.contents[name] in contents for name in names)
            segment = Segment(f"{run}-{start:04d}", len(members), n_files, joint=model, tables=())
            segments.append(segment)
            probabilities = self.predictions(members)
            kept = is_kept(probabilities, np.float32(CUTOFF), self.top_words)
            scores = scores_table(contents, probabilities, kept, self.boxes)
            write_segment(self.workspace.folder, segment, scores, self.words)
        return tuple(segments)


def zoo(folder):
    shelf = Shelf(folder)
    shelf.put("zoo/tiger.jpg", {"tiger": 0.875, "tall grass": 0.75}, tags=["tiger"], id="T1")
    shelf.put("zoo/swim.jpg", {"tiger": 0.5, "water": 0.625, "sky": 0.25})
    shelf.put("zoo/cat.jpg", {"tiger": 0.75, "tree": 0.125}, tags=["pet"], rejected=["tiger"])
    shelf.put("lake.jpg", {"water": 0.9375, "sky": 0.5})
    return shelf.reindex()


def awkward(folder):
    shelf = Shelf(folder, AWKWARD_WORDS)
    for place, name in enumerate(AWKWARD_NAMES):
        probabilities = dict.fromkeys(AWKWARD_WORDS, 0.9 - place / 20)
        shelf.put(name, probabilities, tags=[AWKWARD_WORDS[0]], id="<b>1</b>")
    return shelf.reindex()
