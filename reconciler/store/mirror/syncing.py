"""Keeps a folder of adapters equal to those that the store has for one base."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from threading import Event

from reconciler.faults import Fault, Outage
from reconciler.store.mirror.folder import AdapterFolder
from reconciler.store.mirror.sources import Source

DOWNLOADS = 4
# A deleted adapter's files stay this long, since vLLM may read them again for a request that is still open.
GRACE_SECONDS = 600
# A damaged adapter is tried again after one poll, and then ever more rarely, up to this.
LONGEST_PAUSE_SECONDS = 60


class Mirror:
    """Copies the artifacts whose base is the key `base`, several at a time, and reports to `log`."""

    def __init__(
        self,
        source: Source,
        base: str,
        folder: AdapterFolder,
        log: Callable[[str], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._source, self._base, self._folder, self._log, self._clock = source, base, folder, log, clock
        self._pool = ThreadPoolExecutor(DOWNLOADS)
        self._copies: dict[str, Future[None]] = {}
        self._others: set[str] = set()
        # By key: when to try again, and the pause before that.
        self._damaged: dict[str, tuple[float, float]] = {}
        self._deleted_at: dict[str, float] = {}

    def run(self, stop: Event) -> None:
        """Polls until `stop` is set.

        Only the first sync of a folder can raise. After it the server takes traffic, which an exit would interrupt.
        """
        try:
            if not self._folder.is_synced:
                self.sync()
                self._folder.mark_synced()
                self._log(f"{self._folder.path} has the store's adapters: {len(self._folder.keys())}")
            said = ""
            while not stop.wait(self._source.poll_seconds):
                if (problem := self._problem_of_poll()) != said:
                    self._log(f"keeps its adapters, and tries again: {problem}" if problem else "is in sync again")
                said = problem
        finally:
            self._pool.shutdown(cancel_futures=True)

    def sync(self) -> None:
        """Polls, and waits until every adapter is copied or found damaged. Raises `Outage` if the store fails."""
        self.poll()
        wait(self._copies.values())
        self._collect()

    def poll(self) -> None:
        """Starts to copy each new adapter, and removes those that have been deleted for long enough."""
        try:
            self._collect()
        finally:  # a store that refuses one adapter may still give the others
            listed, present, now = self._source.keys(), self._folder.keys(), self._clock()
            self._others &= listed
            self._damaged = {key: retry for key, retry in self._damaged.items() if key in listed}
            paused = {key for key, (due, _) in self._damaged.items() if now < due}
            for key in listed - present - self._others - paused - self._copies.keys():
                self._copies[key] = self._pool.submit(self._copy, key)
        # The base is kept while a server runs, so a listing without it is of a wrong or unmounted store.
        deleted = present - listed if self._base in listed else set()
        self._deleted_at = {key: self._deleted_at.get(key, now) for key in deleted}
        for key, since in self._deleted_at.items():
            if now - since >= GRACE_SECONDS:
                self._folder.remove(key)
                self._log(f"removed {key}")

    def _problem_of_poll(self) -> str:
        try:
            self.poll()
        except Exception as error:
            return str(error) if isinstance(error, Fault) else repr(error)
        return ""

    def _copy(self, key: str) -> None:
        if (manifest := self._source.manifest(key)) is None:
            return
        if manifest.base != self._base:
            self._others.add(key)
            return
        self._folder.add(key, self._source.artifact(key))
        self._log(f"copied {key}: {manifest.model.repo} at {manifest.model.commit[:12]}")

    def _collect(self) -> None:
        """Takes note of the copies that have ended. Raises if one met an outage."""
        ended = {key: copy.exception() for key, copy in self._copies.items() if copy.done()}
        outage = None
        for key, error in ended.items():
            del self._copies[key]
            if isinstance(error, Outage):
                outage = error
            elif error:
                _, last = self._damaged.get(key, (0, 0))
                pause = min(2 * last or self._source.poll_seconds, LONGEST_PAUSE_SECONDS)
                self._damaged[key] = self._clock() + pause, pause
                self._log(f"skips {key} for now: {error}")
        if outage:
            raise outage
