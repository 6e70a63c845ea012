"""Keeps a busy cluster from making one pass follow another with no rest."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

MAX_REST_SECONDS = 2.0


class Debouncer:
    """Passes a wake-up on once the loop has rested for as long as its last pass took. None is lost."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._lock = threading.Lock()
        self._holds = 0
        self._asked = False
        self._rested_at = 0.0

    def wake(self) -> None:
        with self._lock:
            self._asked = held = self._holds > 0
        if not held:
            self._wake()

    def rest(self) -> None:
        """Waits for what is left of it, whatever woke the loop."""
        time.sleep(max(self._rested_at - time.monotonic(), 0))

    @contextmanager
    def passing(self) -> Iterator[None]:
        began = time.monotonic()
        with self._lock:
            self._holds, self._asked = self._holds + 1, False
        try:
            yield
        finally:
            seconds = min(time.monotonic() - began, MAX_REST_SECONDS)
            self._rested_at = time.monotonic() + seconds
            rest = threading.Timer(seconds, self._rested)
            rest.daemon = True
            rest.start()

    def _rested(self) -> None:
        with self._lock:
            self._holds -= 1
            asked = self._asked
        if asked:
            self.wake()
