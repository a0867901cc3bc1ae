"""Hinge-loss SVMs by dual coordinate descent. The bias is a constant in the kernel.

An example whose cost is 0 takes no part, which is how a fold is held out.
Compiled functions keep to plain loops, as array operations take each executor seconds to compile.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit

# On the margin. An MI-SVM solves many times, each from the last, and can stop sooner.
TOLERANCE = 0.03
LINEAR_TOLERANCE = 0.1
MOST_SWEEPS = 2000
# Through the bias, each step would upset every other example. So this share of its effect is held
# back, and released over the next sweeps: the method of multipliers. Most steps are then saved.
BIAS_LAG = np.float32(0.9)


def compiled(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Numba keeps the machine code in the install or the home, if it may write to either."""

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return njit(cache=True, **options)(function)
        except RuntimeError:
            return njit(**options)(function)

    return decorate


def class_costs(labels: np.ndarray, cost: float, balance: float) -> np.ndarray:
    """Raise the rarer class's cost by the ratio of the classes, to the power of `balance`.

    labels: (n_examples,) of 1, -1, and 0 for those that take no part.
    """
    n_positive, n_negative = max((labels > 0).sum(), 1), max((labels < 0).sum(), 1)
    counts = np.where(labels > 0, n_positive, n_negative)
    costs = cost * (max(n_positive, n_negative) / counts) ** balance
    return np.where(labels == 0, 0, costs).astype(np.float32)


@compiled(fastmath=True, inline="always")
def _violation(alpha: float, gradient: float, cost: float) -> float:
    if gradient < 0:
        return -gradient if alpha < cost else 0.0
    return gradient if alpha > 0 else 0.0


@compiled(fastmath=True, inline="always")
def _add_scaled(total: np.ndarray, row: np.ndarray, scale: float) -> None:
    factor = np.float32(scale)
    for column in range(len(row)):
        total[column] += factor * row[column]


@compiled(fastmath=True, inline="always")
def _dot(left: np.ndarray, right: np.ndarray) -> np.float32:
    total = np.float32(0)
    for column in range(len(left)):
        total += left[column] * right[column]
    return total


def _read_only(array: np.ndarray) -> np.ndarray:
    """Numba would compile once for arrays that are mapped from a file, and again for others."""
    view = array.view()
    view.flags.writeable = False
    return view


