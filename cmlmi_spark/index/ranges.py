"""Ranges such as 1900..1910, over dates as cataloguers write them and over numbers."""

import math
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.workspace.tables import as_numpy, strings

Days = tuple[int, int]
"""The first and the last, each as YYYYMMDD."""

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_YEAR, _MONTH, _DAY = r"(?:1\d|2[01])\d\d", r"(?:1[0-2]|0?[1-9])", r"(?:3[01]|[12]\d|0?[1-9])"
_NAME = rf"(?:{'|'.join(MONTHS)})"
_REST = r"[a-z]*\.?,?[ -]*"
_TH = r"(?:st|nd|rd|th|\.)?,?[ -]*"
_TO = "[-\u2013\u2014/]"
# The first that fits at a place in a cell is taken. `end` is the last year of 1914-18.
FORMS = (
    rf"(?P<year>{_YEAR})(?P<month>1[0-2]|0[1-9])(?P<day>3[01]|[12]\d|0[1-9])",
    rf"(?P<year>{_YEAR})[-/.:_年]+(?P<month>{_MONTH})(?:[-/.:_月](?P<day>{_DAY}))?",
    rf"(?P<day>{_DAY})\.(?P<month>{_MONTH})\.(?P<year>{_YEAR})",
    rf"(?P<either>{_DAY})[-/](?P<other>{_DAY})[-/](?P<year>{_YEAR})",
    rf"(?P<month>{_MONTH})[-/](?P<year>{_YEAR})",
    rf"(?P<day>{_DAY}){_TH}(?P<month>{_NAME}){_REST}(?P<year>{_YEAR})",
    rf"\b(?P<month>{_NAME}){_REST}(?:(?P<day>{_DAY}){_TH})?(?P<year>{_YEAR})",
    rf"(?P<year>{_YEAR}),? (?P<month>{_NAME})[a-z]*\.?(?: (?P<day>{_DAY}))?",
    rf"(?P<year>{_YEAR}){_TO}(?P<end>\d\d)",
    r"(?P<century>[12]\d)(?:st|nd|rd|th)[ -]c(?:\b|ent)",
    r"(?P<start>1\d|2[01])(?:00'?s|[-?xu]{2})",
    r"(?P<start>(?:1\d|2[01])\d)(?:0'?s|[-?xu](?!\w))",
    rf"(?P<year>{_YEAR})(?![.,]\d\d?\b)",
)
DATES = [re.compile(rf"(?<!\d)(?<!\d[.,]){it}(?!\d)", re.IGNORECASE) for it in FORMS]
# Perhaps with a currency before it, or a unit after it.
NUMBER = re.compile(
    r"(?:[A-Z]{2,3} ?|Rs\.? ?)?[^\w.-]*(?P<whole>-?(?:\d{1,3}(?:,\d{3})+|\d*))"
    r"(?:[.,](?P<part>\d+))?(?<=\d)\D*"
)
# These are compared in Arrow, since a column may hold a million different ones.
PLAIN_NUMBER = r"^-?\d{1,7}(\.\d+)?$"
PLAIN_DAY = r"^\d{4}-\d\d-\d\d($|[T ]\d\d:[\d:.+Z-]*$)"


@dataclass(frozen=True)
class Range:
    """Both ends belong to it. Where they can be years or numbers, each cell decides."""

    days: Days | None
    numbers: tuple[float, float] | None

    @classmethod
    def between(cls, low: str, high: str) -> Self | None:
        """An end may be empty. None if they are neither both dates nor both numbers."""
        first, last = _end(low or "0"), _end(high or "9999")
        least, most = number_in(low) if low else -math.inf, number_in(high) if high else math.inf
        days = (first[0], last[1]) if first and last else None
        numbers = None if least is None or most is None else (least, most)
        ends = days or numbers
        return cls(days, numbers) if ends and (low or high) and ends[0] <= ends[1] else None

    def holds(self, cells: pa.ChunkedArray) -> np.ndarray:
        encoded = cells.combine_chunks().dictionary_encode(null_encoding="encode")
        texts = pc.coalesce(encoded.dictionary, strings([""])[0])
        is_number, is_day = (
            pc.match_substring_regex(texts, it) for it in (PLAIN_NUMBER, PLAIN_DAY)
        )
        found = np.zeros(len(texts), bool)
        if self.numbers:
            values = as_numpy(texts.filter(is_number).cast(pa.float64()))
            found[as_numpy(is_number)] = (self.numbers[0] <= values) & (values <= self.numbers[1])
        else:  # 1905 is then a year.
            is_number = pc.and_not(is_number, is_number)
        if self.days:
            digits = pc.replace_substring(
                pc.utf8_slice_codeunits(texts.filter(is_day), 0, 10), "-", ""
            )
            values = as_numpy(digits.cast(pa.int64()))
            found[as_numpy(is_day)] = (self.days[0] <= values) & (values <= self.days[1])
        is_other = pc.invert(pc.or_(is_number, is_day))
        found[as_numpy(is_other)] = list(map(self._holds, texts.filter(is_other).to_pylist()))
        return found[as_numpy(encoded.indices)]

    def _holds(self, text: str) -> bool:
        """A span of time counts if any of it is inside."""
        if self.days and (days := days_in(text)):
            return days[0] <= self.days[1] and self.days[0] <= days[1]
        if self.numbers and (number := number_in(text)) is not None:
            return self.numbers[0] <= number <= self.numbers[1]
        return False


@lru_cache(maxsize=2**16)
def days_in(text: str) -> Days | None:
    """From the first date in the text to the last."""
    spans: list[Days] = []
    for form in DATES:
        spans += (_days(it.groupdict()) for it in form.finditer(text))
        text = form.sub(" ", text)
    return (min(it[0] for it in spans), max(it[1] for it in spans)) if spans else None


def number_in(text: str) -> float | None:
    found = NUMBER.fullmatch(text.strip())
    return found and float(f"{found['whole'].replace(',', '')}.{found['part'] or 0}")


def _end(text: str) -> Days | None:
    return _years(int(text), int(text)) if text.isdecimal() and len(text) < 5 else days_in(text)


def _days(parts: dict[str, str]) -> Days:
    if start := parts.get("start") or ("century" in parts and str(int(parts["century"]) - 1)):
        return _years(int(start.ljust(4, "0")), int(start.ljust(4, "9")))
    year, month, day = int(parts["year"]), parts.get("month"), parts.get("day")
    if "end" in parts:
        return _years(year, year + (int(parts["end"]) - year) % 100)
    if "either" in parts:  # 3/4/1905 is in March or in April, and so is taken to span both.
        a, b = int(parts["either"]), int(parts["other"])
        if days := [year * 10_000 + m * 100 + d for m, d in ((a, b), (b, a)) if m <= 12]:
            return min(days), max(days)
    if not month:
        return _years(year, year)
    first = year * 10_000 + 100 * (int(month) if month.isdecimal() else _month(month))
    return first + int(day or 1), first + int(day or 31)


def _month(name: str) -> int:
    return MONTHS.index(name.casefold()) + 1


def _years(first: int, last: int) -> Days:
    return first * 10_000, last * 10_000 + 1231
