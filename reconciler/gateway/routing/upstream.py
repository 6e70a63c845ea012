"""Requests to the models' servers. Leaving a call early closes its connection, which makes the server stop."""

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
from reconciler.gateway.errors import Refusal, Unreachable

CONNECT_SECONDS = 2
# Below the 5 s after which uvicorn, and so vLLM, closes an idle connection.
IDLE_SECONDS = 4
MAX_EVENT_BYTES = 2**19
T = TypeVar("T")


class Upstream:
    def __init__(self) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_SECONDS),
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"Content-Type": "application/json"},
        )

    async def close(self) -> None:
        await self._session.close()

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
        data, proxy = msgspec.json.encode(body | {"model": target.id}), _proxy(target.url)
        try:
            async with self._session.post(target.url + path, data=data, proxy=proxy, allow_redirects=False) as response:
                # 404: the port has gone to another model.
                if response.status in (404, 502, 503):
                    raise Unreachable(target.id, f"HTTP {response.status}")
                if response.status != 200:
                    said = _complaint(await response.read())
                    if response.status in (400, 422):
                        raise Refusal(400, "invalid_request", f'The server of "{target.id}" refuses: {said}')
                    raise server_failed(target, f"HTTP {response.status}: {said}")
                yield response
        except aiohttp.ClientError as error:
            raise Unreachable(target.id, type(error).__name__) from None


def server_failed(target: Target, cause: str) -> Refusal:
    return Refusal(
        502, "model_failed", f'The server of "{target.id}" failed ({cause}). See `reconciler logs {target.id}`.'
    )


def _decoded(target: Target, data: bytes, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise server_failed(target, f"it answered: {_complaint(data)}") from None


def _complaint(data: bytes) -> str:
    try:
        return str(msgspec.json.decode(data)["error"]["message"])[:500]
    except (msgspec.DecodeError, UnicodeDecodeError, KeyError, TypeError):
        return data[:200].decode(errors="replace")


@lru_cache(maxsize=4096)
def _proxy(url: str) -> str | None:
    """aiohttp can read the variables itself, but then goes to a thread for each request."""
    host = urlsplit(url).hostname or ""
    return None if host == "127.0.0.1" or proxy_bypass(host) else getproxies().get("http")
