"""Fitting a ridge regression for every word and fit, in tasks that each hold a part of the work."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Protocol

import numpy as np
import scipy

from cmlmi_spark.models.basis import Batch, joint_points, with_constant
from cmlmi_spark.models.learning.example_shards import ShardExamples, TaskShare, divide, read_part
from cmlmi_spark.models.learning.examples import TAGGED
from cmlmi_spark.models.learning.training_job import Job
from cmlmi_spark.models.learning.word_groups import join_words
from cmlmi_spark.numerics.kernels import gaussian, mutual_distances, squared_distances, whitening
from cmlmi_spark.numerics.ridge import solve_ridge
from cmlmi_spark.runners.runner import Runner
from cmlmi_spark.workspace.arrays import read_bundle, write_bundle
from cmlmi_spark.workspace.feature_store import View

# Summed statistics grow with the square of this.
MOST_LINEAR_DIMENSIONS = 3072
# Each task factorises the system itself, which then costs about as much as its words do.
WORDS_A_TASK = 2048
# Sums are stored in blocks of so many rows, a few megabytes each.
ROWS_A_BLOCK = 128
EXAMPLES_AT_ONCE = 2048
EVERY_ROW = -1


class Space(Protocol):
    """The coordinates in which a ridge is linear."""

    @property
    def views(self) -> list[View]: ...

    @property
    def size(self) -> int: ...

    def coordinates(self, batch: Batch) -> np.ndarray:
        """(n_images, size)"""

    def weights(self, solution: np.ndarray) -> np.ndarray:
        """As the member stores them. solution: (n_words, size)"""


@dataclass(frozen=True)
class KernelSpace:
    """Where the kernel is a plain product: whitened landmarks, then scaled features."""

    job: Job
    views: list[View]

    @property
    def is_exact(self) -> bool:
        """The kernel itself can be used while the landmarks hold every example."""
        return len(self.job.examples) <= min(self.job.n_pool, self.job.settings.kernel.landmarks)

    @property
    def matrix(self) -> str:
        """The pool's name for that kernel, which the cascade may have, or else its whitening."""
        settings = self.job.settings
        is_alike = self.is_exact and settings.ridge.linear_weight == settings.kernel.linear_weight
        return "+".join(map(str, self.views)) + (".gram" if is_alike else ".ridge")

    def keep_matrix(self) -> None:
        job = self.job
        if self.is_exact:
            points = joint_points([job.basis.landmarks(view) for view in self.views])
            job.pool[self.matrix] = ridge_kernel(job, points)
        else:
            job.pool[self.matrix] = whitening(self._kernel(self._landmarks))

    def __reduce__(self) -> tuple[type, tuple[Job, list[View]]]:
        return KernelSpace, (self.job, self.views)

    @cached_property
    def size(self) -> int:
        return self._n_landmarks + self._n_linear + 1

    def coordinates(self, batch: Batch) -> np.ndarray:
        points = joint_points([batch.points(view)[:, 0] for view in self.views])
        linear = self._linear_scale * points[:, : self._n_linear]
        return with_constant(self._kernel(points) @ self._root, linear)

    def weights(self, solution: np.ndarray) -> np.ndarray:
        n_landmarks, n_dimensions = self._landmarks.shape
        weights = np.zeros((len(solution), n_landmarks + n_dimensions + 1), np.float32)
        weights[:, :n_landmarks] = solution[:, :n_landmarks] @ self._root.T
        on_features = solution[:, n_landmarks:-1] * self._linear_scale / len(self.views) ** 0.5
        weights[:, -1 - n_dimensions : -1][:, : self._n_linear] = on_features
        weights[:, -1] = solution[:, -1]
        return weights

    @property
    def _n_landmarks(self) -> int:
        settings = self.job.settings
        return min(settings.ridge.landmarks, settings.kernel.landmarks, self.job.n_pool)

    @cached_property
    def _n_linear(self) -> int:
        n_dimensions = sum(len(self.job.basis.arrays[f"{view}.scale"]) for view in self.views)
        return n_dimensions if n_dimensions <= MOST_LINEAR_DIMENSIONS else 0

    @property
    def _linear_scale(self) -> float:
        return self.job.settings.ridge.linear_weight**0.5

    @cached_property
    def _landmarks(self) -> np.ndarray:
        return joint_points(
            [self.job.basis.landmarks(it)[: self._n_landmarks] for it in self.views]
        )

    @property
    def _root(self) -> np.ndarray:
        return self.job.pool[self.matrix]

    def _kernel(self, points: np.ndarray) -> np.ndarray:
        return gaussian(squared_distances(points, self._landmarks), self.job.basis.gamma)


