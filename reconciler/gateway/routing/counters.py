"""Counts what becomes of the requests on each side of a canary, and serves all counters to the loop."""

import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec

from reconciler.backends.gateways import COUNTERS_PATH, Counters, Sessions, StepCounters
from reconciler.core.types.routes import Canary
from reconciler.gateway.routing.usage import UsageCounters

# For each step and signal. Further sessions are only counted, and two replicas may then count one twice.
MAX_REPORTED_SESSIONS = 2000
MAX_REMEMBERED_SESSIONS = 100_000


@dataclass
class _CanaryCounts:
    """The counts of one canary's steps, and the sessions that have counted against it or its rival already."""

    id: str
    steps: dict[str, StepCounters] = field(default_factory=dict)
    counted: set[tuple[str, int]] = field(default_factory=set)


class CanaryCounters:
    """The counts of each route's latest canary."""

    def __init__(self) -> None:
        self._by_route: dict[str, _CanaryCounts] = {}

    def begin(self, route: str, canary: Canary, *, on_canary: bool, session: int | None) -> "Trial":
        if (counts := self._by_route.get(route)) is None or counts.id != canary.id:
            counts = self._by_route[route] = _CanaryCounts(canary.id)
        if (step := counts.steps.get(canary.step_id)) is None:
            step = counts.steps[canary.step_id] = StepCounters(canary.percent)
        return Trial(step, counts.counted, on_canary, session, canary.max_seconds)

    def by_step(self) -> dict[str, StepCounters]:
        return {id: step for counts in list(self._by_route.values()) for id, step in counts.steps.copy().items()}


@dataclass(slots=True)
class Trial:
    """One request of a route that has a canary."""

    step: StepCounters
    counted: set[tuple[str, int]]
    on_canary: bool
    session: int | None
    max_seconds: float | None

    def end(self, *, failed: bool, abandoned: bool, seconds: float) -> None:
        """A request that its client has `abandoned` says nothing, unless it was too slow by then."""
        side, other = (self.step.canary, self.step.stable) if self.on_canary else (self.step.stable, self.step.canary)
        is_slow = self.max_seconds is not None and seconds > self.max_seconds
        side.requests += is_slow or not abandoned
        if failed:
            side.errors += 1
            self._note("error", side.error_sessions, other.error_sessions)
        if is_slow:
            side.slow += 1
            self._note("slow", side.slow_sessions, other.slow_sessions)

    def _note(self, signal: str, own: Sessions, other: Sessions) -> None:
        """A session counts once in a canary, since one client's retries are not independent of each other."""
        if self.session is None:
            own.others += 1
        elif (signal, self.session) not in self.counted:
            if len(self.counted) < MAX_REMEMBERED_SESSIONS:
                self.counted.add((signal, self.session))
            if len(own.hashes) + len(other.hashes) < MAX_REPORTED_SESSIONS:
                own.hashes.add(self.session)
            else:
                own.others += 1


@contextmanager
def serving_counters(canaries: CanaryCounters, usage: UsageCounters, listener: socket.socket) -> Iterator[None]:
    """Serves the counters on a port of their own, which needs no key and which no Ingress leads to."""
    instance = secrets.token_hex(8)

    def encoded() -> bytes:
        return msgspec.json.encode(Counters(instance, canaries.by_step(), usage.age, usage.by_workload))

    class Handler(BaseHTTPRequestHandler):
        timeout = 5

        def do_GET(self) -> None:
            self.send_response(200 if self.path == COUNTERS_PATH else 404)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(encoded() if self.path == COUNTERS_PATH else b"{}")

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("", 0), Handler, bind_and_activate=False) as server:
        server.socket.close()
        server.socket = listener
        threading.Thread(target=server.serve_forever, args=(0.05,), name="counters", daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
