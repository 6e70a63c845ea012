"""Reads the counters of every gateway replica, from a thread, and sums them for a pass."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import dataclass, replace
from http.client import HTTPConnection, HTTPException
from typing import Protocol

import msgspec

from reconciler.backends.gateways import COUNTERS_PATH, Counters, Gateway, Sessions, SideCounters, StepCounters
from reconciler.core.types.routes import Counts, StepCounts, Traffic
from reconciler.core.types.sleep import Usage
from reconciler.faults import Fault

POLL_SECONDS = 1.0
# A request for a sleeper waits this long at most before the loop hears of it.
WAKE_POLL_SECONDS = 0.25
TIMEOUT_SECONDS = 3
MAX_BYTES = 2**24
# A replica's start is known only to within a request's time. It is kept while later readings agree this well.
JITTER_SECONDS = 0.5
Discover = Callable[[], Sequence[Gateway]]


class TrafficObserver(Protocol):
    def follow(self, steps: Set[str], discover: Discover, sleepers: Set[str] = frozenset()) -> Traffic | None:
        """The latest reading of the canaries' `steps`, and of the usage of the workloads that may sleep.

        With neither, nothing is read from now on.
        """


class NoTraffic:
    def follow(self, steps: Set[str], discover: Discover, sleepers: Set[str] = frozenset()) -> Traffic | None:
        return None


@dataclass(frozen=True)
class _Answer:
    """A replica's counters, or why it gave none, and when the request for them began and ended."""

    asked: float
    answered: float
    found: Counters | str


@dataclass(frozen=True)
class _Reading:
    """The sums for `steps`. If usage was wanted, `unused` is that of any workload that `traffic` leaves out."""

    steps: Set[str]
    traffic: Traffic
    unused: Usage | None


class ThreadTraffic:
    """Reads while there is a canary or a workload that may sleep. What a replica had counted when it died still counts.

    `changed` is called when requests begin or cease to wait for a workload.
    """

    def __init__(self, changed: Callable[[], None] = lambda: None) -> None:
        self._changed = changed
        self._wanted: tuple[Set[str], Discover, Set[str]] = frozenset(), list, frozenset()
        self._latest: _Reading | None = None
        self._by_instance: dict[tuple[str, str], StepCounters] = {}
        self._replicas, self._usage = _Replicas(), _UsageSums()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._poll, name="traffic", daemon=True)

    def follow(self, steps: Set[str], discover: Discover, sleepers: Set[str] = frozenset()) -> Traffic | None:
        self._wanted, latest = (steps, discover, sleepers), self._latest
        if (steps or sleepers) and self._thread.ident is None:
            self._thread.start()
        if latest is None:
            return None
        if sleepers and latest.unused:
            used = latest.traffic.usage
            return replace(latest.traffic, usage={name: used.get(name, latest.unused) for name in sleepers})
        return replace(latest.traffic, usage={}) if steps & latest.steps else None

    def close(self) -> None:
        self._closed.set()

    def _poll(self) -> None:
        awaited: set[str] = set()
        with closing(self._replicas):
            while not self._closed.is_set():
                steps, discover, sleepers = self._wanted
                self._latest = latest = self._read(steps, discover, sleepers) if steps or sleepers else None
                usage = latest.traffic.usage if latest else {}
                before, awaited = awaited, {name for name, each in usage.items() if each.waiting}
                if awaited != before:
                    self._changed()
                self._closed.wait(WAKE_POLL_SECONDS if sleepers else POLL_SECONDS)

    def _read(self, steps: Set[str], discover: Discover, sleepers: Set[str]) -> _Reading:
        at, gap = time.time(), None
        try:
            gateways = discover()
        except (Fault, OSError) as error:
            gateways, gap = self._replicas.known, f"The gateways cannot be listed: {error}"
        if not any(each.ready for each in gateways):
            gap = gap or "No gateway is running."
        counted = []
        for gateway, answer in self._replicas.ask(gateways).items():
            if isinstance(found := answer.found, Counters):
                at = min(at, answer.asked)
                counted.append((answer.answered, found))
                self._by_instance |= {(step, found.instance): each for step, each in found.steps.items()}
                if sleepers and found.usage is None:
                    gap = f"The gateway {gateway.name} does not count the requests for each workload; upgrade it."
            elif gateway.ready:
                gap = f"The counters of the gateway {gateway.name} cannot be read: {found}."
        self._by_instance = {key: each for key, each in self._by_instance.items() if key[0] in steps}
        counts = summed((key[0], each) for key, each in self._by_instance.items())
        if not sleepers:
            return _Reading(steps, Traffic(at, counts, gap), None)
        usage = self._usage.add(counted, sleepers)
        return _Reading(steps, Traffic(at, counts, gap, usage), Usage(self._usage.latest_start or at))


