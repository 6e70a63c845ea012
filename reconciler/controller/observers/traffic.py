"""Reads the counters of every gateway replica, from a thread, and sums them for a pass."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from typing import Protocol

import msgspec

from reconciler.backends.gateways import COUNTERS_PATH, Counters, Gateway, Sessions, SideCounters, StepCounters
from reconciler.core.types.routes import Counts, StepCounts, Traffic
from reconciler.faults import Fault

POLL_SECONDS = 1.0
TIMEOUT_SECONDS = 3
MAX_BYTES = 2**24
Discover = Callable[[], Sequence[Gateway]]


class TrafficObserver(Protocol):
    def follow(self, steps: Set[str], discover: Discover) -> Traffic | None:
        """The latest reading of the canaries' `steps`. With no steps, nothing is read from now on."""


class NoTraffic:
    def follow(self, steps: Set[str], discover: Discover) -> Traffic | None:
        return None


class ThreadTraffic:
    """Reads while there is a canary. What a replica had counted when it died still counts."""

    def __init__(self) -> None:
        self._wanted: tuple[Set[str], Discover] = frozenset(), list
        self._latest: tuple[Set[str], Traffic] | None = None
        self._by_instance: dict[tuple[str, str], StepCounters] = {}
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._poll, name="traffic", daemon=True)

    def follow(self, steps: Set[str], discover: Discover) -> Traffic | None:
        self._wanted, latest = (steps, discover), self._latest
        if steps and self._thread.ident is None:
            self._thread.start()
        return latest[1] if steps and latest and steps & latest[0] else None

    def close(self) -> None:
        self._closed.set()

    def _poll(self) -> None:
        while not self._closed.is_set():
            steps, discover = self._wanted
            if steps:
                began, gap = time.time(), self._read(discover)
                self._by_instance = {key: each for key, each in self._by_instance.items() if key[0] in steps}
                self._latest = (
                    steps,
                    Traffic(began, summed((key[0], each) for key, each in self._by_instance.items()), gap),
                )
            self._closed.wait(POLL_SECONDS)

    def _read(self, discover: Discover) -> str | None:
        """Says why the counters of some replica that takes traffic are missing."""
        try:
            gateways = discover()
        except (Fault, OSError) as error:
            return f"The gateways cannot be listed: {error}"
        gap = None if any(each.ready for each in gateways) else "No gateway is running."
        with ThreadPoolExecutor(8) as pool:
            for gateway, found in zip(gateways, pool.map(_counters_of, gateways), strict=True):
                if isinstance(found, Counters):
                    self._by_instance |= {(step, found.instance): each for step, each in found.steps.items()}
                elif gateway.ready:
                    gap = f"The counters of the gateway {gateway.name} cannot be read: {found}."
        return gap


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
