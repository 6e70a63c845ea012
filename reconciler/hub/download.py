"""Reads a file from the Hub in parallel ranges, each of which resumes after a broken connection."""

import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import TypeVar

import httpx2
from huggingface_hub import hf_hub_url
from huggingface_hub.utils import build_hf_headers, get_session, hf_raise_for_status  # type: ignore[attr-defined]

from reconciler.faults import Outage, Retry, Terminal
from reconciler.hub.errors import asking_hub
from reconciler.hub.source import DIGEST, truncated
from reconciler.lanes import Window, in_ranges
from reconciler.streams import Chunks

# The pause before each retry. An attempt that receives any new byte restarts the list.
PAUSE_SECONDS = (0.0, 1.0, 2.0, 4.0, 8.0)
# The Hub counts requests in windows of five minutes. A longer wait is left to the loop, as an outage.
MAX_RATE_LIMIT_SECONDS = 330
_UNSTATED_WAIT_SECONDS = 30
# Only Xet serves a file that is larger.
MAX_HTTP_BYTES = 50 * 10**9
_EXPIRED = (400, 401, 403, 404, 410)
T = TypeVar("T")


class HubFile:
    """One file of one commit. `size`, `sha256` and `serves_ranges` are what the responses so far have shown.

    The Hub client's own readers are not used, since they either have no timeout or keep a copy on disk.
    """

    def __init__(self, repo: str, commit: str, name: str, listed_size: int | None, timeout: float) -> None:
        self._repo, self._commit, self._name, self._listed_size, self._timeout = (
            repo,
            commit,
            name,
            listed_size,
            timeout,
        )
        self.size: int | None = None
        self.sha256: str | None = None
        self.serves_ranges = True
        self._validator: str | None = None
        # Where the Hub has redirected to. Requests that go straight there do not count against its rate limit.
        self._address: str | None = None
        self._resolving, self._not_before = threading.Lock(), 0.0

    def start(self, limit: int) -> bytes:
        """The first `limit` bytes, or all of a shorter file. It does not wait out a rate limit."""
        data = bytearray()
        with self._requesting(f"0-{limit - 1}") as response:
            for piece in response.iter_bytes() if response.status_code != 416 else ():
                data += piece
                if len(data) >= limit:
                    break
        return bytes(data[:limit])

    def stream(self, size: int, window: Window) -> Chunks:
        def read(span: range) -> bytes:
            return b"".join(self._pieces(span, size))

        if self.serves_ranges:
            yield from in_ranges(read, size, window)
        else:
            yield from self._pieces(range(size), size)

    def _pieces(self, span: range, size: int) -> Chunks:
        """The bytes of a range as they arrive. The last range is open, so that a file which is too long is noticed."""
        at, pauses, waited = span.start, iter(PAUSE_SECONDS), 0.0
        last = span.stop - 1 if span.stop < size else None
        while at < span.stop:
            time.sleep(max(self._not_before - time.monotonic(), 0))
            before = at
            try:
                with self._requesting(f"{at}-{last or ''}") as response:
                    if response.status_code == 416:
                        raise truncated(self._repo, self._name, at, size)
                    for piece in self._from(response, at, last):
                        at += len(piece)
                        yield piece
                if at == before:
                    raise truncated(self._repo, self._name, at, size)
            except Outage as outage:
                pauses = iter(PAUSE_SECONDS) if at > before else pauses
                if outage.reason == "HubRateLimited":
                    pause = _retry_after(outage) or _UNSTATED_WAIT_SECONDS
                    if (waited := waited + pause) > MAX_RATE_LIMIT_SECONDS:
                        raise
                    self._not_before = max(self._not_before, time.monotonic() + pause)
                elif outage.reason == "HubUnavailable" and (usual := next(pauses, None)) is not None:
                    time.sleep(usual)
                else:
                    raise

    def _from(self, response: httpx2.Response, first: int, last: int | None) -> Iterator[bytes]:
        """The bytes from `first` to `last`, whatever a server sends around them that ignores the range."""
        stated = re.match(r"bytes (\d+)-", response.headers.get("Content-Range", ""))
        at = (int(stated[1]) if stated else first) if response.status_code == 206 else 0
        if at > first:
            raise Outage(
                "HubUnavailable", f"The Hub sends another range of {self._name} of {self._repo} than was asked for."
            )
        for piece in response.iter_bytes():
            start, at = at, at + len(piece)
            if last is not None and at > last + 1:
                yield piece[max(first - start, 0) : last + 1 - start]
                return
            if at > first:
                yield piece[max(first - start, 0) :]

    @contextmanager
    def _requesting(self, span: str) -> Iterator[httpx2.Response]:
        with asking_hub(self._repo, self._commit, self._name), ExitStack() as stack:
            response = self._send(stack, {"Range": f"bytes={span}", "Accept-Encoding": "identity"})
            if response.status_code != 416:  # An empty file satisfies no range.
                self._refuse_if_only_on_xet(response)
                hf_raise_for_status(response)
                self._note(response)
            yield response

    def _send(self, stack: ExitStack, headers: dict[str, str]) -> httpx2.Response:
        """Asks the remembered address. When that has expired, one thread asks the Hub for another and the rest wait."""

        def get(url: str, headers: dict[str, str]) -> httpx2.Response:
            return stack.enter_context(get_session().stream("GET", url, headers=headers, timeout=self._timeout))

        if address := self._address:
            if (response := get(address, headers)).status_code not in _EXPIRED:
                return response
            response.close()
            with self._resolving:
                if self._address == address:
                    return self._resolved(get(self._url, build_hf_headers() | headers))
            if address := self._address:
                return get(address, headers)
        return self._resolved(get(self._url, build_hf_headers() | headers))

    @property
    def _url(self) -> str:
        return hf_hub_url(self._repo, self._name, revision=self._commit)

    def _resolved(self, response: httpx2.Response) -> httpx2.Response:
        """Only another host's address is remembered. It is signed, and gets no token."""
        is_elsewhere = response.history and response.url.netloc != response.history[0].url.netloc
        self._address = str(response.url) if is_elsewhere and response.is_success else None
        return response

    def _note(self, response: httpx2.Response) -> None:
        self.serves_ranges = response.status_code == 206
        self.sha256 = self.sha256 or _stated_sha256(response)
        size = _stated_size(response)
        # With no hash to check the whole against, ranges are known to be of one file only by their tag.
        validator = None if self.sha256 else response.headers.get("ETag") or response.headers.get("Last-Modified")
        self.size, self._validator = self.size or size, self._validator or validator
        if size not in (None, self.size) or validator not in (None, self._validator):
            raise Retry("ModelChanged", f"{self._name} of {self._repo} changed while it was downloaded. Try again.")

    def _refuse_if_only_on_xet(self, response: httpx2.Response) -> None:
        is_large = (self._listed_size or 0) > MAX_HTTP_BYTES
        is_on_xet = any("X-Xet-Hash" in each.headers for each in (*response.history, response))
        if (is_large and response.status_code in (400, 403, 404, 413)) or (
            is_on_xet and response.status_code in (400, 413)
        ):
            raise Terminal(
                "FileUnavailable",
                f"The Hub serves {self._name} of {self._repo} only through Xet, which cannot be streamed. "
                "Save the model again in shards of under 50 GB, or download it into one of models.folders.",
            )


