"""A request's clock, which stands still while the request is held for a workload to wake."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext


class RequestClock:
    """The time that a request has taken, and the part of it for which it was held.

    A request may wait for several workloads at once, as a battle does. `while_held` is entered once for all of them.
    """

    __slots__ = ("_began", "_held", "_held_since", "_holds", "_stack", "while_held")

    def __init__(self) -> None:
        self.while_held: Callable[[], AbstractContextManager[None]] = nullcontext
        self._began = time.perf_counter()
        self._holds, self._held, self._held_since = 0, 0.0, 0.0

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._began

    @property
    def held_seconds(self) -> float:
        return self._held + (time.perf_counter() - self._held_since if self._holds else 0)

    @property
    def running_seconds(self) -> float:
        return self.seconds - self.held_seconds

    @contextmanager
    def held(self) -> Iterator[None]:
        if not self._holds:
            self._held_since, self._stack = time.perf_counter(), ExitStack()
            self._stack.enter_context(self.while_held())
        self._holds += 1
        try:
            yield
        finally:
            self._holds -= 1
            if not self._holds:
                self._held += time.perf_counter() - self._held_since
                self._stack.close()
