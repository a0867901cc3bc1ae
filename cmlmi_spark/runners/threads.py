"""Keeps NumPy's idle threads from spinning on the cores that a network needs."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)


class _NumPyThreads:
    """The limit is the whole process's, so the first caller sets it and the last lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._limit = ExitStack()
        self._callers = self._before = 0

    def allowed(self) -> int:
        """How many it has outside `held_to_one`. A pool's process and Spark's task have fewer."""
        if self._callers:
            return self._before
        return min((it["num_threads"] for it in _controller().info()), default=0)

    @contextmanager
    def held_to_one(self) -> Iterator[None]:
        with self._lock:
            if not self._callers:
                self._before = self.allowed()
                self._limit.enter_context(_controller().limit(limits=1))
            self._callers += 1
        try:
            yield
        finally:
            with self._lock:
                self._callers -= 1
                if not self._callers:
                    self._limit.close()


numpy_threads = _NumPyThreads()
