"""Where training's tasks run. Spark has a runner of its own; this one needs no JVM."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol, TypeVar

from cmlmi_spark.progress import run_here

T = TypeVar("T")
R = TypeVar("R")

GroupRow = tuple[int, int, bytes]
"""A group of words, one of their examples, and its packed features."""

FitGroup = Callable[[int, dict[int, bytes]], None]
"""Takes a group, and its examples' packed features in the examples' order."""


class Machine(NamedTuple):
    memory: int
    cores: int


class Runner(Protocol):
    @property
    def n_cores(self) -> int: ...

    def machine(self) -> Machine:
        """One of those that run the tasks."""

    def map(self, title: str, function: Callable[[T], R], items: Sequence[T]) -> list[R]: ...

    def by_group(
        self,
        title: str,
        rows_of: Callable[[T], Iterable[GroupRow]],
        items: Sequence[T],
        fit: FitGroup,
        groups: Sequence[int],
    ) -> None:
        """Gather the rows of all `items` by group, and fit each of `groups`, heaviest first."""


class LocalRunner:
    n_cores = 1

    def machine(self) -> Machine:
        import psutil

        return Machine(psutil.virtual_memory().total, 1)

    def map(self, title: str, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        return run_here(title, function, items)

    def by_group(
        self,
        title: str,
        rows_of: Callable[[T], Iterable[GroupRow]],
        items: Sequence[T],
        fit: FitGroup,
        groups: Sequence[int],
    ) -> None:
        gathered: dict[int, dict[int, bytes]] = defaultdict(dict)
        for item in items:
            for group, example, packed in rows_of(item):
                gathered[group][example] = packed
        self.map(title, lambda group: fit(group, dict(sorted(gathered[group].items()))), groups)
