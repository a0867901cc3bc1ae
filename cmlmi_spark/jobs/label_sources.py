"""People's labels, from a file, a Spark table, the folders' names or the images' own keywords."""

from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.errors import DamagedFileError, InputError
from cmlmi_spark.images.files import with_retries
from cmlmi_spark.images.keywords import Keywords, find_keywords
from cmlmi_spark.labels.embedded import labels_from_embedded, labels_from_folders
from cmlmi_spark.labels.field_columns import check_one_value, fields_of
from cmlmi_spark.labels.matching import files_named, match_files
from cmlmi_spark.labels.reading import read_labels
from cmlmi_spark.labels.synonyms import as_known
from cmlmi_spark.numerics.arrow_columns import first_few
from cmlmi_spark.progress import log, quietly
from cmlmi_spark.runners.runner import SPARK_TABLE, Runner, Work
from cmlmi_spark.settings.sections import LabelSettings
from cmlmi_spark.storage import Folder
from cmlmi_spark.verdicts.reused_names import OF_THE_IMAGES
from cmlmi_spark.words.spelling import word_key
from cmlmi_spark.words.thesaurus import Thesaurus
from cmlmi_spark.words.vocabulary import Vocabulary
from cmlmi_spark.workspace.catalogue import FILE, Catalogue, readable
from cmlmi_spark.workspace.sql import Database
from cmlmi_spark.workspace.versions import Version, Workspace

KEYWORD_FILES_PER_TASK = 5000


def check_labels(source: str | None, settings: LabelSettings | None = None) -> None:
    """Refuse a wrong label file before Spark starts."""
    if source is None or not _is_file(source):
        return
    place = Folder.at(source)
    if not place.exists():
        raise InputError(
            f"There is no label file {source}: check its name, or give 'embedded', 'folders' or "
            f"'{SPARK_TABLE}NAME'."
        )
    is_pipe = place.is_local and Path(place.location).is_fifo()  # It can be read only once.
    if settings is not None and not is_pipe:
        with quietly():
            read_labels(source, settings)


def collect_labels(
    runner: Runner, workspace: Workspace, version: Version, source: str, settings: LabelSettings
) -> pa.Table:
    """The LABELS rows of the version's readable images, each with its `content`."""
    if version.images is None:
        raise InputError(f"{workspace.folder} has no images yet: run 'cmlmi extract' first.")
    catalogue = Catalogue.open(workspace.folder, version.catalogue)
    with Database() as db:
        files = catalogue.relation(db, FILE)
        labels = labels_for(db, runner, Folder(version.images), files, source, settings)
        labels = with_contents(db, labels, files)
    if labels.num_rows == 0:
        raise InputError("Every labelled image was skipped: 'cmlmi status' gives the reasons.")
    if version.thesaurus:
        _report_renamed(labels, Thesaurus.of(workspace, version, settings.keep_case))
    return in_known_words(workspace, version, labels)


def in_known_words(workspace: Workspace, version: Version, labels: pa.Table) -> pa.Table:
    if not version.model:
        return labels
    try:
        vocabulary = Vocabulary.of_model(workspace.model_folder(version))
    except DamagedFileError:  # A training has to be able to replace it.
        return labels
    thesaurus = Thesaurus.of(workspace, version, vocabulary.keep_case)
    return as_known(labels, vocabulary.under(thesaurus))


def _report_renamed(labels: pa.Table, thesaurus: Thesaurus) -> None:
    tags = sorted(pc.list_flatten(labels["tags"]).unique().to_pylist())
    words = {tag: thesaurus.word(tag) for tag in tags}
    if renamed := [f"{tag} -> {it}" for tag, it in words.items() if word_key(it) != word_key(tag)]:
        log.info("The thesaurus renames %d of the tags: %s", len(renamed), first_few(renamed, 20))


def source_name(source: str) -> str:
    """As the verdict log records it."""
    return Folder.at(source).location if _is_file(source) else source


def labels_for(
    db: Database, runner: Runner, root: Folder, files: str, source: str, settings: LabelSettings
) -> pa.Table:
    """`source` is a file, `table:NAME`, `embedded` or `folders`. Rows get the files' names."""
    if source not in OF_THE_IMAGES:
        labels = match_files(db, read_source(runner, source, settings), files, root)[0]
        check_one_value(labels, fields_of(settings))  # Two names may be one image.
        return labels
    images = db.table(f"SELECT DISTINCT image FROM {files} ORDER BY image")["image"]
    if source == "folders":
        return labels_from_folders(images, settings)
    return labels_from_embedded(images, _embedded_keywords(runner, root, images), settings)


def read_source(runner: Runner, source: str, settings: LabelSettings) -> pa.Table:
    """A label file or a Spark table, as LABELS."""
    return read_labels(source, settings, spark_rows(runner, source))


def spark_rows(runner: Runner, source: str) -> pa.Table | None:
    """None for a source that is a file."""
    if not source.startswith(SPARK_TABLE):
        return None
    return runner.table(source.removeprefix(SPARK_TABLE), list).read_all()


def with_contents(db: Database, labels: pa.Table, files: str) -> pa.Table:
    """Rows of skipped images are dropped."""
    labels = labels.append_column("content", files_named(db, files, labels["image"])["content"])
    return readable(labels)


def labelled_images(labels: pa.Table) -> pa.ChunkedArray:
    n_words = pc.add(*(pc.list_value_length(labels[name]) for name in ("tags", "rejected")))
    return labels["image"].filter(pc.greater(n_words, 0))


def _is_file(source: str) -> bool:
    return source not in OF_THE_IMAGES and not source.startswith(SPARK_TABLE)


def _embedded_keywords(runner: Runner, root: Folder, images: pa.ChunkedArray) -> list[Keywords]:
    runner.expect(Work.FILES, len(images))
    n_tasks = max(2 * runner.n_cores, len(images) // KEYWORD_FILES_PER_TASK)
    shares = [images.take(rows) for rows in np.array_split(np.arange(len(images)), n_tasks)]
    results = runner.map("Reading keywords", partial(_read_keywords, root), shares)
    return [keywords for share in results for keywords in share]


def _read_keywords(root: Folder, images: pa.ChunkedArray) -> list[Keywords]:
    return [with_retries(find_keywords, root, image) for image in images.to_pylist()]
