"""Format 1 kept all extractors in one *combined* store, which was named for their identities."""

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow.compute as pc

from cmlmi_spark.errors import DamagedFileError
from cmlmi_spark.features.registry import feature_store
from cmlmi_spark.progress import log
from cmlmi_spark.settings.sections import FeatureSettings
from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace.extractor_store import Identity, key_of
from cmlmi_spark.workspace.feature_locations import Directory
from cmlmi_spark.workspace.feature_store import FeatureStore, View
from cmlmi_spark.workspace.tables import read_table, tables_in
from cmlmi_spark.workspace.versions import Workspace

COMBINED_STORE = re.compile(r"[0-9a-f]{16}")
SHARDS_AT_ONCE = 4


def convert_features(workspace: Workspace) -> None:
    """Fill the stores of all settings in the history. Then gc finds the combined ones unused."""
    folder = workspace.folder.child("features")
    keys = [it.base_name for it in folder.entries() if COMBINED_STORE.fullmatch(it.base_name)]
    stores = list({it.key: it for it in _stores(workspace)}.values()) if keys else []
    made = {key_of(it): it for it in map(_identity, stores)}
    for key in keys:
        identity = made.get(key, {})
        combined = folder.child(key)
        with suppress(DamagedFileError):  # Format 2 noted it, for when those commits are gone.
            identity = identity or combined.read_json("_identity.json")
        for store in stores:
            if held := tuple(it for it in store.stores if it.identity.items() <= identity.items()):
                with suppress(DamagedFileError):  # Nor does gc remove features while one is.
                    _fill(replace(store, stores=held), combined)


def _identity(store: FeatureStore) -> Identity:
    return {name: it for own in store.stores for name, it in own.identity.items()}


def _stores(workspace: Workspace) -> Iterator[FeatureStore]:
    folder = workspace.folder
    stored = [it.extraction for it in workspace.readable_versions()]
    for model in folder.entries("models"):
        with suppress(DamagedFileError):
            stored.append(folder.read_json(f"models/{model.base_name}/model.json"))
    for it in filter(None, stored):
        yield feature_store(folder, FeatureSettings.model_validate(it["features"]))


def _fill(store: FeatureStore, combined: Folder) -> None:
    files = [it.removeprefix("_shards/") for it in tables_in(combined, "_shards")]
    stock = store.stock()
    if not all(stock.held):
        log.info("Copying the stored features to today's format, once")
    with ThreadPoolExecutor(SHARDS_AT_ONCE) as pool:
        list(pool.map(partial(_copy, store, stock.directory, combined), files))


def _copy(store: FeatureStore, stored: Directory, combined: Folder, file: str) -> None:
    with suppress(DamagedFileError):  # Its images are then extracted again.
        contents = read_table(combined, f"_shards/{file}")["content"].unique()
        stores = zip(store.stores, stored.places(contents).is_held, strict=True)
        if views := [view for it, is_held in stores if not is_held.all() for view in it.views]:
            names = contents.to_pylist()
            store.write(names, {it: _values(combined, file, it, names) for it in views})


def _values(combined: Folder, file: str, view: View, contents: Sequence[str]) -> np.ndarray:
    table = read_table(combined, f"level={view.level}/{file}", ["content", view.extractor])
    row_of = {content: row for row, content in enumerate(table["content"].unique().to_pylist())}
    values = pc.list_flatten(table[view.extractor]).to_numpy()
    values = values.reshape(len(row_of), len(table) // len(row_of), -1)
    return values[[row_of[it] for it in contents]]
