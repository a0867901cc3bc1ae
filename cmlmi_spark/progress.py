"""Progress on standard error: bars on a terminal, plain log lines elsewhere."""

import logging
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

log = logging.getLogger("cmlmi")

SECONDS_BETWEEN_LINES = 15

Report = Callable[[int, int], None]
"""Called with the steps done and the steps in all."""


@contextmanager
def progress(title: str) -> Iterator[Report]:
    """Show a stage while it runs, and log its duration when it has succeeded."""
    start = time.monotonic()
    on_terminal = sys.stderr.isatty() and log.isEnabledFor(logging.INFO)
    with _bar(title) if on_terminal else _lines(title) as report:
        yield report
    log.info("%s: done in %.1f s", title, time.monotonic() - start)


def run_here(title: str, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`function` of each item, as one stage in this process."""
    results = []
    with progress(title) as report:
        for item in items:
            results.append(function(item))
            report(len(results), len(items))
    return results


@contextmanager
def _bar(title: str) -> Iterator[Report]:
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bars:
        task = bars.add_task(title, total=None)
        yield lambda done, total: bars.update(task, completed=done, total=total)


@contextmanager
def _lines(title: str) -> Iterator[Report]:
    last_line = time.monotonic()

    def report(done: int, total: int) -> None:
        nonlocal last_line
        if time.monotonic() - last_line >= SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            log.info("%s: %d%%", title, 100 * done // max(total, 1))

    yield report


@contextmanager
def quietly() -> Iterator[None]:
    """For a rehearsal, whose progress and warnings would otherwise show twice."""
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)
