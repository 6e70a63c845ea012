"""The logs of a pod's containers, with the API's timestamps."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from reconciler.backends.kubernetes.client.api import Api, NotFound
from reconciler.backends.kubernetes.diagnosis.pods import Container, condition, containers_of
from reconciler.backends.kubernetes.diagnosis.runs import created, is_going
from reconciler.backends.kubernetes.labels import dig, name_of
from reconciler.backends.logs import Line, Position, Source, parse_lines, split_stamp
from reconciler.core.types.plans import Document
from reconciler.core.types.record import timestamp_of
from reconciler.faults import Terminal


@dataclass(frozen=True)
class ContainerLog:
    """The `Log` of a container. For one that waits to restart, the run that ended is read.

    The API's `sinceTime` has whole seconds, so a position is a second and the lines already read of that second.
    """

    source: Source
    api: Api
    container: Container

    def tail(self, lines: int) -> tuple[list[Line], Position]:
        log = self._read(lines, "", previous=self._waits)
        return parse_lines(log), self._end_of(log, Position())

    def after(self, position: Position) -> tuple[list[Line], Position]:
        since = timestamp_of(position.at) if position.at else ""
        log = self._read(None, since, previous=self._waits)
        seen, new = Counter(position.seen.decode().split("\n") if position.seen else ()), []
        # A pod's status lags, so a restart shows first in a log that lacks the lines already read.
        restarted = seen.keys().isdisjoint(log.split("\n")) if seen else self.container.restarts > position.restarts
        if restarted and not self._waits:
            log = self._read(None, since, previous=True) + log
        first = next((place for place, line in enumerate(log.split("\n")) if line in seen), 0)
        for line in log.split("\n")[first:]:  # what lies before was left out by `tail`
            seen[line] -= 1
            new += [line] * (seen[line] < 0)
        return parse_lines("\n".join(new)), self._end_of(log, position)

    @property
    def _waits(self) -> bool:
        return dig(self.container.status, "state", "waiting") is not None

    def _read(self, lines: int | None, since: str, *, previous: bool) -> str:
        # Since the pod was listed, it may have gone (404), or the container may be between two runs (400).
        with suppress(NotFound, Terminal):
            pod, name = name_of(self.container.pod), self.container.name
            log = self.api.log(pod, name, lines, previous=previous, timestamps=True, since=since)
            return log.removesuffix("\n") + "\n" if log else ""
        return ""

    def _end_of(self, log: str, before: Position) -> Position:
        seconds = [(int(at.timestamp()), line) for line in log.split("\n") if (at := split_stamp(line)[0])]
        if not seconds:
            return Position(before.at, before.seen, self.container.restarts)
        last = max(second for second, _ in seconds)
        seen = "\n".join(line for second, line in seconds if second == last)
        return Position(last, seen.encode(), self.container.restarts)


def logs_of_pod(api: Api, pod: Document, workload: str | None) -> Iterator[ContainerLog]:
    """Those of the containers that have started. `workload` is None for a job's pod."""
    ready = condition(pod, "Ready", "True") is not None and not is_going(pod)
    for container in containers_of(pod):
        if container.runs or container.ending:
            title = f"pod {name_of(pod)}, container {container.name}"
            yield ContainerLog(Source(title, workload, created(pod), exists=True, ready=ready), api, container)
