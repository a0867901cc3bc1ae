"""CMLMI (Nguyen, Le and Tokuyama): a cascade of classifiers from whole images to small regions."""

from collections.abc import Sequence

import numpy as np

from cmlmi_spark.errors import InputError
from cmlmi_spark.features.regions import first_region
from cmlmi_spark.models.basis import Batch, strongest, vector_views
from cmlmi_spark.models.learning.job import Job
from cmlmi_spark.models.learning.parts import Piece
from cmlmi_spark.models.learning.runner import Runner
from cmlmi_spark.models.members.locator import finest_regions
from cmlmi_spark.models.members.member import Evidence, Member
from cmlmi_spark.workspace.arrays import Arrays
from cmlmi_spark.workspace.feature_store import View


class Cascade(Member):
    @property
    def views(self) -> list[View]:
        available = vector_views(self.features)
        names = [str(view) for view in available]
        wanted = self.settings.cascade.views or list(map(str, strongest(available)))
        if not wanted or set(wanted) - set(names):
            raise InputError(f"The cascade needs views among those extracted: {', '.join(names)}.")
        return [view for view in available if str(view) in wanted]

    def train(self, job: Job, runner: Runner, pieces: Sequence[Piece]) -> None:
        # Numba takes longer to import than tagging an image does.
        from cmlmi_spark.models.members.cascade_training import train_cascades

        train_cascades(job, runner, pieces, self.views)

    def score(self, weights: Arrays, batch: Batch) -> Evidence:
        views, alphas = self.views, weights["cascade.alphas"]
        finest = views[-1].level
        total = np.zeros((len(batch), len(alphas)), np.float32)
        by_region = []
        for view, alpha in zip(views, alphas.T, strict=True):
            embedding = batch.embedding(view)
            scores = embedding.reshape(-1, embedding.shape[2]) @ weights[f"cascade.{view}"].T
            scores = scores.reshape(*embedding.shape[:2], len(alphas))
            total += alpha * scores.max(axis=1)
            if view.level == finest:
                by_region.append(scores)
        if finest == 1:
            return Evidence({"cascade": total})
        regions = np.mean(by_region, axis=0)
        signals = {"cascade": total}
        if self.settings.model == "fused":
            signals["witness"] = regions.max(axis=1)
        if self.settings.cascade.boxes == "locator":
            points = np.concatenate([batch.points(view) for view in finest_regions(views)], axis=2)
            scores = points.reshape(-1, points.shape[2]) @ weights["cascade.locator"].T
            regions = scores.reshape(regions.shape)
        return Evidence(signals, (first_region(finest) + regions.argmax(axis=1)).astype(np.int8))