class Solve(NamedTuple):
    """One task's."""

    fit: int
    words: slice


@dataclass(frozen=True)
class _System:
    job: Job
    space: Space
    name: str
    field: int = EVERY_ROW
    """The field whose silent rows it leaves out."""

    @property
    def sums(self) -> str:
        return f"sums of {self.name} {self.field}"

    def takes(self, rows: np.ndarray) -> np.ndarray:
        if self.field == EVERY_ROW:
            return np.ones(len(rows), bool)
        return ~self.job.examples.silent[rows, self.field]

    def by_field(self, words: slice) -> Iterator[tuple["_System", np.ndarray]]:
        """The system that each of some words needs, with those words' places among them."""
        examples = self.job.examples
        fields = np.full(words.stop - words.start, EVERY_ROW)
        if len(examples.fields):
            own = examples.fields[words]
            fields = np.where(examples.silent.max(axis=0)[own], own, EVERY_ROW)
        for field in np.unique(fields).tolist():
            yield replace(self, field=field), np.flatnonzero(fields == field)

    @property
    def runs(self) -> list[slice]:
        n_words = self.job.n_learned
        return [
            slice(it, min(it + WORDS_A_TASK, n_words)) for it in range(0, n_words, WORDS_A_TASK)
        ]

    def file(self, solve: Solve) -> str:
        return f"ridge/{self.name}/{solve.fit}-{solve.words.start}.npz"


def train_ridge(
    job: Job, runner: Runner, pieces: Sequence[ShardExamples], name: str, space: Space
) -> None:
    """Writes the weights `name`."""
    if job.is_done(name):
        return
    system = _System(job, space, name)
    if isinstance(space, KernelSpace) and space.matrix not in job.pool:
        runner.map("Building the ridge's kernel", KernelSpace.keep_matrix, [space])
    is_exact = isinstance(space, KernelSpace) and space.is_exact
    if not is_exact:
        for own, _ in system.by_field(slice(0, job.n_learned)):
            _sum(own, runner, [it.keeping(own.takes(it.rows)) for it in pieces])
    _solve(system, runner, is_exact)
    job.mark_done(name)
    job.work.delete("ridge")


