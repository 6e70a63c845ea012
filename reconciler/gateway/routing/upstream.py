"""Requests to the models' servers. Leaving a call early closes its connection, which makes the server stop."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from functools import lru_cache
from typing import Any, TypeVar
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import msgspec

from reconciler.backends.addresses import Target
from reconciler.checks.client.sse import DONE, EventParser
from reconciler.gateway.errors import AdapterMissing, Refusal, Unreachable
from reconciler.gateway.routing.usage import UsageCounters

CONNECT_SECONDS = 2
# Below the 5 s after which uvicorn, and so vLLM, closes an idle connection.
IDLE_SECONDS = 4
# How long a replica may lack an adapter that another has, and the pause between tries.
ADAPTER_SECONDS = 5
ADAPTER_PAUSE_SECONDS = 0.1
MAX_EVENT_BYTES = 2**19
TOO_SLOW = "does not answer in time"
T = TypeVar("T")


class Upstream:
    """Sends requests under the name that the server knows the model by, and counts each as `usage` of its workload."""

    def __init__(self, usage: UsageCounters) -> None:
        self.usage = usage
        self._session = _session(aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_SECONDS))
        self._fresh = _session(aiohttp.TCPConnector(limit=0, force_close=True))
        self._health = HealthClient(CONNECT_SECONDS)

    async def close(self) -> None:
        await self._session.close()
        await self._fresh.close()
        await self._health.aclose()

    async def is_ready(self, target: Target) -> bool:
        return target.url is not None and await self._health.problem(target.url) is None

    async def post(self, target: Target, path: str, body: dict[str, Any], shape: type[T]) -> T:
        async with self._response(target, path, body) as response:
            return _decoded(target, await response.read(), shape)

    async def events(
        self, target: Target, path: str, body: dict[str, Any], shape: type[T]
    ) -> AsyncGenerator[list[T], None]:
        """Yields a stream's events, as many at once as have arrived."""
        async with self._response(target, path, body) as response:
            parser, ended = EventParser(), False
            while not ended:
                chunk = await response.content.readany()
                events, batch = parser.feed(chunk), []
                try:
                    for data in events[: events.index(DONE)] if DONE in events else events:
                        batch.append(_decoded(target, data, shape))
                except Refusal:
                    if batch:  # what came before the server's error is still part of the reply
                        yield batch
                    raise
                if batch:
                    yield batch
                if DONE in events:
                    await response.read()  # so that the connection is kept
                    return
                if len(parser.partial_line) > MAX_EVENT_BYTES:
                    raise server_failed(target, f"it sent an event of more than {MAX_EVENT_BYTES:,} bytes")
                ended = not chunk
        raise Unreachable(target.id, "its stream broke off")

    @asynccontextmanager
    async def _response(self, target: Target, path: str, body: dict[str, Any]) -> AsyncIterator[aiohttp.ClientResponse]:
        if target.url is None:
            raise Unreachable(target.id, "it is not running")
        data = msgspec.json.encode(body | {"model": target.promotion.plan.model})
        try:
            with self.usage.counting(target.workload, open=1):
                async with await self._send(target, target.url, path, data) as response:
                    # 404: the port has gone to another model.
                    if response.status in (404, 502, 503):
                        raise Unreachable(target.id, f"HTTP {response.status}")
                    if response.status != 200:
                        said = _complaint(target, await response.read())
                        if response.status in (400, 422):
                            raise Refusal(400, "invalid_request", f'The server of "{target.id}" refuses: {said}')
                        raise server_failed(target, f"HTTP {response.status}: {said}")
                    yield response
        except aiohttp.ClientError as error:
            raise Unreachable(target.id, type(error).__name__) from None

    async def _send(self, target: Target, url: str, path: str, data: bytes) -> aiohttp.ClientResponse:
        """A replica that has yet to copy an adapter answers 404. A new connection may reach one that has it."""
        session, deadline = self._session, time.monotonic() + ADAPTER_SECONDS
        while True:
            response = await session.post(url + path, data=data, proxy=_proxy(url), allow_redirects=False)
            if response.status != 404 or target.promotion.plan.base_artifact is None:
                return response
            response.close()
            if time.monotonic() > deadline:
                raise AdapterMissing(target.id, "it does not have the adapter")
            await asyncio.sleep(ADAPTER_PAUSE_SECONDS * (session is self._fresh))
            session = self._fresh


class HealthClient:
    """Asks servers for `/health`, each time over a new connection, so that a Service picks among its ready pods."""

    def __init__(self, timeout_seconds: float) -> None:
        self._timeout_seconds = timeout_seconds
        self._session = _session(aiohttp.TCPConnector(limit=0, force_close=True))

    async def aclose(self) -> None:
        await self._session.close()

    async def problem(self, url: str) -> str | None:
        """None if the server is ready, or else what it does, as the rest of a sentence about it."""
        try:
            asking = self._session.get(f"{url}/health", proxy=_proxy(url), allow_redirects=False)
            async with asyncio.timeout(self._timeout_seconds), asking as response:
                return None if response.status == 200 else f"is not ready (HTTP {response.status})"
        except TimeoutError:
            return TOO_SLOW
        except aiohttp.ClientError:
            return "cannot be reached"


def _session(connector: aiohttp.TCPConnector) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=connector,
        timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"Content-Type": "application/json"},
    )


def server_failed(target: Target, cause: str) -> Refusal:
    return Refusal(
        502, "model_failed", f'The server of "{target.id}" failed ({cause}). See `reconciler logs {target.id}`.'
    )


def _decoded(target: Target, data: bytes, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise server_failed(target, f"it answered: {_complaint(target, data)}") from None


def _complaint(target: Target, data: bytes) -> str:
    """What a server has said, with the submission's id in place of the server's own names for the model."""
    try:
        said, most = str(msgspec.json.decode(data)["error"]["message"]), 500
    except (msgspec.DecodeError, UnicodeDecodeError, KeyError, TypeError):
        said, most = data[:1000].decode(errors="replace"), 200
    plan = target.promotion.plan
    return said.replace(plan.model, target.id).replace(plan.owner, target.id)[:most]


@lru_cache(maxsize=4096)
def _proxy(url: str) -> str | None:
    """aiohttp can read the variables itself, but then goes to a thread for each request."""
    host = urlsplit(url).hostname or ""
    return None if host == "127.0.0.1" or proxy_bypass(host) else getproxies().get("http")
