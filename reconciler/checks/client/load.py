"""The load generator: timed requests to one server, in turn, in a burst or in a closed loop."""

import asyncio
import threading
import time
from collections.abc import Coroutine, Iterable, Iterator
from contextlib import suppress
from typing import Any, Protocol, Self, TypeVar

from reconciler.checks.client.messages import Request, RequestError, Response
from reconciler.faults import Retry

T = TypeVar("T")

LAG_PROBE_SECONDS = 0.02
_CANCEL_POLL_SECONDS = 0.05
_CONNECT_SECONDS = 30


class Recorder(Protocol):
    """Collects the outcomes of a closed loop, and says when the loop may end."""

    @property
    def is_done(self) -> bool: ...

    def begin(self) -> int:
        """Numbers a request that is about to be sent at the full load."""

    def end(self, number: int | None, request: Request, outcome: Response | RequestError, cycle: float) -> None:
        """Takes an outcome, which has no number during the ramp. `cycle` includes the client's own time."""

    def lagged(self, seconds: float) -> None:
        """Takes how late the client woke from a sleep of LAG_PROBE_SECONDS, for want of CPU."""


class LoadGenerator:
    """A blocking client of one server. Setting `cancel` drops what is in flight and raises Retry("Cancelled").

    It runs an event loop of its own, since only that can drop a request at any instant.
    """

    def __init__(
        self, url: str, *, concurrency: int, timeout: float, cancel: threading.Event, api_key: str | None = None
    ) -> None:
        # aiohttp is slow to import, and most commands that import a gate never run one.
        from reconciler.checks.client.session import Session

        self._session = Session(url, timeout=timeout, api_key=api_key)
        self.url = self._session.url
        self._concurrency = concurrency
        self._connect_timeout = min(_CONNECT_SECONDS, 0.9 * timeout)
        self._cancel = cancel
        self._has_connected = False
        self._runner = asyncio.Runner()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._runner.run(self._session.aclose())
        finally:
            self._runner.close()

    def send(self, request: Request) -> Response | RequestError:
        return self._run(self._send(request, self._connect_timeout))

    def send_all(self, requests: Iterable[Request]) -> list[Response | RequestError]:
        """Sends the requests, `concurrency` at a time, and returns their outcomes in the same order."""
        return self._run(self._burst(requests))

    def closed_loop(self, requests: Iterator[Request], recorder: Recorder, *, users: int, ramp_seconds: float) -> None:
        """Has each of `users` send again as soon as it has its reply. They join evenly over `ramp_seconds`."""
        self._run(self._closed_loop(requests, recorder, users, ramp_seconds))

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        async def until_cancelled() -> T:
            task = asyncio.create_task(work)
            try:
                while not self._cancel.is_set():
                    if task.done():
                        return task.result()
                    await asyncio.wait([task], timeout=_CANCEL_POLL_SECONDS)
                raise Retry("Cancelled", "The check was cancelled before it reached a verdict.")
            finally:
                if task.cancel():
                    await asyncio.wait([task])

        return self._runner.run(until_cancelled())

    async def _send(self, request: Request, connect_timeout: float | None) -> Response | RequestError:
        outcome = await self._session.send(request, connect_timeout=connect_timeout)
        if not (isinstance(outcome, RequestError) and outcome.kind == "unreachable"):
            self._has_connected = True
        elif self._has_connected:
            return RequestError("error", f"the server no longer takes connections ({outcome.evidence})")
        return outcome

    async def _burst(self, requests: Iterable[Request]) -> list[Response | RequestError]:
        slots = asyncio.Semaphore(self._concurrency)

        async def when_free(request: Request) -> Response | RequestError:
            async with slots:
                return await self._send(request, self._connect_timeout)

        return await asyncio.gather(*map(when_free, requests))

    async def _closed_loop(self, requests: Iterator[Request], recorder: Recorder, users: int, ramp: float) -> None:
        joined, done = 0, asyncio.Event()

        async def user(delay: float) -> None:
            nonlocal joined
            with suppress(TimeoutError):
                await asyncio.wait_for(done.wait(), delay)
            joined += 1
            steady = False
            while not done.is_set():
                number = recorder.begin() if steady else None
                began, request = time.perf_counter(), next(requests)
                # A server too busy to accept a connection is overloaded, so that must count as a timeout.
                outcome = await self._send(request, connect_timeout=None)
                if not done.is_set():
                    recorder.end(number, request, outcome, time.perf_counter() - began)
                if recorder.is_done:
                    done.set()
                steady = joined == users

        async def probe_lag() -> None:
            while not done.is_set():
                due = time.perf_counter() + LAG_PROBE_SECONDS
                await asyncio.sleep(LAG_PROBE_SECONDS)
                recorder.lagged(time.perf_counter() - due)

        # What is in flight at the end is waited for: a server may go on with a dropped request, into the next run.
        await asyncio.gather(probe_lag(), *(user(ramp * n / users) for n in range(users)))
