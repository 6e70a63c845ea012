"""Moves large files side by side, each over many connections, in a bounded amount of memory.

A far server limits each connection and not the link, so speed comes from the number of requests in flight.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

from reconciler.streams import Chunk, Chunks

MIB = 2**20
DEFAULT_MEMORY_MIB, LEAST_MEMORY_MIB = 1024, 384
RANGE_BYTES = 8 * MIB
MOST_CONNECTIONS = 64
# The interpreter with its libraries, and the blocks that one file has between its stages.
_BASE_MIB, _LANE_MIB = 208, 64
Item = TypeVar("Item")
Result = TypeVar("Result")


class Window:
    """The bytes that may be in flight in one direction, shared evenly among the files that are moving."""

    def __init__(self, size: int) -> None:
        self._size, self._used, self._files = size, 0, 0
        self._lock = threading.Lock()

    def in_order(self, work: Callable[[Item], Result], items: Iterable[Item], item_bytes: int) -> Iterator[Result]:
        """Yields `work` of each item in order, with as many at work as the window has room for, and at least one.

        An item is drawn only when there is room for it.
        """
        pending: deque[Future[Result]] = deque()
        remaining, pool = iter(items), ThreadPoolExecutor(MOST_CONNECTIONS)
        with self._moving(), _cancelling(pool):
            try:
                for item in remaining:
                    pending.append(pool.submit(work, item))
                    self._take(item_bytes)
                    while pending and (pending[0].done() or not self._has_room(len(pending), item_bytes)):
                        yield self._finish(pending, item_bytes)
                while pending:
                    yield self._finish(pending, item_bytes)
            finally:
                self._take(-item_bytes * len(pending))

    def _finish(self, pending: deque[Future[Result]], item_bytes: int) -> Result:
        self._take(-item_bytes)
        return pending.popleft().result()

    def _has_room(self, in_flight: int, item_bytes: int) -> bool:
        share = min(self._size // self._files, MOST_CONNECTIONS * item_bytes)
        return (in_flight + 1) * item_bytes <= share and self._used + item_bytes <= self._size

    def _take(self, size: int) -> None:
        with self._lock:
            self._used += size

    @contextmanager
    def _moving(self) -> Iterator[None]:
        with self._lock:
            self._files += 1
        try:
            yield
        finally:
            with self._lock:
                self._files -= 1


@dataclass(frozen=True)
class Lanes:
    """How one job spends its memory: on `count` files at a time, and on a window for each direction."""

    count: int
    download: Window
    upload: Window
    stopping: threading.Event = field(default_factory=threading.Event)

    @staticmethod
    def within(memory_mib: int = DEFAULT_MEMORY_MIB) -> "Lanes":
        """There is a lane for each core, since one file's hash takes a core and cannot be split."""
        spare = memory_mib - _BASE_MIB
        count = max(1, min(cores(), spare // 3 // _LANE_MIB))
        # A third of the rest is left for buffers that are being copied, or that the allocator has not yet returned.
        window = min((spare - count * _LANE_MIB) * MIB // 3, MOST_CONNECTIONS * RANGE_BYTES)
        return Lanes(count, Window(window), Window(window))

    def each(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Runs `work` on `count` items at a time. After a failure none is begun, and those under way may finish."""
        failed = threading.Event()

        def attempt(item: Item) -> Result | None:
            try:
                return None if failed.is_set() else work(item)
            except BaseException:
                failed.set()
                raise

        with ThreadPoolExecutor(self.count) as pool:
            futures = [pool.submit(attempt, item) for item in items]
            try:
                for future in futures:
                    future.exception()
            except BaseException:  # a signal, which only this thread sees
                failed.set()
                self.stopping.set()
                raise
        return [future.result() for future in futures]  # type: ignore[misc]

    def stoppable(self, chunks: Chunks) -> Chunks:
        """The same chunks, until the job is told to stop."""
        with closing(chunks):
            for chunk in chunks:
                if self.stopping.is_set():
                    raise InterruptedError
                yield chunk


def in_ranges(read: Callable[[range], Chunk], size: int, window: Window) -> Chunks:
    """A file of `size` bytes as a stream, whose ranges are read in parallel."""
    spans = (range(start, min(start + RANGE_BYTES, size)) for start in range(0, size, RANGE_BYTES))
    yield from window.in_order(read, spans, RANGE_BYTES)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def _cancelling(pool: ThreadPoolExecutor) -> Iterator[None]:
    try:
        yield
    finally:
        pool.shutdown(cancel_futures=True)
