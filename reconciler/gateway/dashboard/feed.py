"""Serves the results of blocking reads as JSON: computed off the event loop, on demand, and once for all callers."""

import asyncio
import gzip
import hashlib
import time
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import msgspec
from fastapi import Request, Response

from reconciler.gateway.dashboard.documents import HEADERS

KEPT = 256
FAILURE_SECONDS = 1


@dataclass(frozen=True)
class _Body:
    plain: bytes
    zipped: bytes
    tag: str


class Feed:
    """Caches each read's JSON for `seconds`.

    Each feed has its own thread, so a source that hangs holds up no other feed.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._thread = ThreadPoolExecutor(1, "dashboard")
        self._reads: dict[Hashable, tuple[float, asyncio.Future[_Body]]] = {}

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    async def answer(self, request: Request, read: Callable[[], object], key: Hashable = None) -> Response:
        """Responds with the result of `read`, cached under `key`, with support for ETags and gzip."""
        body = await asyncio.shield(self._reading(read, key))
        headers = HEADERS | {"Cache-Control": "no-store", "ETag": body.tag}
        if request.headers.get("if-none-match") == body.tag:
            return Response(status_code=304, headers=headers)
        if "gzip" in request.headers.get("accept-encoding", ""):
            return Response(body.zipped, headers=headers | {"Content-Encoding": "gzip"}, media_type="application/json")
        return Response(body.plain, headers=headers, media_type="application/json")

    def _reading(self, read: Callable[[], object], key: Hashable) -> asyncio.Future[_Body]:
        began, future = self._reads.pop(key, (0.0, None))
        if future is None or (future.done() and time.monotonic() - began >= self._ttl(future)):
            began, future = time.monotonic(), asyncio.wrap_future(self._thread.submit(lambda: _encoded(read())))
        self._reads[key] = began, future
        if len(self._reads) > KEPT:
            del self._reads[next(iter(self._reads))]
        return future

    def _ttl(self, done: asyncio.Future[_Body]) -> float:
        return min(self._seconds, FAILURE_SECONDS) if done.exception() else self._seconds


def _encoded(value: object) -> _Body:
    plain = msgspec.json.encode(value)
    return _Body(plain, gzip.compress(plain, 1), f'W/"{hashlib.sha256(plain).hexdigest()[:24]}"')