def _sum(system: _System, runner: Runner, pieces: Sequence[ShardExamples]) -> None:
    """Each fold's X'X, and under it its Y'X: a row for each coordinate, then one for each word."""
    job = system.job
    if job.is_done(system.sums):
        return
    n_parts, folds = -(-runner.n_cores // job.settings.folds), job.examples.folds
    parts = {
        # A fold with no example still has its sums, of zeros.
        fold: divide([it.keeping(folds[it.rows] == fold) for it in pieces], n_parts)
        or [TaskShare(0, [])]
        for fold in job.fits[:-1]
    }
    shares = [
        (fold, number if len(own) > 1 else None, part)
        for fold, own in parts.items()
        for number, part in enumerate(own)
    ]
    runner.map("Summing for the ridge", partial(_sum_share, system), shares)
    blocks = range(-(-(system.space.size + job.n_learned) // ROWS_A_BLOCK))
    if due := [
        (fold, len(own), blocks[first::n_parts])
        for fold, own in parts.items()
        if len(own) > 1
        for first in blocks[:n_parts]
    ]:
        runner.map("Adding up the sums", partial(_add_parts, system), due)
    job.mark_done(system.sums)


def _sum_share(system: _System, share: tuple[int, int | None, TaskShare]) -> None:
    """A share with no number is its whole fold."""
    job, space, (fold, number, part) = system.job, system.space, share
    sums = np.zeros((space.size + job.n_learned, space.size))
    for rows, features in read_part(job.store, part, space.views, EXAMPLES_AT_ONCE):
        coordinates = space.coordinates(Batch(features, job.basis)).astype(np.float64)
        sums[: space.size] += coordinates.T @ coordinates
        wanted = _tags(job, rows).T.tocsr()
        words = np.flatnonzero(np.diff(wanted.indptr))
        sums[space.size + words] += wanted[words] @ coordinates
    for block, start in enumerate(range(0, len(sums), ROWS_A_BLOCK)):
        file = _sum_file(system, fold, block, number)
        write_bundle(job.work, file, {"sum": sums[start : start + ROWS_A_BLOCK]})


def _tags(job: Job, rows: np.ndarray) -> "scipy.sparse.csr_array":
    return (job.examples.marks[rows][:, : job.n_learned] == TAGGED).astype(np.float64)


def _add_parts(system: _System, share: tuple[int, int, range]) -> None:
    work, (fold, n_parts, blocks) = system.job.work, share
    for block in blocks:
        parts = (read_bundle(work, _sum_file(system, fold, block, it)) for it in range(n_parts))
        total = np.asarray(sum(it["sum"] for it in parts))
        write_bundle(work, _sum_file(system, fold, block), {"sum": total})


def _sum_file(system: _System, fold: int, block: int, part: int | None = None) -> str:
    place = "" if part is None else f"part {part}/"
    return f"ridge/{system.sums}/{place}{fold}-{block}.npz"


def _summed(system: _System, fit: int, start: int, end: int) -> np.ndarray:
    """Some rows of the sums, over the folds that a fit sees."""
    job, first = system.job, start // ROWS_A_BLOCK
    blocks = [
        sum(
            read_bundle(job.work, _sum_file(system, fold, block))["sum"]
            for fold in job.fits[:-1]
            if fold != fit
        )
        for block in range(first, -(-end // ROWS_A_BLOCK))
    ]
    return np.concatenate(blocks)[start - first * ROWS_A_BLOCK :][: end - start]


def _solve(system: _System, runner: Runner, is_exact: bool) -> None:
    job = system.job
    solves = [Solve(fit, words) for fit in reversed(job.fits) for words in system.runs]
    runner.map("Solving the ridge", partial(_solve_run, system, is_exact), solves)
    if len(system.runs) > 1:
        runner.map("Joining the words", partial(_join, system), job.fits)


def _solve_run(system: _System, is_exact: bool, solve: Solve) -> None:
    systems, places = zip(*system.by_field(solve.words), strict=True)
    words = [solve.words.start + it for it in places]
    fit = partial(_from_kernel if is_exact else _from_sums, solve.fit)
    weights = np.concatenate(list(map(fit, systems, words)))[np.argsort(np.concatenate(places))]
    if len(system.runs) > 1:
        write_bundle(system.job.work, system.file(solve), {system.name: weights})
    else:
        system.job.weights(solve.fit)[system.name] = weights


def _join(system: _System, fit: int) -> None:
    runs = (read_bundle(system.job.work, system.file(Solve(fit, it))) for it in system.runs)
    join_words(system.job.weights(fit), runs)


def _from_sums(fit: int, system: _System, words: np.ndarray) -> np.ndarray:
    size = system.space.size
    products = _summed(system, fit, 0, size)
    targets = _summed(system, fit, size + words[0], size + words[-1] + 1)[words - words[0]]
    solution = solve_ridge(products, targets.T, system.job.settings.ridge.penalty).T
    return system.space.weights(solution)


def _from_kernel(fit: int, system: _System, words: np.ndarray) -> np.ndarray:
    job, views, settings = system.job, system.space.views, system.job.settings.ridge
    rows = np.flatnonzero(job.examples.folds != fit)
    rows = rows[system.takes(rows)]
    whole = job.pool[KernelSpace(job, views).matrix]
    gram = np.empty((len(rows), len(rows)), np.float32)
    for row, own in zip(rows, gram, strict=True):
        whole[row].take(rows, out=own, mode="clip")
    targets = _tags(job, rows)[:, words].astype(np.float32).toarray(order="F")
    solution = solve_ridge(gram, targets, settings.penalty).T
    on_landmarks = np.zeros((len(solution), len(job.examples)), np.float32)
    on_landmarks[:, rows] = solution
    scale = np.float32(settings.linear_weight / len(views))
    on_features = [solution @ job.basis.landmarks(view)[rows] * scale for view in views]
    return np.hstack([on_landmarks, *on_features, solution.sum(axis=1, keepdims=True)])


def ridge_kernel(job: Job, points: np.ndarray) -> np.ndarray:
    """Between each two of some joint points: Gaussian, plus linear, plus a constant."""
    products = points @ points.T
    gram = gaussian(mutual_distances(products), job.basis.gamma)
    products *= job.settings.ridge.linear_weight
    gram += products
    gram += 1
    return gram
