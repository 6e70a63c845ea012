"""The load generator: timed requests to one server, alone or many at once, that can be cancelled in flight."""

import asyncio
import ipaddress
import ssl
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, Self

import httpx

from reconciler.faults import CannotRun, Retry

_CANCEL_POLL_SECONDS = 0.05
_CONNECT_SECONDS = 30
_EXCERPT_CHARACTERS = 400


@dataclass(frozen=True)
class Request:
    """A POST of `body` as JSON, or a GET if there is none."""

    path: str
    body: dict[str, Any] | None = None
    max_reply_bytes: int = 8 << 20


@dataclass(frozen=True)
class Response:
    seconds: float
    content: bytes


@dataclass(frozen=True)
class RequestError:
    """A request that brought no usable answer."""

    kind: Literal["unreachable", "error", "timeout", "malformed"]
    evidence: str
    status: int | None = None

    @property
    def refused(self) -> bool:
        """The server objects to what the request holds."""
        return self.status in (400, 413, 422)


class LoadGenerator:
    """Its calls block. It runs an event loop of its own, since only that can drop a request at any instant."""

    def __init__(
        self, url: str, *, concurrency: int, timeout: float, cancel: threading.Event, api_key: str | None = None
    ) -> None:
        address = httpx.URL(url)
        self.url = str(address.copy_with(userinfo=b""))
        self._concurrency = concurrency
        self._timeout = timeout
        self._cancel = cancel
        self._api_key = api_key
        self._has_connected = False
        self._runner = asyncio.Runner()
        # httpx's pool scans all connections for each idle one, which would stall a large burst.
        limits = httpx.Limits(max_connections=concurrency, max_keepalive_connections=1, keepalive_expiry=1)
        try:
            self._client = httpx.AsyncClient(
                base_url=address,
                headers={"Accept-Encoding": "identity"} | ({"Authorization": f"Bearer {api_key}"} if api_key else {}),
                limits=limits,
                verify=_trust(),
                # Connecting gives up first, so that a dead address is told from a hung server.
                timeout=httpx.Timeout(None, connect=min(_CONNECT_SECONDS, 0.9 * timeout)),
                # A client that is given its transport takes no proxy from the environment.
                transport=(
                    httpx.AsyncHTTPTransport(verify=_trust(), limits=limits) if is_loopback(address.host) else None
                ),
            )
        except (ImportError, ValueError, httpx.InvalidURL) as error:
            raise CannotRun(f"cannot use the proxy in HTTP_PROXY, HTTPS_PROXY or ALL_PROXY: {error}") from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._runner.run(self._client.aclose())
        finally:
            self._runner.close()

    def send(self, request: Request) -> Response | RequestError:
        return self.send_all([request])[0]

    def send_all(self, requests: Iterable[Request]) -> list[Response | RequestError]:
        """Keeps `concurrency` requests in flight. Outcomes are in the order of the requests."""
        return self._runner.run(self._until_cancelled(requests))

    async def _until_cancelled(self, requests: Iterable[Request]) -> list[Response | RequestError]:
        slots = asyncio.Semaphore(self._concurrency)

        async def when_free(request: Request) -> Response | RequestError:
            async with slots:
                return await self._timed(request)

        tasks = [asyncio.create_task(when_free(request)) for request in requests]
        pending = set(tasks)
        try:
            while not self._cancel.is_set():
                if not pending:
                    return [task.result() for task in tasks]
                _, pending = await asyncio.wait(pending, timeout=_CANCEL_POLL_SECONDS)
            raise Retry("Cancelled", "The check was cancelled before it reached a verdict.")
        finally:
            # A cancellation that lands just as a connection is made can be swallowed, hence the repeats.
            while pending:
                for task in pending:
                    task.cancel()
                _, pending = await asyncio.wait(pending, timeout=_CANCEL_POLL_SECONDS)

    async def _timed(self, request: Request) -> Response | RequestError:
        try:
            async with asyncio.timeout(self._timeout):
                outcome = await exchange(self._client, request, api_key=self._api_key)
        except TimeoutError:
            outcome = RequestError("timeout", f"no complete reply within {self._timeout:g} s")
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            if not self._has_connected:
                return RequestError("unreachable", cause_of(error))
            outcome = RequestError("error", f"the server no longer takes connections ({cause_of(error)})")
        except (httpx.HTTPError, OSError) as error:
            outcome = RequestError("error", f"the connection broke ({cause_of(error)})")
        self._has_connected = True
        return outcome


async def exchange(
    client: httpx.AsyncClient, request: Request, url: str = "", api_key: str | None = None
) -> Response | RequestError:
    """`url` is for a client that has no address of its own. `api_key` is kept out of the evidence."""
    method = "GET" if request.body is None else "POST"
    content = bytearray()
    started = time.perf_counter()
    async with client.stream(method, url + request.path, json=request.body) as response:
        async for chunk in response.aiter_bytes():
            content += chunk
            if len(content) > request.max_reply_bytes:
                return RequestError("malformed", f"a reply of more than {request.max_reply_bytes:,} bytes")
        seconds = time.perf_counter() - started
    if response.status_code == 200:
        return Response(seconds, bytes(content))
    said = response.headers.get("Location") or content.decode(errors="replace")
    if api_key:
        said = said.replace(api_key, "***")
    evidence = f"HTTP {response.status_code} from {request.path}: {excerpt(said) or 'no body'}"
    return RequestError("error", evidence, response.status_code)


def excerpt(text: str) -> str:
    """The start of a server's text, on one line and safe to print."""
    printable = "".join(c if c.isprintable() else " " for c in text[:_EXCERPT_CHARACTERS])
    return " ".join(printable.split()) + ("..." if len(text) > _EXCERPT_CHARACTERS else "")


def cause_of(error: BaseException) -> str:
    """The innermost error that says something: httpx's own are often blank."""
    said = type(error).__name__
    inner: BaseException | None = error
    while inner:
        if isinstance(inner, OSError | httpx.HTTPError) and str(inner):
            said = str(inner)
        inner = inner.__cause__ or inner.__context__
    return excerpt(said)


@cache
def _trust() -> ssl.SSLContext:
    """Reading the certificates costs a client more time and memory than all else."""
    return httpx.create_ssl_context()


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        address = ipaddress.ip_address(host)
        return address.is_loopback or address.is_unspecified
    return host.rstrip(".").rpartition(".")[2] == "localhost"
