"""CMLMI (Nguyen, Le and Tokuyama): a cascade of classifiers from whole images to small regions."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from cmlmi_spark.errors import InputError
from cmlmi_spark.features.patch_clusters import CLUSTERED, SHAPES
from cmlmi_spark.features.registry import vector_views
from cmlmi_spark.models.basis import Batch, strongest
from cmlmi_spark.models.boxes import RegionScores, smoothing
from cmlmi_spark.models.learning.example_shards import ShardExamples
from cmlmi_spark.models.learning.training_job import Job
from cmlmi_spark.models.members.locator import finest_regions, without_salience
from cmlmi_spark.models.members.member import Evidence, Member
from cmlmi_spark.models.shortlist import EVERY_WORD, Scope, Shortlist
from cmlmi_spark.runners.runner import Runner
from cmlmi_spark.workspace.arrays import Arrays
from cmlmi_spark.workspace.feature_store import View


class Cascade(Member):
    """Scores every word at every level."""

    @cached_property
    def stages(self) -> list[View]:
        """The views that have a classifier, coarsest first."""
        available = vector_views(self.features)
        names = [str(view) for view in available]
        wanted = self.settings.cascade.views or list(map(str, strongest(available)))
        if not wanted or set(wanted) - set(names):
            raise InputError(f"The cascade needs views among those extracted: {', '.join(names)}.")
        return [view for view in available if str(view) in wanted]

    @property
    def views(self) -> list[View]:
        return self.stages + [SHAPES] * (self.stages[-1].level == CLUSTERED)

    def train(self, job: Job, runner: Runner, pieces: Sequence[ShardExamples]) -> None:
        # Numba takes longer to import than tagging an image does.
        from cmlmi_spark.models.members.cascade_training import train_cascades

        train_cascades(job, runner, pieces, self.views)

    def score(self, weights: Arrays, batch: Batch, scope: Scope = EVERY_WORD) -> Evidence:
        total, witness = self._stage_scores(weights, batch, scope, self.stages)
        if witness is not None and self.settings.model == "fused":
            return Evidence({"cascade": total, "witness": witness})
        return Evidence({"cascade": total})

    def _stage_scores(
        self, weights: Arrays, batch: Batch, scope: Scope | Shortlist, views: Sequence[View]
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """These stages' share of the score, and the best region's score at the finest level."""
        alphas, finest = scope.of_words(weights["cascade.alphas"]), finest_regions(self.stages)
        shares, by_region = [], []
        for view in views:
            scores = scope.products(batch.embedding(view), weights[f"cascade.{view}"])
            shares.append(alphas[:, self.stages.index(view)] * scores.max(axis=1))
            by_region += [scores] * (view in finest)
        witness = np.mean(by_region, axis=0).max(axis=1) if by_region else None
        return sum(shares[1:], shares[0]), witness

    def locate(
        self, weights: Arrays, batch: Batch, image: int, words: np.ndarray
    ) -> RegionScores | None:
        if not (finest := finest_regions(self.stages)):
            return None
        if self.settings.cascade.boxes == "locator":
            points = np.hstack([batch.points(view)[image] for view in finest])
            scores = weights["cascade.locator"][words] @ points.T
        else:
            by_view = [
                weights[f"cascade.{it}"][words] @ batch.embedding(it)[image].T for it in finest
            ]
            scores = np.mean(by_view, axis=0)
        if finest[0].level != CLUSTERED:
            return RegionScores(finest[0].level, scores)
        features, shapes = (batch.features[it][image] for it in (finest[0], SHAPES))
        [shared] = smoothing(features[None, :, :-1], shapes)
        return RegionScores(CLUSTERED, scores @ shared.T, shapes[0])


class StagedCascade(Cascade):
    """Scores level 1 first, and the finer levels only for the shortlist."""

    def score(self, weights: Arrays, batch: Batch, scope: Scope = EVERY_WORD) -> Evidence:
        total = self._stage_scores(weights, batch, scope, self.stages[: self._n_whole])[0]
        return Evidence({"level 1": total / self._whole_share(weights, scope)})

    def refine(
        self, weights: Arrays, batch: Batch, shortlist: Shortlist, signals: dict[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        total, witness = self._stage_scores(weights, batch, shortlist, self.stages[self._n_whole :])
        assert witness is not None
        total += signals["level 1"] * self._whole_share(weights, shortlist)
        found = {"cascade": total, "witness": witness}
        if self.settings.cascade.boxes == "locator":
            finest = finest_regions(self.stages)
            points = without_salience(batch.basis, finest, [batch.points(view) for view in finest])
            usual, deviation = shortlist.of_words(weights["cascade.locator-scale"]).T
            best = shortlist.products(points, weights["cascade.locator"]).max(axis=1)
            found["locator"] = (best - usual) / deviation
        return found

    @cached_property
    def _n_whole(self) -> int:
        return sum(view.level == 1 for view in self.stages)

    def _whole_share(self, weights: Arrays, scope: Scope | Shortlist) -> np.ndarray:
        return scope.of_words(weights["cascade.alphas"])[:, : self._n_whole].sum(axis=1)
