"""A feature store that gives the texts with whatever it fetches, so no learner can forget them."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from cmlmi_spark.features.text import TEXT, with_text
from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace.extractor_store import ExtractorStore
from cmlmi_spark.workspace.feature_store import Features, FeatureStore, View


class StoreWithTexts(FeatureStore):
    def __init__(
        self, folder: Folder, stores: tuple[ExtractorStore, ...], texts: Mapping[str, str]
    ) -> None:
        """`texts` are by content. An image that they lack has none."""
        super().__init__(folder, stores)
        self.texts = texts

    def __reduce__(self) -> tuple[Any, ...]:
        return StoreWithTexts, (self.folder, self.stores, self.texts)

    def fetch(self, contents: Sequence[str], views: Collection[View]) -> Features:
        stored = [it for it in views if it != TEXT]
        features = super().fetch(contents, stored) if stored else {}
        return with_text(features, map(self.texts.get, contents))
