"""Progress in bytes, with rate and time left."""

import threading
import time
from collections.abc import Callable


class Meter:
    """Reports a transfer's progress at most every `interval` seconds, and when the last byte has moved."""

    def __init__(
        self,
        verb: str,
        total: int,
        show: Callable[[str], None],
        interval: float,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._verb, self._total, self._show, self._interval, self._clock = verb, total, show, interval, clock
        self._moved = self._kept = 0
        self._began = self._shown = clock()
        self._lock = threading.Lock()

    def keep(self, count: int) -> None:
        """Counts bytes that an earlier job moved as done, without counting them towards the rate."""
        with self._lock:
            self._kept += count
            if not self._moved:
                self._began = self._clock()

    def move(self, count: int) -> None:
        """Counts bytes that were just transferred, and reports progress if it is due."""
        with self._lock:
            self._moved += count
            now, done = self._clock(), self._moved + self._kept
            if not count or (done < self._total and now - self._shown < self._interval):
                return
            self._shown = now
            rate = self._moved / max(now - self._began, 1e-3)
            left = f", {_duration((self._total - done) / rate)} left" if done < self._total else ""
            self._show(f"{self._verb} {amount(done)} of {amount(self._total)}, {amount(rate)}/s{left}")


def amount(count: float) -> str:
    """Formats a number of bytes as kB, MB or GB."""
    if count >= 1e9:
        return f"{count / 1e9:,.2f} GB"
    return f"{count / 1e6:.0f} MB" if count >= 1e6 else f"{count / 1e3:.0f} kB"


def _duration(seconds: float) -> str:
    minutes, rest = divmod(max(round(seconds), 1), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"
