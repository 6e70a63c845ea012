"""Gets a request to its submission's workload: within the model's limit, past a sleep, and again after a failure."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TypeVar

from reconciler.backends.addresses import Target
from reconciler.gateway.clock import RequestClock
from reconciler.gateway.errors import AdapterMissing, Refusal, Unreachable
from reconciler.gateway.metrics import Metrics
from reconciler.gateway.routing.holding import Holder, too_many_waiting
from reconciler.gateway.routing.table import RouteTable

PAUSE_SECONDS = (0, 0.1, 0.4, 1)
T = TypeVar("T")


class Dispatcher:
    """Runs the work of a request on a target that can take it."""

    def __init__(self, table: RouteTable, holder: Holder, metrics: Metrics, max_per_model: int) -> None:
        self._table, self.holder, self._metrics, self._max_per_model = table, holder, metrics, max_per_model
        self._in_flight: Counter[str] = Counter()

    @contextmanager
    def admitted(self, id: str) -> Iterator[None]:
        """Takes one of a model's request slots, or refuses, so that a slow model cannot starve the others."""
        if self._in_flight[id] >= self._max_per_model:
            if (target := self._table.targets.get(id)) and self.holder.sleep_of(target.workload):
                raise too_many_waiting(id, f"{self._max_per_model:,} requests wait for it already")
            raise Refusal(429, "too_many_requests", f'"{id}" has {self._max_per_model} requests already. Try again.')
        self._in_flight[id] += 1
        try:
            with self._metrics.in_flight.labels(id).track_inprogress():
                yield
        finally:
            self._in_flight[id] -= 1

    async def run(
        self,
        id: str,
        clock: RequestClock,
        work: Callable[[Target], Awaitable[T]],
        pauses: Sequence[float] = PAUSE_SECONDS,
    ) -> T:
        """Runs `work` on the submission's target, and after each of the `pauses` again if the workload is unreachable.

        All of `work` is repeated, since a newly promoted revision may format the prompt differently.
        """
        left = iter(pauses)
        while True:
            target = await self._table.serving(id)
            if self.holder.sleep_of(target.workload):
                # Without a URL, the work goes as far as it can with no server. So a bad request wakes nothing.
                with suppress(Unreachable):
                    return await work(replace(target, url=None))
                await self.holder.hold(target, clock)
                continue
            try:
                return await work(target)
            except Refusal as refusal:
                if (pause := next(left, None)) is None or not await self._may_pass(refusal, target, pause):
                    raise

    async def _may_pass(self, refusal: Refusal, target: Target, pause: float) -> bool:
        """Whether another try is worth making. If it may be, this pauses and reads the target anew."""
        is_unreachable = isinstance(refusal, Unreachable)
        # A server that is being put to sleep may give up on a request before it closes its port.
        if not is_unreachable and not (refusal.status == 502 and target.submission.serving.may_sleep):
            return False
        had_note = target.workload in self._table.sleeps and not self.holder.sleep_of(target.workload)
        if is_unreachable:
            self._metrics.retries.labels(target.id).inc()
            self.holder.distrust(target.workload)
            await asyncio.sleep(pause)
        await asyncio.to_thread(self._table.refresh, target.id)
        if is_unreachable and not isinstance(refusal, AdapterMissing):
            return True
        has_fallen_asleep = not had_note and target.workload in self._table.sleeps
        return has_fallen_asleep or self._table.targets.get(target.id) != target
