"""Holds the requests for a sleeping workload. The loop reads their count, and wakes it."""

import asyncio
import time
from dataclasses import dataclass, field

from reconciler.backends.addresses import Target
from reconciler.core.types.sleep import Sleep
from reconciler.gateway.clock import RequestClock
from reconciler.gateway.errors import Asleep
from reconciler.gateway.metrics import Metrics
from reconciler.gateway.routing.table import RouteTable
from reconciler.gateway.routing.upstream import Upstream

TICK_SECONDS = 0.05
PROBE_SECONDS = 0.2
# A server that answers while its note says `asleep` is about to be stopped, unless the loop has died in between.
STOPPING_SECONDS = 5
RETRY_AFTER_SECONDS = 5
NO_ROOM_RETRY_AFTER_SECONDS = 30


@dataclass
class _Queue:
    """The requests that wait for one workload, each with its submission, and the task that releases them."""

    waiters: dict[asyncio.Future[None], str] = field(default_factory=dict)
    watcher: asyncio.Task[None] | None = None


class Holder:
    """Holds up to `max_waiting` requests at once, each for up to `wake_seconds` in all."""

    def __init__(
        self, table: RouteTable, upstream: Upstream, metrics: Metrics, wake_seconds: float, max_waiting: int
    ) -> None:
        self._table, self._upstream, self._metrics = table, upstream, metrics
        self._wake_seconds, self._max_waiting = wake_seconds, max_waiting
        self._queues: dict[str, _Queue] = {}
        self._answered_under: dict[str, Sleep] = {}
        self._is_closed = False

    def sleep_of(self, workload: str) -> Sleep | None:
        """The note by which a workload's requests are held. One that its server has answered under holds none."""
        sleep = self._table.sleeps.get(workload)
        return None if sleep is None or self._answered_under.get(workload) == sleep else sleep

    def distrust(self, workload: str) -> None:
        """Notes that a server has failed, so that its note counts again."""
        self._answered_under.pop(workload, None)

    def close(self) -> None:
        """Refuses those that wait, since a cold start outlasts a gateway's time to stop. Their retry finds another."""
        self._is_closed = True

    async def hold(self, target: Target, clock: RequestClock) -> None:
        """Returns once the workload is awake, or is no longer the submission's. Raises `Asleep`."""
        self._refuse_if_futile(target)
        if (waiting := sum(len(each.waiters) for each in self._queues.values())) >= self._max_waiting:
            raise too_many_waiting(target.id, f"the gateway holds {waiting:,} requests already")
        try:
            with (
                self._upstream.usage.counting(target.workload, waiting=1),
                self._metrics.waiting.labels(target.id).track_inprogress(),
                self._metrics.hold_seconds.labels(target.id).time(),
                clock.held(),
            ):
                async with asyncio.timeout(self._wake_seconds - clock.held_seconds):
                    await self._released(target)
        except TimeoutError:
            if sleep := self.sleep_of(target.workload):
                self._refuse_if_futile(target)
                raise self._too_slow(target.id, sleep) from None

    async def _released(self, target: Target) -> None:
        queue, released = self._queues.setdefault(target.workload, _Queue()), asyncio.Future[None]()
        queue.waiters[released] = target.id
        queue.watcher = queue.watcher or asyncio.create_task(self._watch(target.workload, queue))
        try:
            await released
        finally:
            del queue.waiters[released]
            if not queue.waiters:
                del self._queues[target.workload]
                queue.watcher.cancel()

    async def _watch(self, workload: str, queue: _Queue) -> None:
        probing = asyncio.create_task(self._probe(workload, queue))
        try:
            while True:
                sleep = self.sleep_of(workload)
                is_over = sleep is None or sleep.state == "no room" or self._is_closed
                for released, id in queue.waiters.items():
                    if not released.done() and (is_over or self._on(workload, id) is None):
                        released.set_result(None)
                await asyncio.sleep(TICK_SECONDS)
        finally:
            probing.cancel()

    async def _probe(self, workload: str, queue: _Queue) -> None:
        """Asks the server itself, since the loop may take a whole pass to see that it is ready."""
        began = time.monotonic()
        while True:
            sleep, target = self.sleep_of(workload), self._on(workload, next(iter(queue.waiters.values()), ""))
            may_answer = sleep and (sleep.state == "waking" or time.monotonic() > began + STOPPING_SECONDS)
            if sleep and may_answer and target and await self._upstream.is_ready(target):
                sleeps = self._table.sleeps
                kept = {name: each for name, each in self._answered_under.items() if sleeps.get(name) == each}
                self._answered_under = kept | {workload: sleep}
            await asyncio.sleep(PROBE_SECONDS)

    def _on(self, workload: str, id: str) -> Target | None:
        target = self._table.targets.get(id)
        return target if target and target.workload == workload else None

    def _refuse_if_futile(self, target: Target) -> None:
        if (sleep := self.sleep_of(target.workload)) and sleep.state == "no room":
            message = f'"{target.id}" is asleep, and there is no room to wake it. {sleep.message}'
            raise Asleep("no_room", message.strip(), NO_ROOM_RETRY_AFTER_SECONDS)
        if self._is_closed:
            message = f'"{target.id}" is not awake yet, and this gateway is stopping. Try again.'
            raise Asleep("model_waking", message, 1)

    def _too_slow(self, id: str, sleep: Sleep) -> Asleep:
        if sleep.state == "asleep":
            cause = "No loop seems to be running, or it cannot read this gateway's counters. `reconciler run` is one."
        else:
            cause = f"{sleep.message or 'Its server is still starting.'} Try again, or see `reconciler status {id}`."
        return Asleep(
            "model_waking", f'"{id}" did not wake within {self._wake_seconds:g} s. {cause}', RETRY_AFTER_SECONDS
        )


def too_many_waiting(id: str, cause: str) -> Asleep:
    return Asleep("too_many_waiting", f'"{id}" is not awake, and {cause}. Try again.', RETRY_AFTER_SECONDS)
