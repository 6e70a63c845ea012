"""Sends the monitor's requests, from one thread, and keeps the tally that a pass reads."""

import asyncio
import random
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Protocol

from reconciler.checks.probe import probe
from reconciler.core.types.state import StoredStatus
from reconciler.core.types.world import Probe, World
from reconciler.spec.settings import MonitorSettings
from reconciler.spec.submission import Submission


@dataclass(frozen=True)
class Target:
    """A workload to probe, and one of the submissions on it. A `suspect` is asked at once.

    `ready_at` tells one process of a service from the next. `owner` is the server's own name, if that is not the
    submission's id. A probe never names an adapter, so that one adapter's fault cannot restart the server of all.
    """

    url: str
    submission: Submission
    ready_at: float | None
    suspect: bool
    owner: str | None = None


class Probes(Protocol):
    def follow(self, targets: Mapping[str, Target], settings: MonitorSettings) -> Mapping[str, Probe]:
        """From now on ask these and no others. Gives the tally of each that has been asked."""


class NoProbes:
    def follow(self, targets: Mapping[str, Target], settings: MonitorSettings) -> Mapping[str, Probe]:
        return {}


def targets_of(world: World, entries: Mapping[str, StoredStatus]) -> dict[str, Target]:
    """The workloads that take traffic, by name. A shared one is suspect if any of its submissions has an incident."""
    found: dict[str, Target] = {}
    for id, address in world.addresses.items():
        if (promotion := address.promotion) and (service := world.workloads.get(promotion.plan.name)):
            incident = entries[id].state.incident if id in entries else None
            plan, suspect = promotion.plan, bool(incident and incident.open)
            if service.run.phase == "done" and (suspect or plan.name not in found):
                found[plan.name] = Target(service.url, promotion.submission, service.run.ended, suspect, plan.owner)
    return found


class ThreadProbes:
    """`changed` is called when a tally starts, or goes on, with a failure or the end of one."""

    def __init__(self, changed: Callable[[], None]) -> None:
        self._changed = changed
        self._loop = asyncio.new_event_loop()
        self._asking: dict[str, tuple[object, Future[None], list[Probe]]] = {}
        threading.Thread(target=self._loop.run_forever, name="monitor", daemon=True).start()

    def follow(self, targets: Mapping[str, Target], settings: MonitorSettings) -> Mapping[str, Probe]:
        wanted = {name: (t.url, t.ready_at, settings) for name, t in targets.items() if settings.interval_seconds}
        for name in [name for name, (process, *_) in self._asking.items() if wanted.get(name) != process]:
            self._asking.pop(name)[1].cancel()
        for name in wanted.keys() - self._asking.keys():
            tally: list[Probe] = []
            asking = asyncio.run_coroutine_threadsafe(self._ask(targets[name], settings, tally), self._loop)
            self._asking[name] = wanted[name], asking, tally
        return {name: tally[0] for name, (*_, tally) in self._asking.items() if tally}

    def close(self) -> None:
        async def finish() -> None:
            tasks = asyncio.all_tasks() - {asyncio.current_task()}
            while tasks:
                for task in tasks:
                    task.cancel()
                _, tasks = await asyncio.wait(tasks, timeout=0.1)
            self._loop.stop()

        asyncio.run_coroutine_threadsafe(finish(), self._loop)

    async def _ask(self, target: Target, settings: MonitorSettings, tally: list[Probe]) -> None:
        interval, in_cluster = settings.interval_seconds or 0, not target.url.startswith("http://127.0.0.1:")
        # Spread out, so that a thousand are not asked in the same second.
        await asyncio.sleep(0 if target.suspect else random.uniform(0, interval))
        model, last = target.owner or target.submission.id, None
        while True:
            began = time.time()
            miss = await probe(target.url, model, target.submission.task, settings.timeout_seconds)
            # The cluster says that it is ready, so a connection that fails is about the network and not the model.
            if not (miss and miss.kind == "unreachable" and in_cluster):
                failures = last.failures if last else 0
                new = (
                    Probe(failures + 1, None, miss.evidence) if miss else Probe(0, (last and last.good_since) or began)
                )
                tally[:] = [last := new]
                if miss or failures or target.suspect:
                    self._changed()
            await asyncio.sleep(max(began + interval - time.time(), 0))
