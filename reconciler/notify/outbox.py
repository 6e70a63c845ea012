"""A bounded queue with a thread of its own, so that no receiver can hold the loop up."""

import threading
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Generic, TypeVar

from reconciler.faults import Fault, Outage

CAPACITY = 2000
MAX_RETRY_SECONDS = 60
T = TypeVar("T")


class Throttled(Outage):
    """Raised when a receiver limits our rate. `seconds` is the wait that it asks for."""

    def __init__(self, message: str, seconds: float) -> None:
        super().__init__("ReceiverBusy", message)
        self.seconds = seconds


@dataclass(frozen=True)
class Pace:
    """An outbox's rate limit: at most `batch` items in a call, and a pause after it.

    The pause starts at `seconds`, and doubles up to `max_seconds` while more items keep coming.
    """

    batch: int
    seconds: float
    max_seconds: float


class Outbox(Generic[T]):
    """The queue of notifications for one receiver.

    A newer item replaces a waiting one of the same key. An outage is retried, and refused items are dropped.
    """

    def __init__(self, name: str, send: Callable[[Sequence[T]], None], pace: Pace, warn: Callable[[str], None]) -> None:
        self.name, self.dropped = name, 0
        self._send, self._pace, self._warn = send, pace, warn
        self._items: dict[Hashable, T] = {}
        self._changed, self._closing = threading.Condition(), threading.Event()
        self._fault: str | None = None
        self._thread = threading.Thread(target=self._work, name=name, daemon=True)
        self._thread.start()

    def __len__(self) -> int:
        return len(self._items)

    def put(self, items: Mapping[Any, T]) -> None:
        with self._changed:
            for key, item in items.items():
                self._items.pop(key, None)
                self._items[key] = item
            for key in list(islice(self._items, max(len(self._items) - CAPACITY, 0))):
                del self._items[key]
                self.dropped += 1
            self._changed.notify()

    def hurry(self) -> None:
        """Starts the shutdown: the thread sends without pauses, and ends at the first outage or an empty queue."""
        with self._changed:
            self._closing.set()
            self._changed.notify()

    def join(self, deadline: float) -> None:
        self._thread.join(max(deadline - time.monotonic(), 0))
        with self._changed:
            unsent, self._items = len(self._items), {}
        if unsent:
            self._warn(f"{self.name}: {unsent} notification{' was' if unsent == 1 else 's were'} not sent")

    def _work(self) -> None:
        pause, retry = self._pace.seconds, 1.0
        while batch := self._next():
            last_try = self._closing.is_set()
            try:
                self._send(list(batch.values()))
                self._fault, retry = None, 1.0
            except Outage as outage:
                self._report(f"{outage}. Trying again.")
                if last_try:
                    return
                self._closing.wait(max(retry, outage.seconds if isinstance(outage, Throttled) else 0))
                retry = min(2 * retry, MAX_RETRY_SECONDS)
                continue
            except Exception as error:
                self._report(str(error) if isinstance(error, Fault) else f"{type(error).__name__}: {error}")
                self.dropped += len(batch)
            with self._changed:
                self._items = {key: item for key, item in self._items.items() if batch.get(key) is not item}
            self._closing.wait(pause)
            pause = min(2 * pause, self._pace.max_seconds)
            with self._changed:
                if not self._changed.wait_for(self._is_due, self._pace.max_seconds):
                    pause = self._pace.seconds

    def _is_due(self) -> bool:
        return bool(self._items) or self._closing.is_set()

    def _next(self) -> dict[Hashable, T]:
        with self._changed:
            self._changed.wait_for(self._is_due)
            return dict(islice(self._items.items(), self._pace.batch))

    def _report(self, fault: str) -> None:
        if fault != self._fault:
            self._fault = fault
            self._warn(f"{self.name}: {fault}")
