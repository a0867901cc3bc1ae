"""A word's name as evidence: how well SigLIP matches it to the image, with no example at all."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from cmlmi_spark.features.siglip import embed_words
from cmlmi_spark.models.basis import Batch
from cmlmi_spark.models.learning.job import Job
from cmlmi_spark.models.learning.parts import Piece
from cmlmi_spark.models.learning.runner import Runner
from cmlmi_spark.models.members.member import Evidence, Member
from cmlmi_spark.workspace.arrays import Arrays
from cmlmi_spark.workspace.feature_store import View

VIEW = View("siglip", 1)
WORDS_A_TASK = 64
# Cosines between images and text span about a tenth.
SCALE = 10


class Names(Member):
    @property
    def views(self) -> list[View]:
        return [VIEW]

    def train(self, job: Job, runner: Runner, pieces: Sequence[Piece]) -> None:
        if job.is_done("names"):
            return
        shares = [
            job.words[it : it + WORDS_A_TASK] for it in range(0, len(job.words), WORDS_A_TASK)
        ]
        embed = partial(embed_words, settings=self.features)
        vectors = SCALE * np.concatenate(runner.map("Reading the words", embed, shares))
        for fit in job.fits:
            job.weights(fit)["names"] = vectors
        job.mark_done("names")

    def score(self, weights: Arrays, batch: Batch) -> Evidence:
        """Some names match every image well, so the match above the usual is a signal too."""
        match = batch.features[VIEW][:, 0] @ weights["names"].T
        usual = weights["names"] @ batch.basis.arrays[f"{VIEW}.centre"]
        return Evidence({"name": match, "name above usual": match - usual})
