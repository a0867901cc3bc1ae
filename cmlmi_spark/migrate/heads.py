"""The signals of a head that workspace format 2 stored, until its word is learned again."""

from collections.abc import Iterator

import numpy as np

from cmlmi_spark.models.basis import Batch
from cmlmi_spark.models.heads.frozen_basis import FrozenBasis
from cmlmi_spark.numerics.kernels import gaussian
from cmlmi_spark.workspace.arrays import Arrays


def ridge_signals(basis: FrozenBasis, weights: Arrays, batch: Batch) -> Iterator[np.ndarray]:
    others = [view for view in basis.whole_views if view not in basis.sketch_views]
    for name, views in (("ridge", basis.sketch_views), ("second ridge", others)):
        if name not in weights:
            continue
        distances = batch.joint_distances(views)
        linear = sum(batch.points(it)[:, 0] @ weights[f"{name}.{it}"] for it in views)
        curved = gaussian(distances, batch.basis.gamma) @ weights[name]
        yield curved + weights[f"{name}.bias"] + linear
        if name == "ridge":
            yield -distances[:, weights["examples"]].min(axis=1)
