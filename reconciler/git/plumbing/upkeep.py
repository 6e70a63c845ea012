"""Keeps a mirror small and fast with `git gc`, which runs in the background and never blocks the loop."""

import subprocess
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from reconciler.git.plumbing.process import start_git

WRITES_BETWEEN_GC = 25
CLOSE_TIMEOUT_SECONDS = 10
_CONFIGURATION = (
    "gc.auto=1000",  # at a thousand submissions, the loose objects of a status commit take about 100 kB
    "gc.autoPackLimit=20",
    "gc.autoDetach=false",
    "gc.cruftPacks=true",
    "gc.pruneExpire=1.day.ago",  # what a force push or a lost race left behind
    # Both would take a lock file, which the mirror's writer would remove as left by a killed process.
    "gc.packRefs=false",
    "gc.writeCommitGraph=false",
    # gc shares the controller's memory and CPU.
    "pack.threads=1",
    "pack.windowMemory=16m",
    "pack.deltaCacheSize=16m",
    "core.deltaBaseCacheLimit=16m",
)


class Upkeep:
    """Starts `git gc --auto` on a mirror once every `WRITES_BETWEEN_GC` writes."""

    def __init__(self, options: Sequence[str]) -> None:
        self._options = (*options, *(word for pair in _CONFIGURATION for word in ("-c", pair)))
        self._writes = 0
        self._process: subprocess.Popen[bytes] | None = None
        self._running = ExitStack()

    def wrote(self) -> bool:
        """Counts a write, starts gc if it is due, and returns whether a gc has ended since the last call.

        gc is also due at the first write, for the sake of processes that make few.
        """
        ended = self._process is not None and self._process.poll() is not None
        if ended:
            self.close()
        if self._process is None and self._writes % WRITES_BETWEEN_GC == 0:
            self._process = self._running.enter_context(start_git(*self._options, "gc", "--auto", "--quiet"))
        self._writes += 1
        return ended

    def close(self) -> None:
        if self._process:
            with suppress(subprocess.TimeoutExpired):
                self._process.communicate(timeout=CLOSE_TIMEOUT_SECONDS)
        self._process = None
        self._running.close()
