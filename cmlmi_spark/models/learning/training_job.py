"""One training run, as its tasks see it."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from cmlmi_spark.models.basis import Basis
from cmlmi_spark.models.learning.examples import Examples
from cmlmi_spark.settings.sections import FeatureSettings, TrainingSettings
from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace.arrays import Arrays, ArraysInMemory
from cmlmi_spark.workspace.feature_store import FeatureStore


@dataclass(frozen=True)
class Job:
    """Small enough to travel with every task: the arrays stay in `work`."""

    work: Folder
    """Named for all that decides the model, so a second try finds what the first finished."""
    store: FeatureStore
    features: FeatureSettings
    settings: TrainingSettings
    words: tuple[str, ...]
    n_learned: int
    """The words that have examples come first; the rest are known by name alone."""
    names: tuple[tuple[str, ...], ...] = ()
    """In a model that reads text, what each word may be called there."""

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @property
    def fits(self) -> range:
        """Every learner is fitted without each fold in turn, and last on everything."""
        return range(self.settings.folds + 1)

    @cached_property
    def examples(self) -> Examples:
        return Examples.load(self.arrays("examples"))

    @cached_property
    def texts(self) -> Any:
        """The examples', as an Arrow array, or None in a model that reads no text."""
        if not self.names:
            return None
        buffers = (pa.py_buffer(self.arrays("examples")[it]) for it in ("text_starts", "texts"))
        return pa.LargeStringArray.from_buffers(len(self.examples), *buffers)

    @cached_property
    def has_text(self) -> np.ndarray:
        return np.diff(self.arrays("examples")["text_starts"]) > 0

    @property
    def n_pool(self) -> int:
        """The pool is the first examples."""
        return min(self.settings.pool, len(self.examples))

    @cached_property
    def pool(self) -> Arrays:
        return self.arrays("pool")

    @cached_property
    def basis(self) -> Basis:
        return Basis(self.arrays("basis"), self.settings.kernel.gamma)

    def weights(self, fit: int) -> Arrays:
        return self.arrays(f"weights-{fit}")

    def arrays(self, name: str) -> Arrays:
        return Arrays(self.work.child(name))

    def is_done(self, stage: str) -> bool:
        return self.work.exists(f"done/{stage}.json")

    def mark_done(self, stage: str) -> None:
        self.work.write_json(f"done/{stage}.json", True)


class JobInMemory(Job):
    """Writes nothing. `work` holds the arrays that were made beforehand, such as the scales."""

    def arrays(self, name: str) -> Arrays:
        return self._held.setdefault(name, ArraysInMemory({}, behind=Arrays(self.work)))

    @cached_property
    def _held(self) -> dict[str, Arrays]:
        return {}
