"""Readiness probes of the promoted workloads, which run only while someone looks at the dashboard."""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass
from typing import NamedTuple

from reconciler.gateway.routing.upstream import TOO_SLOW, HealthClient

PERIOD_SECONDS = 2.0
# A large fleet gets a longer period, so that the probes cost no more than this.
PROBES_A_SECOND = 100
MAX_IN_FLIGHT = 128
TIMEOUT_SECONDS = 5
TICK_SECONDS = 0.2
WATCH_SECONDS = 10.0
FIRST_ROUND_SECONDS = 1


class Server(NamedTuple):
    """What is probed. A server that has woken is another one, since its failures from before then do not count."""

    workload: str
    url: str
    is_waking: bool


@dataclass(frozen=True)
class Result:
    """The latest probe of a server. `problem` is None if the server was ready."""

    problem: str | None
    at: float


class Readiness:
    """Asks each server for `/health`, by the path that requests take, and once for all that share it.

    The probes have a thread of their own. Their results are dropped when they stop, so that none is ever stale.
    """

    def __init__(self, servers: Callable[[], set[Server]]) -> None:
        self._servers = servers
        self._results: dict[Server, Result] = {}
        self._lock, self._first_round = threading.Lock(), threading.Event()
        self._began, self._until, self._is_running, self._is_closed = 0.0, 0.0, False, False

    def watch(self) -> None:
        """Starts the probes, or keeps them going for a while longer."""
        with self._lock:
            self._until = time.monotonic() + WATCH_SECONDS
            if not self._is_running and not self._is_closed:
                self._began, self._is_running = time.monotonic(), True
                self._first_round.clear()
                threading.Thread(target=self._run, name="readiness", daemon=True).start()

    def close(self) -> None:
        self._is_closed = True

    def await_first_round(self) -> None:
        """Blocks briefly if the probes have only just begun, so that a page opens with their results."""
        self._first_round.wait(self._began + FIRST_ROUND_SECONDS - time.monotonic())

    def of(self, server: Server) -> Result | None:
        """None if the server has not been probed."""
        return self._results.get(server)

    def _run(self) -> None:
        try:
            asyncio.run(self._probe_while_watched())
        finally:
            with self._lock:
                self._results, self._is_running = {}, False

    async def _probe_while_watched(self) -> None:
        probes: dict[Server, asyncio.Task[None]] = {}
        async with aclosing(HealthClient(TIMEOUT_SECONDS)) as client, asyncio.TaskGroup() as group:
            while time.monotonic() < self._until and not self._is_closed:
                servers = self._servers()
                self._results = {server: result for server, result in self._results.items() if server in servers}
                if len(self._results) == len(servers):
                    self._first_round.set()
                probes = {server: probe for server, probe in probes.items() if not probe.done()}
                for server in self._due(servers - probes.keys())[: MAX_IN_FLIGHT - len(probes)]:
                    probes[server] = group.create_task(self._probe(client, server))
                await asyncio.sleep(TICK_SECONDS)
            for probe in probes.values():
                probe.cancel()

    def _due(self, idle: set[Server]) -> list[Server]:
        """All that were never probed, then a tick's worth of those whose results are oldest."""
        results, due = self._results, time.monotonic() - PERIOD_SECONDS
        old = sorted(
            (each for each in idle if each in results and results[each].at <= due), key=lambda e: results[e].at
        )
        return [*(idle - results.keys()), *old[: round(PROBES_A_SECOND * TICK_SECONDS)]]

    async def _probe(self, client: HealthClient, server: Server) -> None:
        """One timeout says little, since a server under load may be slow once, and so may this process."""
        if (problem := await client.problem(server.url)) == TOO_SLOW:
            problem = await client.problem(server.url)
        self._results[server] = Result(problem, time.monotonic())
