from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel

from cmlmi_spark.models.basis import Batch
from cmlmi_spark.models.members.ridge import Ridge
from cmlmi_spark.runners.runner import Runner
from cmlmi_spark.storage import Folder
from tests.models.planted import features_of, truth_of


@pytest.mark.parametrize("size", ["whole", "limited"])
def test_each_fit_is_scikit_learns_kernel_ridge_on_the_rows_that_speak_outside_its_fold(
    learned_once, pictures, unseen, tmp_path, size
):
    trained = learned_once("fused", size).trained
    job = replace(trained.job, work=Folder.at(str(tmp_path)))
    trained.job.basis.arrays.copy_to(job.basis.arrays.folder)
    fields = np.arange(len(job.words)) % 2
    silent = (np.arange(len(pictures)) % 3 == 0)[:, None] & [False, True]
    job.arrays("examples").update(
        replace(trained.job.examples, fields=fields, silent=silent).arrays()
    )
    member, settings = Ridge(job.features, job.settings), job.settings.ridge
    member.train(job, Runner(), trained.pieces)
    by_content = {picture.content: picture for picture in pictures}
    ordered = [by_content[content] for content in job.examples.contents.astype(str)]
    batches = [Batch(features_of(it), job.basis) for it in (ordered, unseen[:50])]
    known, new = (
        np.hstack([it.points(view)[:, 0] for view in member.views]) / len(member.views) ** 0.5
        for it in batches
    )
    landmarks = known[: settings.landmarks].astype(float)

    def kernel(left, right):
        """Through the landmarks, which is exact when they hold every example."""
        columns = [rbf_kernel(it, landmarks, job.basis.gamma) for it in (left, landmarks, right)]
        curved = columns[0] @ np.linalg.solve(columns[1], columns[2].T)
        return curved + settings.linear_weight * left @ right.T + 1

    for fit, field in product(job.fits, (0, 1)):
        rows, words = (job.examples.folds != fit) & ~silent[:, field], fields == field
        oracle = KernelRidge(settings.penalty, kernel="precomputed")
        oracle.fit(kernel(known[rows], known[rows]), truth_of(ordered, job.words)[rows] * 1.0)
        ours = member.score(job.weights(fit), batches[1]).signals["ridge"]
        assert_allclose(
            ours[:, words], oracle.predict(kernel(new, known[rows]))[:, words], atol=5e-3
        )


@pytest.mark.parametrize("size", ["whole", "limited"])
def test_nearest_is_the_closest_landmark_with_the_word_outside_the_fold(
    learned_once, pictures, size
):
    job = learned_once("fused", size).trained.job
    member = Ridge(job.features, job.settings)
    by_content = {picture.content: picture for picture in pictures}
    ordered = [by_content[content] for content in job.examples.contents.astype(str)]
    batch = Batch(features_of(ordered), job.basis)
    points = np.hstack([batch.points(it)[:, 0] for it in member.views]) / len(member.views) ** 0.5
    likeness = rbf_kernel(points, gamma=job.basis.gamma / 2)
    is_landmark = np.arange(len(points)) < job.settings.kernel.landmarks

    for fit in job.fits:
        is_example = truth_of(ordered, job.words).T & is_landmark & (job.examples.folds != fit)
        expected = [likeness[:, rows].max(axis=1, initial=0) for rows in is_example]
        ours = member.score(job.weights(fit), batch).signals["nearest"]
        assert_allclose(ours.T, expected, atol=1e-4)
