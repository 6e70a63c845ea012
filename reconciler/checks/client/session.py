"""The adapter to aiohttp: sends one timed request, and turns whatever goes wrong into a RequestError.

httpx2 will not do here: its pool and streams cost so much CPU that a large batch would measure the client.
"""

import asyncio
import math
import time
from functools import cached_property

import aiohttp
import msgspec
from aiohttp.http import HttpProcessingError

from reconciler.checks.client.endpoint import endpoint_of
from reconciler.checks.client.messages import Request, RequestError, Response, excerpt
from reconciler.checks.client.stream import CompletionStream

# Well below the time after which a server closes an idle connection, which would fail the request that reuses it.
_KEEPALIVE_SECONDS = 1
_CONNECT_ERRORS = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.ClientHttpProxyError,
    aiohttp.InvalidURL,
    UnicodeError,  # of a host name that DNS cannot hold
)


class Session:
    """The connections to one server. `timeout` is for a whole request, and `api_key` never appears in an error."""

    def __init__(self, url: str, *, timeout: float, api_key: str | None = None) -> None:
        self._endpoint = endpoint_of(url, api_key)
        self.url = self._endpoint.url
        self._timeout = timeout
        self._api_key = api_key

    async def send(self, request: Request, *, connect_timeout: float | None) -> Response | RequestError:
        """Sends `request`. A `connect_timeout` below the timeout tells a dead address from a hung server."""
        body = None if request.body is None else msgspec.json.encode(request.body)
        try:
            async with asyncio.timeout(self._timeout):
                return await self._exchange(request, body, connect_timeout)
        except _CONNECT_ERRORS as error:
            return RequestError("unreachable", self._quote(_cause_of(error)))
        except TimeoutError:
            return RequestError("timeout", f"no complete reply within {self._timeout:g} s")
        except (aiohttp.ClientError, HttpProcessingError, OSError) as error:
            return RequestError("error", f"the connection broke ({self._quote(_cause_of(error))})")

    async def aclose(self) -> None:
        await self._client.close()

    @cached_property
    def _client(self) -> aiohttp.ClientSession:
        """The library's session, made at first use because it needs a running event loop."""
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=0, keepalive_timeout=_KEEPALIVE_SECONDS, ssl=self._endpoint.tls or True
            ),
            # A balancer's cookie would send every request to one replica.
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def _exchange(
        self, request: Request, body: bytes | None, connect_timeout: float | None
    ) -> Response | RequestError:
        # Not the session's own headers, which aiohttp also sends to a proxy that it tunnels through.
        headers = {"Accept-Encoding": "identity"}
        if body is not None:
            headers["Content-Type"] = "application/json"
        if self._endpoint.authorization:
            headers["Authorization"] = self._endpoint.authorization
        client, started = self._client, time.perf_counter()
        async with client.request(
            "GET" if body is None else "POST",
            self.url + request.path,
            data=body,
            headers=headers,
            proxy=self._endpoint.proxy,
            allow_redirects=False,
            # Left to itself, aiohttp rounds a limit up to the next second, which may be past the request's.
            timeout=aiohttp.ClientTimeout(connect=connect_timeout, ceil_threshold=math.inf),
        ) as response:
            return await self._read(request, response, started)

    async def _read(
        self, request: Request, response: aiohttp.ClientResponse, started: float
    ) -> Response | RequestError:
        streams = response.status == 200 and "event-stream" in response.headers.get("Content-Type", "")
        stream = CompletionStream(self._quote) if streams and (request.body or {}).get("stream") else None
        content, size = bytearray(), 0
        async for chunk in response.content.iter_any():
            if (size := size + len(chunk)) > request.max_reply_bytes:
                return RequestError("malformed", f"a reply of more than {request.max_reply_bytes:,} bytes")
            if stream:
                stream.feed(chunk, time.perf_counter() - started)
            else:
                content += chunk
        seconds = time.perf_counter() - started
        if response.status == 200:
            return stream.finish(seconds) if stream else Response(seconds, bytes(content))
        text = self._quote(response.headers.get("Location") or content.decode(errors="replace"))
        return RequestError("error", f"HTTP {response.status} from {request.path}: {text}", response.status)

    def _quote(self, text: str) -> str:
        return excerpt(text.replace(self._api_key, "***") if self._api_key else text) or "no body"


def _cause_of(error: BaseException) -> str:
    """Describes an error without aiohttp's own text where that names a URL, since a proxy's may hold a password."""
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"{error.status} {error.message}"
    if isinstance(error, aiohttp.ClientResponseError):
        return error.message or type(error).__name__
    if isinstance(error, aiohttp.ConnectionTimeoutError):
        return "connecting timed out"
    if isinstance(error, aiohttp.InvalidURL):
        return "its URL or the proxy's is malformed"
    if isinstance(error, aiohttp.ClientConnectorError):
        return _cause_of(error.__cause__) if error.__cause__ else str(error)
    return str(error) or type(error).__name__
