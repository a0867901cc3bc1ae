"""Kinds of option value that click lacks."""

import math
from typing import Any

import click


class Count(click.ParamType):
    name = "count"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if value == "all":
            return value
        if not str(value).isdecimal() or int(value) < 1:
            self.fail(f"{value!r} is neither a whole number from 1 up nor 'all'.", param, ctx)
        return int(value)


class Fraction(click.FloatRange):
    """click lets NaN through any range."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        fraction = super().convert(value, param, ctx)
        if math.isnan(fraction):
            self.fail(f"{value!r} is not a number from 0 to 1.", param, ctx)
        return fraction
