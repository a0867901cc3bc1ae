"""A process for each core, for a job so small that starting Spark would be most of its time."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import cached_property
from itertools import islice
from typing import TypeVar

from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor, process_executor

from cmlmi_spark.progress import progress
from cmlmi_spark.runners.machine import KEEP_FREED_MEMORY, same_imports, usable_cores
from cmlmi_spark.runners.runner import Runner, worker_died

T = TypeVar("T")
R = TypeVar("R")

MOST_PROCESSES = 8
"""Each takes a second to start, and its own copy of a network."""
SECONDS_BETWEEN_LOOKS = 0.2
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class ProcessRunner(Runner):
    """Its processes start with the first task, and last until it is closed."""

    @cached_property
    def n_cores(self) -> int:
        return min(usable_cores(), MOST_PROCESSES)

    def map(
        self,
        title: str,
        function: Callable[[T], R],
        items: Sequence[T],
        weights: Sequence[float] = (),
    ) -> list[R]:
        if len(items) == 0:
            return []
        weights, done = weights or [1] * len(items), 0.0
        results: dict[int, R] = {}
        with progress(title) as report:
            for number, result in self.as_they_finish(title, function, items):
                results[number] = result
                report(done := done + weights[number], sum(weights))
        return [results[number] for number in range(len(items))]

    def as_they_finish(
        self, title: str, function: Callable[[T], R], items: Iterable[T]
    ) -> Iterator[tuple[int, R]]:
        """None is queued, since the pool cannot be stopped cleanly with tasks in its queue."""
        waiting, running = enumerate(items), dict[Future[R], int]()
        try:
            while True:
                for number, item in islice(waiting, self.n_cores - len(running)):
                    running[self._pool.submit(function, item)] = number
                if not running:
                    return
                for task in wait(running, return_when=FIRST_COMPLETED).done:
                    yield running.pop(task), task.result()
        except BaseException as error:
            self.close()  # The other tasks must not write on after the job has failed.
            if isinstance(error, BrokenProcessPool):
                raise worker_died(title) from error
            raise

    def close(self) -> None:
        if pool := self.__dict__.pop("_pool", None):
            pool.shutdown(kill_workers=True)

    @cached_property
    def _pool(self) -> ProcessPoolExecutor:
        return ProcessPoolExecutor(
            self.n_cores,
            initializer=_serve,
            initargs=(os.getpid(),),
            env=ONE_THREAD | KEEP_FREED_MEMORY | same_imports(),
        )


def _serve(driver: int) -> None:
    """The driver alone answers Ctrl-C and writes messages, and its workers never outlive it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # loky would take a loaded network for a leak, and replace the worker. There is no option.
    process_executor._MAX_MEMORY_LEAK_SIZE = sys.maxsize
    output = 2 if os.environ.get("CMLMI_DEBUG") else os.open(os.devnull, os.O_WRONLY)
    for descriptor in (1, 2):
        os.dup2(output, descriptor)

    def end_with_driver() -> None:
        while os.getppid() == driver:
            time.sleep(SECONDS_BETWEEN_LOOKS)
        os._exit(1)

    threading.Thread(target=end_with_driver, daemon=True).start()
