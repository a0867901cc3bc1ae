"""Kernel ridge regression on all whole-image views at once: one system for the whole vocabulary."""

from collections.abc import Sequence
from functools import partial
from typing import ClassVar

import numpy as np

from cmlmi_spark.features.registry import whole_views
from cmlmi_spark.models.basis import Batch, strongest
from cmlmi_spark.models.learning.example_shards import ShardExamples
from cmlmi_spark.models.learning.training_job import Job
from cmlmi_spark.models.members.member import Evidence, Member
from cmlmi_spark.models.members.ridge_signals import (
    companion_signal,
    fit_companions,
    list_examples,
    nearest,
    screened_companion_signal,
)
from cmlmi_spark.models.members.ridge_training import KernelSpace, train_ridge
from cmlmi_spark.models.shortlist import EVERY_WORD, Scope, Screened
from cmlmi_spark.runners.runner import Runner
from cmlmi_spark.workspace.arrays import Arrays
from cmlmi_spark.workspace.feature_store import View


class _KernelRidge(Member):
    name: ClassVar[str]

    def train(self, job: Job, runner: Runner, pieces: Sequence[ShardExamples]) -> None:
        train_ridge(job, runner, pieces, self.name, KernelSpace(job, self.views))

    def score(self, weights: Arrays, batch: Batch, scope: Scope = EVERY_WORD) -> Evidence:
        own = weights[self.name]
        embedding = batch.joint_embedding(self.views, own.shape[1])
        return Evidence(with_root(self.name, scope.products(embedding[:, None], own)[:, 0]))


class Ridge(_KernelRidge):
    name = "ridge"

    @property
    def views(self) -> list[View]:
        return strongest(whole_views(self.features))

    def train(self, job: Job, runner: Runner, pieces: Sequence[ShardExamples]) -> None:
        super().train(job, runner, pieces)
        if not job.is_done("company"):
            runner.map("Relating the words", partial(_relate, job, self.views), job.fits)
            job.mark_done("company")

    def score(self, weights: Arrays, batch: Batch, scope: Scope = EVERY_WORD) -> Evidence:
        signals = super().score(weights, batch, scope).signals
        if isinstance(scope, Screened):  # The screen has given the nearest example.
            return Evidence(signals, details={"company": screened_companion_signal(weights, scope)})
        signals["nearest"] = nearest(weights, batch.joint_distances(self.views), batch.basis.gamma)
        return Evidence(signals, details={"company": companion_signal(weights, signals[self.name])})


class SecondRidge(_KernelRidge):
    """On the hand-crafted views beside a network, which is nearly blind to light and film."""

    name = "second_ridge"

    @property
    def views(self) -> list[View]:
        whole = whole_views(self.features)
        return [view for view in whole if view not in strongest(whole)]


def with_root(name: str, scores: np.ndarray) -> dict[str, np.ndarray]:
    """A ridge's score is nearer to a probability than to its logit: small ones differ most."""
    roots = np.maximum(scores, 0)
    return {name: scores, f"root of {name}": np.sqrt(roots, out=roots)}


def _relate(job: Job, views: list[View], fit: int) -> None:
    fit_companions(job, fit)
    list_examples(job, len(job.basis.landmarks(views[0])), fit)
