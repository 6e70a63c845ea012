"""The middleware that checks every request's API key, and limits its size, time and concurrency."""

import asyncio
import logging
import time
from dataclasses import dataclass, field

from starlette.datastructures import Headers
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from reconciler.gateway.dashboard.documents import sign_in_page
from reconciler.gateway.errors import Refusal, event
from reconciler.gateway.keys import Keys, is_dashboard
from reconciler.gateway.metrics import Metrics

OPEN_PATHS = ("/", "/healthz", "/readyz")
CLIENT_LEFT = 499
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Limits:
    """The gateway's API keys and request limits. With no keys, no request needs one."""

    keys: tuple[str, ...] = field(default=(), repr=False)
    max_body_bytes: int = 2**20
    timeout_seconds: float = 120
    max_requests: int = 1024
    max_per_model: int = 256


class Guard:
    """ASGI middleware that enforces `Limits`, turns errors into responses and records request metrics.

    A route labels those metrics by setting `request.state.submission`.
    """

    def __init__(self, app: ASGIApp, limits: Limits, metrics: Metrics) -> None:
        self._app, self._limits, self._metrics = app, limits, metrics
        self._keys = Keys(limits.keys)
        self._in_flight = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in OPEN_PATHS:
            return await self._app(scope, receive, send)
        began, status, ended = time.perf_counter(), None, False

        async def sending(message: Message) -> None:
            nonlocal status, ended
            status = message.get("status", status)
            ended = message["type"] == "http.response.body" and not message.get("more_body")
            await send(message)

        refusal = None
        try:
            self._keys.admit(HTTPConnection(scope))
            await self._within_limits(scope, receive, sending)
        except Refusal as error:
            refusal = error
        except Exception:
            log.exception("%s failed", scope["path"])
            refusal = Refusal(500, "internal_error", "The gateway failed. Its log has the cause.")
        if refusal and status is None:
            await _answer(refusal, scope)(scope, receive, send)
        elif refusal and not ended:  # a stream has sent its status already
            await send({"type": "http.response.body", "body": event(refusal.body)})
        # An open dashboard polls every few seconds, which during an outage would look like a storm of failed requests.
        if (scope["method"] == "POST" or refusal) and not is_dashboard(scope["path"]):
            id = scope.get("state", {}).get("submission", "")
            self._metrics.requests.labels(id, refusal.status if refusal else status if ended else CLIENT_LEFT).inc()
            self._metrics.seconds.labels(id).observe(time.perf_counter() - began)
        return None

    async def _within_limits(self, scope: Scope, receive: Receive, send: Send) -> None:
        limits = self._limits
        if self._in_flight >= limits.max_requests and scope["path"] != "/metrics":
            raise Refusal(429, "too_many_requests", f"The gateway has {limits.max_requests} requests. Try again.")
        self._in_flight += 1
        body = None
        try:
            async with asyncio.timeout(limits.timeout_seconds):
                if (body := await self._body(receive)) is not None:
                    await self._while_client_stays(scope, body, receive, send)
        except TimeoutError:
            status, what = (408, "The body did not arrive") if body is None else (504, "The reply did not end")
            raise Refusal(status, "timeout", f"{what} within {limits.timeout_seconds:g} s.") from None
        finally:
            self._in_flight -= 1

    async def _body(self, receive: Receive) -> bytes | None:
        body, most = bytearray(), self._limits.max_body_bytes
        while (message := await receive())["type"] == "http.request":
            body += message.get("body", b"")
            if len(body) > most:
                raise Refusal(413, "request_too_large", f"The body is over {most:,} bytes. Send fewer messages.")
            if not message.get("more_body"):
                return bytes(body)
        return None

    async def _while_client_stays(self, scope: Scope, body: bytes, receive: Receive, send: Send) -> None:
        unread: asyncio.Queue[Message] = asyncio.Queue()
        unread.put_nowait({"type": "http.request", "body": body})
        answering = asyncio.ensure_future(self._app(scope, unread.get, send))
        leaving = asyncio.ensure_future(receive())
        try:
            await asyncio.wait([answering, leaving], return_when=asyncio.FIRST_COMPLETED)
        finally:
            leaving.cancel()
            if answering.cancel():
                await asyncio.wait([answering])
        if not answering.cancelled():
            answering.result()


def _answer(refusal: Refusal, scope: Scope) -> ASGIApp:
    if refusal.status == 401 and is_dashboard(scope["path"]) and "text/html" in Headers(scope=scope).get("accept", ""):
        return sign_in_page()
    return refusal.response()
