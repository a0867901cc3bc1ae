"""The options of `cmlmi annotate`, as Python callers give them."""

from numbers import Integral, Real
from typing import Any, Literal, TypeAlias, get_args

from cmlmi_spark.errors import InputError
from cmlmi_spark.models.tagging import TagChoice

Top: TypeAlias = int | Literal["all"] | None
Rank: TypeAlias = Literal["likely", "distinctive"]


def tag_choice(top: Top, min_probability: float, precision: float | None, rank: Rank) -> TagChoice:
    if top not in (None, "all") and not _is_within(top, Integral, 1, float("inf")):
        raise InputError(f"top must be a whole number from 1 up, or 'all', not {top!r}.")
    if not _is_within(min_probability, Real, 0, 1):
        raise InputError(f"The minimum probability must be from 0 to 1, not {min_probability!r}.")
    if precision is not None and not (_is_within(precision, Real, 0, 1) and precision > 0):
        raise InputError(f"precision must be above 0 and at most 1, not {precision!r}.")
    if rank not in get_args(Rank):
        raise InputError(f"rank must be 'likely' or 'distinctive', not {rank!r}.")
    if top is None:
        most = TagChoice().top if precision is None else None
    else:
        most = None if top == "all" else int(top)
    return TagChoice(most, float(min_probability), precision, rank)


def _is_within(value: Any, kind: type, lowest: float, highest: float) -> bool:
    return (
        not isinstance(value, bool) and issubclass(type(value), kind) and lowest <= value <= highest
    )
