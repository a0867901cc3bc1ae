"""A fitted pyspark.ml model is one zip file on the driver's disk.

So it depends neither on where it was trained nor on where it was loaded from, Spark ships it once
to each executor, and it can be saved, as rows, on any file system that Spark can write to.
"""

import atexit
import json
import posixpath
import shutil
import tempfile
import uuid
import zipfile
from functools import cache, lru_cache, partial
from pathlib import Path

from pyarrow import fs
from pyspark.sql import DataFrame, SparkSession

from cmlmi_spark.models.annotation import tagging_model
from cmlmi_spark.models.model import Model, load_model, model_parts
from cmlmi_spark.storage import Folder
from cmlmi_spark.storage.local import locked
from cmlmi_spark.workspace.versions import Version, Workspace

CHUNK_BYTES = 2**22
VERSION = "version.json"
TAGGING = ("model", "thesaurus", "renames")
OF_THE_COLLECTION = ("audit.parquet", "evaluation.json")
"""They name images, and tagging needs neither."""


def pack(folder: Folder, version: Version | None = None) -> Path:
    """A model's own folder, or else a workspace's parts that tag as this version does."""
    archive = _new_path()
    parts = [""]
    with zipfile.ZipFile(archive, "w") as packed:
        if version:
            parts = [*model_parts(Workspace(folder).model_folder(version)), version.thesaurus or ""]
            parts = list(filter(None, parts))
            packed.writestr(VERSION, json.dumps({it: getattr(version, it) for it in TAGGING}))
        for name in (name for part in parts for name in _files_in(folder, part)):
            with folder.open(name) as file, packed.open(name, "w", force_zip64=True) as copy:
                shutil.copyfileobj(file, copy, CHUNK_BYTES)
    return archive


def _files_in(folder: Folder, part: str) -> list[str]:
    if folder.info(part).type != fs.FileType.Directory:
        return [part]
    names = (it.name for it in folder.scan(part, recursive=True))
    return [posixpath.join(part, name) for name in names if name not in OF_THE_COLLECTION]


def unpacked_model(archive: Path) -> Model:
    with locked(archive):  # A CrossValidator's threads share it.
        if not (folder := archive.with_suffix("")).exists():
            shutil.unpack_archive(archive, folder)
    return _model_in(Folder.at(folder))


@lru_cache(maxsize=4)
def shipped_model(name: str) -> Model:
    """In a task, by the name of an archive that the session has shipped."""
    from pyspark import SparkFiles

    return _model_in(Folder.at(SparkFiles.get(name)))


def _model_in(folder: Folder) -> Model:
    if not folder.exists(VERSION):
        return load_model(folder)
    return tagging_model(Workspace(folder), Version(**folder.read_json(VERSION)))


def upload(spark: SparkSession, archive: Path, location: str) -> None:
    """A file for each chunk, since Spark would read thousands of rows of one file at once."""
    with archive.open("rb") as file:
        chunks = enumerate(iter(partial(file.read, CHUNK_BYTES), b""))
        rows = [(number * CHUNK_BYTES, chunk) for number, chunk in chunks]
    frame = spark.createDataFrame(rows, "start long, chunk binary")
    frame.write.option("maxRecordsPerFile", 1).parquet(location)


def chunks_of_file(spark: SparkSession, location: str) -> DataFrame:
    """As the rows that `upload` writes."""
    starts = f"explode(sequence(0, int(length), {CHUNK_BYTES})) AS start"
    file = spark.read.format("binaryFile").load(location).selectExpr(starts, "content")
    return file.selectExpr("start", f"substring(content, start + 1, {CHUNK_BYTES}) AS chunk")


def download(chunks: DataFrame) -> Path:
    archive = _new_path()
    with archive.open("wb") as file:
        for start, chunk in chunks.toLocalIterator():
            file.seek(start)
            file.write(chunk)
    return archive


def _new_path() -> Path:
    return _folder() / f"cmlmi-model-{uuid.uuid4().hex}.zip"


@cache
def _folder() -> Path:
    """Kept until Python exits: an executor that joins late fetches every archive ever added."""
    folder = tempfile.mkdtemp(prefix="cmlmi-models-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)
