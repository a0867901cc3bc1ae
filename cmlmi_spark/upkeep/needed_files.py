"""The files that a version needs: gc keeps them, and verify checks them."""

from collections.abc import Iterable
from contextlib import suppress
from enum import StrEnum
from typing import NamedTuple

import pyarrow as pa

from cmlmi_spark.errors import DamagedFileError
from cmlmi_spark.features.registry import feature_store
from cmlmi_spark.index.manifest import Manifest
from cmlmi_spark.settings.sections import FeatureSettings
from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace.catalogue import Catalogue
from cmlmi_spark.workspace.feature_locations import Stock
from cmlmi_spark.workspace.feature_store import FeatureStore
from cmlmi_spark.workspace.records import Records
from cmlmi_spark.workspace.sql import Database
from cmlmi_spark.workspace.versions import Version

CONTENTS = pa.schema([("content", pa.string())])


class Role(StrEnum):
    """What a file is to a version, which decides how it is mended."""

    COMMIT = "commit"
    CATALOGUE = "catalogue"
    FEATURES = "features"
    MODEL = "model"
    LABELS = "labels"
    RECORDS = "records"
    CANDIDATE = "candidate"
    VERDICTS = "verdicts"
    THESAURUS = "thesaurus"
    TABLES = "tables"
    SEGMENT = "segment"
    FORMER = "former"
    """A model or labels that only the index still uses, until the next reindex."""


class Store(NamedTuple):
    """The feature stores that some settings fill."""

    shards: FeatureStore
    settings: FeatureSettings

    @classmethod
    def of(cls, folder: Folder, stored_settings: object) -> "Store":
        settings = FeatureSettings.model_validate(stored_settings)
        return cls(feature_store(folder, settings), settings)

    @classmethod
    def of_model(cls, folder: Folder, model: str) -> "Store":
        return cls.of(folder, folder.read_json(f"{model}/model.json")["features"])


def named_by(version: Version) -> dict[str, Role]:
    """Files and folders, apart from features, which no commit names."""
    named: list[tuple[str | None, Role]] = []
    if version.index:
        manifest = Manifest.from_json(version.index)
        named += [(manifest.model, Role.FORMER), (manifest.labels, Role.FORMER)]
        named += [(manifest.catalogue, Role.TABLES), (manifest.tables, Role.TABLES)]
        named += [(layer.name, Role.TABLES) for layer in manifest.layers]
        named += [(segment.folder, Role.SEGMENT) for segment in manifest.segments]
        named += [(name, Role.SEGMENT) for it in manifest.segments for name in it.derived]
    for records in ((version.index or {}).get("records"), version.records):
        named += [(name, Role.RECORDS) for name in Records.files_of(records)]
    # Of two roles, the later stands.
    named += [(version.candidate, Role.CANDIDATE), (version.candidate_labels, Role.CANDIDATE)]
    named += [(version.model, Role.MODEL), (version.labels, Role.LABELS)]
    named += [(version.catalogue, Role.CATALOGUE), (version.thesaurus, Role.THESAURUS)]
    return {name: role for name, role in named if name}


def model_folders(folder: Folder, model: str) -> list[str]:
    """The model's own folder, then its joint model, basis and heads, as far as it can tell."""
    from cmlmi_spark.models.model import model_parts

    with suppress(DamagedFileError):
        return model_parts(folder.child(model))
    return [model]


def layers_of(folder: Folder, catalogue: str) -> list[str]:
    """The catalogue's own file, then those that it names, as far as it can tell."""
    with suppress(DamagedFileError):
        return Catalogue.open(folder, catalogue).stored_files
    return [catalogue]


def named_in(place: str, versions: Iterable[Version]) -> list[str]:
    """What these versions name in one folder, such as `models`."""
    names = {name for version in versions for name in named_by(version)}
    return sorted(name for name in names if name.startswith(f"{place}/"))


def stores_of(
    folder: Folder, versions: Iterable[Version], models: Iterable[str]
) -> dict[str, Store]:
    """Those that the versions train from, and those that the models score."""
    stores = [Store.of(folder, it.extraction["features"]) for it in versions if it.extraction]
    stores += [Store.of_model(folder, model) for model in models]
    return {store.shards.key: store for store in stores}


def contents_of(db: Database, folder: Folder, catalogues: Iterable[str]) -> str:
    """A relation of `content`, with repeats."""
    tables = [Catalogue.open(folder, name) for name in catalogues] or [Catalogue(folder)]
    return f"({' UNION ALL '.join(f'FROM {it.relation(db, CONTENTS.names)}' for it in tables)})"


def without_features(db: Database, stock: Stock, contents: str) -> str:
    """Those of a relation's `content`s that lack some."""
    return db.spool(CONTENTS, (it.incomplete() for it in stock.places(db, contents)))