def solve_kernel_svm(
    shared: np.ndarray,
    own_rows: np.ndarray,
    own_columns: np.ndarray,
    labels: np.ndarray,
    costs: np.ndarray,
    start: np.ndarray,
    start_scores: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Each example's signed coefficient, and its score.

    The kernel comes in blocks, so that all words can read one `shared` block in place:
    [[shared, own_columns], [own_rows]]. Only rows of support vectors are ever read.
    `start` and `start_scores` are an earlier solution, or zeros.
    """
    alphas, scores = np.abs(start), start_scores.copy()
    _descend_kernel(
        *map(_read_only, (shared, own_rows, own_columns)), labels, costs, alphas, scores
    )
    return alphas * labels, scores


@compiled(fastmath=True)
def _descend_kernel(
    shared: np.ndarray,
    own_rows: np.ndarray,
    own_columns: np.ndarray,
    labels: np.ndarray,
    costs: np.ndarray,
    alphas: np.ndarray,
    scores: np.ndarray,
) -> None:
    n_shared = len(shared)
    # Worst violations first: that keeps most negatives from ever entering.
    bar, held_back = np.float32(0.5), np.float32(0)
    for _ in range(MOST_SWEEPS):
        worst = 0.0
        for i in range(len(labels)):
            gradient = labels[i] * (scores[i] - held_back) - 1
            violation = 1.0 if alphas[i] > costs[i] else _violation(alphas[i], gradient, costs[i])
            worst = max(worst, violation)
            if violation < bar:
                continue
            diagonal = shared[i, i] if i < n_shared else own_rows[i - n_shared, i]
            alpha = min(max(alphas[i] - gradient / (diagonal - BIAS_LAG), np.float32(0)), costs[i])
            change = (alpha - alphas[i]) * labels[i]
            alphas[i] = alpha
            held_back += BIAS_LAG * change
            if i < n_shared:
                _add_scaled(scores, shared[i], change)
                _add_scaled(scores[n_shared:], own_columns[i], change)
            else:
                _add_scaled(scores, own_rows[i - n_shared], change)
        if worst < TOLERANCE and abs(held_back) < TOLERANCE / 4:
            break
        held_back *= BIAS_LAG
        bar = np.float32(max(min(worst, 1.0) / 2, TOLERANCE))


def score_rows(points: np.ndarray, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`weights @ points[rows].T`, without the copy, which would cost more than the products."""
    scores = np.empty((len(weights), len(rows)), np.float32)
    _score_rows(_read_only(points), rows, np.array(weights, np.float32, order="C"), scores)
    return scores


@compiled(fastmath=True)
def _score_rows(
    points: np.ndarray, rows: np.ndarray, weights: np.ndarray, scores: np.ndarray
) -> None:
    for place in range(len(rows)):
        is_repeat = place > 0 and rows[place] == rows[place - 1]
        for fit in range(len(weights)):
            scores[fit, place] = (
                scores[fit, place - 1] if is_repeat else _dot(points[rows[place]], weights[fit])
            )


def solve_linear_svm(
    points: np.ndarray, rows: np.ndarray, labels: np.ndarray, costs: np.ndarray, alphas: np.ndarray
) -> np.ndarray:
    """The weights for `points[rows]`. `alphas` is the start, and is left as the solution."""
    weights = np.zeros(points.shape[1], np.float32)
    # A fixed shuffle: in their own order the classes would pull the bias to and fro.
    everyone = np.argsort(np.arange(len(rows)) * 0.6180339887498949 % 1.0)
    problem = _read_only(points), rows, labels, costs
    _descend_linear(*problem, alphas, weights, everyone, everyone.copy())
    return weights


@compiled(fastmath=True)
def _descend_linear(
    points: np.ndarray,
    rows: np.ndarray,
    labels: np.ndarray,
    costs: np.ndarray,
    alphas: np.ndarray,
    weights: np.ndarray,
    everyone: np.ndarray,
    active: np.ndarray,
) -> None:
    for i in range(len(rows)):
        if alphas[i] > 0:
            _add_scaled(weights, points[rows[i]], alphas[i] * labels[i])
    n_active = len(rows)
    for sweep in range(MOST_SWEEPS):
        worst, n_kept, saw_everyone = 0.0, 0, n_active == len(rows)
        for place in range(n_active):
            i = active[place]
            point = points[rows[i]]
            score, norm = np.float32(0), np.float32(0)
            for column in range(len(point)):
                score += point[column] * weights[column]
                norm += point[column] * point[column]
            gradient = labels[i] * score - 1
            violation = _violation(alphas[i], gradient, costs[i])
            worst = max(worst, violation)
            if violation > LINEAR_TOLERANCE / 4:
                alpha = min(max(alphas[i] - gradient / norm, np.float32(0)), costs[i])
                _add_scaled(weights, point, (alpha - alphas[i]) * labels[i])
                alphas[i] = alpha
            if violation > LINEAR_TOLERANCE / 4 or abs(gradient) < 0.1:
                active[n_kept] = i
                n_kept += 1
        n_active = n_kept
        if worst < LINEAR_TOLERANCE:
            if saw_everyone:
                break
            n_active = len(rows)
            for place in range(n_active):
                active[place] = everyone[place]
        elif n_active > 1:
            _reshuffle(active[:n_active], sweep)


@compiled()
def _reshuffle(order: np.ndarray, state: int) -> None:
    """Coordinate descent converges much faster when its order keeps changing."""
    for place in range(len(order) - 1, 0, -1):
        state = (state * 1103515245 + 12345) % 2147483648
        other = (state >> 8) % (place + 1)
        order[place], order[other] = order[other], order[place]
