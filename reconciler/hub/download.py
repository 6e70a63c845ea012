"""Streams a file from the Hub, and resumes after a broken connection."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import httpx2
from huggingface_hub import hf_hub_url
from huggingface_hub.utils import build_hf_headers, get_session, hf_raise_for_status  # type: ignore[attr-defined]

from reconciler.faults import Outage
from reconciler.hub.errors import asking_hub
from reconciler.hub.source import DIGEST, truncated
from reconciler.streams import CHUNK_BYTES, Chunks

# The pause before each retry. An attempt that receives any new byte restarts the list.
PAUSE_SECONDS = (0.0, 1.0, 2.0, 4.0, 8.0)


@contextmanager
def requesting(repo: str, commit: str, name: str, span: str, timeout: float) -> Iterator[httpx2.Response]:
    """Requests the byte range `span` of a file.

    The Hub client's own readers are not used, since they either have no timeout or sleep through a rate limit.
    """
    url = hf_hub_url(repo, name, revision=commit)
    headers = build_hf_headers() | {"Range": f"bytes={span}", "Accept-Encoding": "identity"}
    with asking_hub(repo, commit, name), get_session().stream("GET", url, headers=headers, timeout=timeout) as response:
        if response.status_code != 416:  # An empty file satisfies no range.
            hf_raise_for_status(response)
        yield response


def stated_size(response: httpx2.Response) -> int | None:
    """The size of the whole file according to a response's headers, even if only a range was requested."""
    whole = "Content-Range" if response.status_code == 206 else "Content-Length"
    size = response.headers.get(whole, "").rpartition("/")[2]
    return int(size) if size.isdecimal() else None


def stated_sha256(response: httpx2.Response) -> str | None:
    """The file's SHA-256 according to the Hub's own response headers.

    The ETag of the CDN that the Hub redirects to looks alike, but is a different hash.
    """
    for headers in (each.headers for each in (*response.history, response)):
        tag = headers.get("X-Linked-ETag") or (headers.get("ETag", "") if "X-Repo-Commit" in headers else "")
        if DIGEST.fullmatch(tag := tag.removeprefix("W/").strip('"')):
            return str(tag.lower())
    return None


def download(repo: str, commit: str, name: str, size: int, timeout: float) -> Chunks:
    """Yields a file of `size` bytes in chunks, resuming where it broke off if the Hub becomes unavailable."""
    received, pauses = 0, iter(PAUSE_SECONDS)
    pieces: list[bytes] = []
    given = 0
    while received < size:
        before = received
        try:
            with requesting(repo, commit, name, f"{received}-", timeout) as response:
                if response.status_code == 416:
                    raise truncated(repo, name, received, size)
                # A server may ignore the range, and start from the beginning.
                unwanted = 0 if response.status_code == 206 else received
                for piece in response.iter_bytes():
                    pieces.append(piece[unwanted:])
                    unwanted = max(unwanted - len(piece), 0)
                    received += len(pieces[-1])
                    if received - given >= CHUNK_BYTES:
                        yield b"".join(pieces)
                        pieces, given = [], received
            if received == before:
                raise truncated(repo, name, received, size)
        except Outage as outage:
            if received > before:
                pauses = iter(PAUSE_SECONDS)
            if outage.reason != "HubUnavailable" or (pause := next(pauses, None)) is None:
                raise
            time.sleep(pause)
    yield b"".join(pieces)
