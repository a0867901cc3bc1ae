"""The one policy of where tasks run: here, in a process for each core, or on Spark.

It goes by the work that a job announces, and never by the size of the collection.
"""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, closing
from enum import IntEnum
from typing import Any

from cmlmi_spark.runners.runner import Runner, Work


class Place(IntEnum):
    HERE = 0
    PROCESSES = 1
    SPARK = 2


MOST = {
    Work.READ: (8, 10_000),  # One batch, which a pool could not share.
    Work.TRAIN: (0, 10_000),
    Work.SCORE: (1000, 20_000),
    Work.SKETCH: (20_000, 100_000),
    Work.NEW_WORDS: (4, 16),
    Work.TAGS: (5_000_000, 20_000_000),
    Work.FILES: (0, math.inf),
}
"""Of each kind of work, the most for this process, and the most before Spark repays its start."""
MOST_ON_MANY_CORES = {Work.READ: 1000, Work.TRAIN: 1000}
"""Where Spark would have more cores than the processes take, it repays its start sooner."""


class OnDemand(Runner):
    """Starts nothing until a task needs it. A job moves only upwards, as its work grows."""

    def __init__(
        self, spark: Callable[[], AbstractContextManager[Runner]], spark_from: Place = Place.SPARK
    ) -> None:
        self._spark, self._spark_from = spark, spark_from
        self._needed = self._started = Place.HERE
        self._runner, self._stack = Runner(), ExitStack()

    @property
    def place(self) -> Place:
        return Place.SPARK if self._needed >= self._spark_from else self._needed

    def expect(self, work: Work, amount: int) -> None:
        self._needed = max(self._needed, Place(sum(amount > most for most in MOST[work])))
        if amount > MOST_ON_MANY_CORES.get(work, math.inf):
            from cmlmi_spark.runners.processes import MOST_PROCESSES, usable_cores

            if usable_cores() > MOST_PROCESSES:
                self._needed = Place.SPARK

    def start_spark(self) -> Runner:
        self._needed = Place.SPARK
        return self._current()

    def close(self) -> None:
        self._stack.close()

    @property
    def n_cores(self) -> int:
        return self._current().n_cores

    def machine(self) -> Any:
        return self._current().machine()

    def map(self, title: str, function: Any, items: Any, weights: Any = ()) -> Any:
        return self._current().map(title, function, items, weights) if len(items) else []

    def reduce(self, *arguments: Any) -> Any:
        return self._current().reduce(*arguments)

    def by_group(self, *arguments: Any) -> None:
        self._current().by_group(*arguments)

    def table(self, *arguments: Any) -> Any:
        return self.start_spark().table(*arguments)

    def _current(self) -> Runner:
        if self._started != self.place:
            from cmlmi_spark.runners.processes import ProcessRunner

            self.close()
            start = self._spark() if self.place == Place.SPARK else closing(ProcessRunner())
            self._runner, self._started = self._stack.enter_context(start), self.place
        return self._runner
