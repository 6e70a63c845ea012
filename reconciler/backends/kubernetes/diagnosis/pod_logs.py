"""Reads the ends of pods' logs, with as few requests as possible."""

import time
from contextlib import suppress

from reconciler.backends.kubernetes.client.api import Api
from reconciler.backends.kubernetes.diagnosis.pods import Container, containers_of
from reconciler.backends.kubernetes.labels import dig, name_of
from reconciler.backends.kubernetes.rendering.adapters import MIRROR
from reconciler.backends.logs import last_lines
from reconciler.core.types.plans import Document
from reconciler.faults import Fault

PROGRESS_SECONDS = 10
# The most progress lines read in one pass, so that it does not wait on a thousand workloads that start at once.
PROGRESS_READS = 8
# More lines than a record shows, since vLLM gives the cause well before its last line.
DIAGNOSIS_LINES = 200


class PodLogs:
    """Reads pods' logs, and caches them from one pass to the next."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._known: dict[tuple[str, str, object], str] = {}
        self._used: dict[tuple[str, str, object], str] = {}
        self._progress_reads = 0

    def forget_unused(self) -> None:
        """Drops the logs not used since the last call, and resets the allowance of progress reads."""
        self._known, self._used, self._progress_reads = self._used, {}, 0

    def of_last_run(self, container: Container) -> str:
        """The end of the log of a container's last finished run, or else its termination message."""
        previous = dig(container.status, "state", "terminated") is None
        ending = container.ending or {}
        run = (ending.get("finishedAt"), ending.get("containerID"))
        return self._once(container, run, DIAGNOSIS_LINES, previous) or ending.get("message", "")

    def progress(self, pod: Document) -> str:
        """One line that says what a pod is doing, usually the last line of its log."""
        running = next((each for each in containers_of(pod) if each.runs and each.name != MIRROR), None)
        if running is None:
            return "starting its pod"
        self._progress_reads += 1
        if self._progress_reads > PROGRESS_READS:
            return "its pod runs"
        return "".join(last_lines(self._once(running, time.monotonic() // PROGRESS_SECONDS, 1, False), 1))

    def _once(self, container: Container, version: object, lines: int, previous: bool) -> str:
        key = container.pod["metadata"]["uid"], container.name, version
        if key not in self._known:
            self._known[key] = ""
            with suppress(Fault):  # a node that does not answer must not stop the pass
                self._known[key] = self._api.log(name_of(container.pod), container.name, lines, previous=previous)
        self._used[key] = self._known[key]
        return self._known[key]
