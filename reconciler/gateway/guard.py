"""The middleware that checks every request's API key, and limits its size, time and concurrency."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from reconciler.gateway.access import Access
from reconciler.gateway.dashboard.documents import sign_in_page, wants_page
from reconciler.gateway.errors import Refusal, event
from reconciler.gateway.keys import Keys, is_dashboard, require_right
from reconciler.gateway.metrics import Metrics

OPEN_PATHS = ("/", "/healthz", "/readyz")
CLIENT_LEFT = 499
AccessLog = Callable[[bytes], None]
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Limits:
    """The gateway's API keys and request limits. With no keys and no file of them, no request needs one."""

    keys: tuple[str, ...] = field(default=(), repr=False)
    max_body_bytes: int = 2**20
    timeout_seconds: float = 120
    max_requests: int = 1024
    max_per_model: int = 256
    keys_file: Path | None = None
    wake_seconds: float = 540
    max_waiting: int = 512


class Guard:
    """ASGI middleware that enforces `Limits`, turns errors into responses, and reports on every request.

    A route finds the request's `Access` in the scope, and fills it in.
    """

    def __init__(
        self, app: ASGIApp, limits: Limits, keys: Keys, metrics: Metrics, access_log: AccessLog | None
    ) -> None:
        self._app, self._limits, self._keys, self._metrics, self._access_log = app, limits, keys, metrics, access_log
        self._in_flight = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in OPEN_PATHS:
            return await self._app(scope, receive, send)
        request, status, ended = HTTPConnection(scope), None, False
        access = scope["access"] = Access.begin(request.headers.get("x-request-id", ""))

        async def sending(message: Message) -> None:
            nonlocal status, ended
            if status is None:
                status, message["headers"] = message["status"], [*message.get("headers", ()), *access.headers()]
            else:
                ended = not message.get("more_body")
            await send(message)

        refusal = None
        try:
            access.key = self._keys.identify(request)
            require_right(access.key, scope["path"])
            await self._within_limits(scope, receive, sending)
        except Refusal as error:
            refusal = error
        except Exception:
            log.exception("%s failed", scope["path"])
            refusal = Refusal(500, "internal_error", "The gateway failed. Its log has the cause.")
        if refusal and status is None:
            await _answer(refusal, scope)(scope, receive, sending)
        elif refusal and not ended:  # a stream has sent its status already
            await send({"type": "http.response.body", "body": event(refusal.body)})
        self._report(scope, access, refusal, refusal.status if refusal else status if status and ended else CLIENT_LEFT)
        return None

    def _report(self, scope: Scope, access: Access, refusal: Refusal | None, status: int) -> None:
        # An open dashboard polls every few seconds, which during an outage would look like a storm of failed requests.
        if is_dashboard(scope["path"]):
            return
        # A request that was refused before it reached its target says nothing about the target.
        if access.trial and (access.revision or status == 429 or status >= 500):
            abandoned = status == CLIENT_LEFT
            seconds = access.clock.running_seconds
            access.trial.end(failed=status >= 400 and not abandoned, abandoned=abandoned, seconds=seconds)
        if access.model:
            self._metrics.route_requests.labels(access.submission, access.model, status).inc()
        if scope["method"] == "POST" or refusal:
            self._metrics.requests.labels(access.submission, status).inc()
            self._metrics.seconds.labels(access.submission).observe(access.seconds)
            if access.first_token_seconds is not None:
                self._metrics.first_token.labels(access.submission).observe(access.first_token_seconds)
        if self._access_log and (refusal or scope["path"] != "/metrics"):
            route = getattr(scope.get("route"), "path", None)
            self._access_log(access.log_line(route, status, refusal.code if refusal else None))

    async def _within_limits(self, scope: Scope, receive: Receive, send: Send) -> None:
        limits = self._limits
        if self._in_flight >= limits.max_requests and scope["path"] != "/metrics":
            raise Refusal(429, "too_many_requests", f"The gateway has {limits.max_requests} requests. Try again.")
        self._in_flight += 1
        body = None
        try:
            async with asyncio.timeout(limits.timeout_seconds) as timeout:
                scope["access"].clock.while_held = partial(self._set_aside, timeout)
                if (body := await self._body(receive)) is not None:
                    await self._while_client_stays(scope, body, receive, send)
        except TimeoutError:
            status, what = (408, "The body did not arrive") if body is None else (504, "The reply did not end")
            raise Refusal(status, "timeout", f"{what} within {limits.timeout_seconds:g} s.") from None
        finally:
            self._in_flight -= 1

    @contextmanager
    def _set_aside(self, timeout: asyncio.Timeout) -> Iterator[None]:
        """A request that is held uses up neither its time nor a place among `max_requests`."""
        now = asyncio.get_running_loop().time
        left = (timeout.when() or 0) - now()
        _reschedule(timeout, None)
        self._in_flight -= 1
        try:
            yield
        finally:
            self._in_flight += 1
            _reschedule(timeout, now() + left)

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
        """Runs the app in this task, so that a request's place is free by the time that its client has the reply."""
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def read() -> Message:
            return unread.pop() if unread else await asyncio.Future()

        async def end_when_client_leaves() -> None:
            await receive()
            presence.reschedule(0)

        try:
            async with asyncio.timeout(None) as presence:
                watching = asyncio.create_task(end_when_client_leaves())
                try:
                    await self._app(scope, read, send)
                finally:
                    watching.cancel()
        except TimeoutError:
            if not presence.expired():
                raise


def _reschedule(timeout: asyncio.Timeout, when: float | None) -> None:
    # The request may be over already, while the tasks that it cancelled are still ending.
    with suppress(RuntimeError):
        timeout.reschedule(when)


def _answer(refusal: Refusal, scope: Scope) -> ASGIApp:
    if refusal.code in ("invalid_api_key", "not_allowed") and wants_page(HTTPConnection(scope)):
        return sign_in_page()
    return refusal.response()
