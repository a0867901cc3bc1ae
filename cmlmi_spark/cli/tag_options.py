"""Options that choose which of an image's words to give."""

import math
from typing import Any

import click

from cmlmi_spark.cli import options


class _Count(click.ParamType):
    name = "K|all"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if value == "all":
            return value
        if not str(value).isdecimal() or int(value) < 1:
            self.fail(f"{value!r} is neither a whole number from 1 up nor 'all'.", param, ctx)
        return int(value)


class _Fraction(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        fraction = super().convert(value, param, ctx)
        if math.isnan(fraction):
            self.fail(f"{value!r} is not a number from 0 to 1.", param, ctx)
        return fraction


tag_choice = options.together(
    click.option(
        "--top",
        type=_Count(),
        metavar="K|all",
        help="At most this many words an image.  [default: 5, or all with --precision]",
    ),
    click.option(
        "--min-probability",
        type=_Fraction(0, 1),
        default=0.0,
        metavar="P",
        help="Only words at least this likely.",
    ),
    click.option(
        "--precision",
        type=_Fraction(0, 1, min_open=True),
        metavar="P",
        help="Only tags that are right about this often; an image may get none.",
    ),
    click.option(
        "--rank",
        type=click.Choice(["likely", "distinctive"]),
        default="likely",
        show_default=True,
        help="'distinctive' favours words that are likelier here than in general.",
    ),
)


def most_tags(top: int | str | None, precision: float | None) -> int | None:
    """None stands for all."""
    if top is None:
        return 5 if precision is None else None
    return None if top == "all" else int(top)
