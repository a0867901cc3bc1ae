"""What a record's text says of each word. These signals enter a calibration of their own."""

from collections.abc import Sequence

import numpy as np

from cmlmi_spark.features.registry import whole_views
from cmlmi_spark.features.terms import terms_of, weighed
from cmlmi_spark.features.text import TEXT
from cmlmi_spark.models.basis import Batch, strongest
from cmlmi_spark.models.learning.example_shards import ShardExamples
from cmlmi_spark.models.learning.training_job import Job
from cmlmi_spark.models.members.member import Evidence, Member
from cmlmi_spark.models.members.ridge_signals import companion_signal
from cmlmi_spark.models.members.text_training import (
    SHARE_OF_NAME,
    joint_kernel,
    name_matches,
    train_text,
)
from cmlmi_spark.models.shortlist import EVERY_WORD, Scope
from cmlmi_spark.runners.runner import Runner
from cmlmi_spark.workspace.arrays import Arrays
from cmlmi_spark.workspace.feature_store import View

FIRST, NAME = "text", "name in text"
SHARE_OF_PROFILE = 0.3
PROFILE_FLOOR = 0.01


class Text(Member):
    """A kernel ridge on text and picture together, the word's profile of terms, and its name."""

    is_screened = False

    @property
    def views(self) -> list[View]:
        return strongest(whole_views(self.features))

    def train(self, job: Job, runner: Runner, pieces: Sequence[ShardExamples]) -> None:
        train_text(job, runner, self.views)

    def score(self, weights: Arrays, batch: Batch, scope: Scope = EVERY_WORD) -> Evidence:
        terms = terms_of(batch.features[TEXT])
        basis = batch.basis
        points = weighed(terms, basis.arrays["text.rarity"])
        names = name_matches(basis, terms)
        likeness = (points @ basis.arrays.sparse("text.landmarks")).toarray()
        kernel = joint_kernel(likeness, batch.joint_distances(self.views), basis.gamma)
        ridge = kernel @ weights["text.ridge"].T
        ridge += SHARE_OF_NAME * names[:, : ridge.shape[1]]
        profile = (points @ weights.sparse("text.profiles")).toarray()
        root = np.sqrt(profile)
        return Evidence(
            {
                # The first signal must speak for a word that has no example among the landmarks.
                FIRST: ridge + SHARE_OF_PROFILE * root,
                "root of ridge with text": np.sqrt(np.maximum(ridge, 0)),
                "profile": np.log(profile + PROFILE_FLOOR),
                NAME: names,
            },
            details={
                f"{NAME}, cubed": names * np.square(names),
                "root of profile": root,
                "company in text": companion_signal(weights, ridge),
            },
        )
