"""One extractor's store: what decides its name, and where its files lie."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from cmlmi_spark.workspace.feature_files import Precision

Identity = dict[str, Any]
"""All that decides some values before they are rounded."""


class View(NamedTuple):
    """What one extractor sees at one level."""

    extractor: str
    level: int

    def __str__(self) -> str:
        return f"{self.extractor}@{self.level}"

    @classmethod
    def parse(cls, text: str) -> "View":
        extractor, _, level = text.rpartition("@")
        return cls(extractor, int(level))


def key_of(identity: Identity) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class ExtractorStore:
    extractor: str
    identity: Identity
    views: Mapping[View, Precision]

    @cached_property
    def name(self) -> str:
        rounded = {str(view): it for view, it in self.views.items() if it is not Precision.FULL}
        return f"{self.extractor}-{key_of({**self.identity, 'rounded': rounded})}"

    @property
    def levels(self) -> list[int]:
        return sorted({view.level for view in self.views})

    def file(self, level: int, shard: str) -> str:
        return f"{self.name}/level={level}/{shard}.parquet"

    def files(self, shard: str) -> list[str]:
        return [self.file(level, shard) for level in self.levels]