class _Replicas:
    """Asks the replicas side by side. One that hangs does not delay the news from the others."""

    def __init__(self) -> None:
        self.known: Sequence[Gateway] = ()
        self._pool = ThreadPoolExecutor(32, "counters")
        self._asking: dict[Gateway, Future[_Answer]] = {}
        self._answers: dict[Gateway, _Answer] = {}

    def ask(self, gateways: Sequence[Gateway]) -> Mapping[Gateway, _Answer]:
        """The latest answer of each. Only one that is not ready can be missing."""
        asking = {each: self._asking.get(each) or self._pool.submit(_ask, each) for each in gateways}
        wait(asking.values(), WAKE_POLL_SECONDS)
        wait(future for each, future in asking.items() if each.ready and each not in self._answers)
        answers = {each: future.result() for each, future in asking.items() if future.done()}
        self.known, self._asking = gateways, {each: future for each, future in asking.items() if each not in answers}
        self._answers = {each: answer for each, answer in self._answers.items() if each in asking} | answers
        return self._answers

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)


class _UsageSums:
    """Sums the replicas' usage, on this machine's clock. Of a replica that has gone, only `last` still counts."""

    def __init__(self) -> None:
        self.latest_start: float | None = None
        self._starts: dict[str, float] = {}
        self._sums: dict[str, Usage] = {}

    def add(self, readings: Iterable[tuple[float, Counters]], sleepers: Set[str]) -> Mapping[str, Usage]:
        """Takes each replica's counters with the time at which they came, and returns the workloads that were used."""
        starts = {}
        sums = {name: (each.last, 0, 0) for name, each in self._sums.items() if name in sleepers}
        for at, counters in readings:
            if counters.usage is None:
                continue
            start, known = at - counters.age, self._starts.get(counters.instance, 0)
            start = starts[counters.instance] = known if abs(start - known) < JITTER_SECONDS else start
            for name, each in counters.usage.items():
                last, open, waiting = sums.get(name, (0, 0, 0))
                sums[name] = max(last, start + each.age_at_last), open + each.open, waiting + each.waiting
        if starts:
            self._starts, self.latest_start = starts, max(self.latest_start or 0, *starts.values())
        self._sums = {name: Usage(*each) for name, each in sums.items()}
        return self._sums


def _ask(gateway: Gateway) -> _Answer:
    asked, found = time.time(), _counters_of(gateway)
    return _Answer(asked, time.time(), found)


def _counters_of(gateway: Gateway) -> Counters | str:
    if gateway.port is None:
        return "it has no port named counters; upgrade its manifest"
    try:
        with closing(HTTPConnection(gateway.host, gateway.port, timeout=TIMEOUT_SECONDS)) as connection:
            connection.request("GET", COUNTERS_PATH)
            return msgspec.json.decode(connection.getresponse().read(MAX_BYTES), type=Counters)
    except (OSError, HTTPException, msgspec.DecodeError) as error:
        return str(error) or type(error).__name__


def summed(counters: Iterable[tuple[str, StepCounters]]) -> dict[str, StepCounts]:
    """Each step's counts over all replicas."""
    by_step = defaultdict(list)
    for step, each in counters:
        by_step[step].append(each)
    return {
        step: StepCounts(parts[0].percent, _sum([each.canary for each in parts]), _sum([each.stable for each in parts]))
        for step, parts in by_step.items()
    }


def _sum(sides: Sequence[SideCounters]) -> Counts:
    def distinct(sessions: list[Sessions]) -> int:
        return len(set[int]().union(*(each.hashes for each in sessions))) + sum(each.others for each in sessions)

    return Counts(
        sum(side.requests for side in sides),
        sum(side.errors for side in sides),
        sum(side.slow for side in sides),
        distinct([side.error_sessions for side in sides]),
        distinct([side.slow_sessions for side in sides]),
    )