def after_rate_limits(outage: Outage, work: Callable[[], T], progress: Callable[[str], None]) -> T:
    """Runs the `work` that met `outage` again after each wait that the Hub asks for. Any other outage is raised."""
    waited = 0.0
    while outage.reason == "HubRateLimited" and (pause := _retry_after(outage)):
        if (waited := waited + pause) > MAX_RATE_LIMIT_SECONDS:
            break
        progress(f"waiting {pause:.0f} s for the Hub's rate limit")
        time.sleep(pause)
        try:
            return work()
        except Outage as again:
            outage = again
    raise outage


def _retry_after(outage: Outage) -> float | None:
    """The seconds that a response with status 429 asks for, in either of the headers that say so."""
    headers = getattr(getattr(outage.__cause__, "response", None), "headers", {})
    asked = headers.get("Retry-After", "")
    if found := re.fullmatch(r"(\d{1,9})", asked) or re.search(r"\bt=(\d{1,9})", headers.get("RateLimit", "")):
        return max(int(found[1]), 0.1)
    with suppress(ValueError):
        return max(parsedate_to_datetime(asked).timestamp() - time.time(), 0.1)
    return None


def _stated_size(response: httpx2.Response) -> int | None:
    """The size of the whole file according to a response's headers, even if only a range was requested."""
    whole = "Content-Range" if response.status_code == 206 else "Content-Length"
    size = response.headers.get(whole, "").rpartition("/")[2]
    return int(size) if size.isdecimal() else None


def _stated_sha256(response: httpx2.Response) -> str | None:
    """The file's SHA-256 according to the Hub's own response headers.

    The ETag of the CDN that the Hub redirects to looks alike, but is a different hash.
    """
    for headers in (each.headers for each in (*response.history, response)):
        tag = headers.get("X-Linked-ETag") or (headers.get("ETag", "") if "X-Repo-Commit" in headers else "")
        if DIGEST.fullmatch(tag := tag.removeprefix("W/").strip('"')):
            return str(tag.lower())
    return None
