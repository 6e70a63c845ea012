"""One timed request, read as it streams: when its first token came, and how many there were."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import aiohttp
import msgspec

from reconciler.checks.client.load import Request, RequestError, Response, excerpt

# Each token comes in an envelope of its own.
_STREAM_OVERHEAD = 8

Reader = Callable[[Request, Response], object]
"""Gives a RequestError for a whole reply that is not well formed."""


@dataclass(frozen=True)
class Sample:
    seconds: float
    first_token: float | None = None
    tokens: int | None = None


class _Delta(msgspec.Struct):
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None


class _Choice(msgspec.Struct):
    text: str | None = None
    delta: _Delta | None = None
    finish_reason: str | None = None


class _Usage(msgspec.Struct):
    completion_tokens: int | None = None


class _Chunk(msgspec.Struct):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: object = None


class _Whole(msgspec.Struct):
    usage: _Usage | None = None


_decode = msgspec.json.Decoder(_Chunk).decode


async def sample(
    client: aiohttp.ClientSession, url: str, request: Request, read: Reader, api_key: str | None
) -> Sample | RequestError:
    def quote(content: bytes) -> str:
        text = content.decode(errors="replace")
        return excerpt(text.replace(api_key, "***") if api_key else text) or "no body"

    most = request.max_reply_bytes * _STREAM_OVERHEAD
    stream, size, pending = _Stream(quote), 0, b""
    started = time.perf_counter()
    async with client.post(url + request.path, json=request.body, allow_redirects=False) as response:
        streams = response.status == 200 and "event-stream" in response.headers.get("Content-Type", "")
        async for data in response.content.iter_any():
            if (size := size + len(data)) > most:
                return RequestError("malformed", f"a reply of more than {most:,} bytes")
            pending += data
            if streams:
                *lines, pending = pending.split(b"\n")
                for line in lines:
                    stream.read(line, time.perf_counter() - started)
        seconds = time.perf_counter() - started
    if response.status != 200:
        return RequestError("error", f"HTTP {response.status} from {request.path}: {quote(pending)}", response.status)
    if streams:
        stream.read(pending, seconds)
        return stream.outcome(seconds)
    if isinstance(reply := read(request, Response(seconds, pending)), RequestError):
        return reply
    try:
        usage = msgspec.json.decode(pending.decode(errors="replace"), type=_Whole).usage
    except msgspec.DecodeError:
        usage = None
    return Sample(seconds, tokens=(usage and usage.completion_tokens) or None)


class _Stream:
    def __init__(self, quote: Callable[[bytes], str]) -> None:
        self._quote = quote
        self._miss: RequestError | None = None
        self._first_token: float | None = None
        self._pieces = 0
        self._tokens: int | None = None
        self._ended = False

    def read(self, line: bytes, seconds: float) -> None:
        if self._miss or not line.startswith(b"data:") or not (data := line[5:].strip()):
            return
        if data == b"[DONE]":
            self._ended = True
            return
        try:
            chunk = _decode(data.decode(errors="replace"))
        except (msgspec.DecodeError, RecursionError) as error:
            self._miss = RequestError("malformed", f"not a chunk of a completion ({error}): {self._quote(data)}")
            return
        choices = chunk.choices or ()
        if chunk.error or any(choice.finish_reason in ("abort", "error") for choice in choices):
            self._miss = RequestError("error", f"the server gave up on a reply: {self._quote(data)}")
        for choice in choices:
            delta = choice.delta
            said = choice.text or (delta and (delta.content or delta.reasoning or delta.reasoning_content))
            self._pieces += bool(said)
            self._ended |= bool(choice.finish_reason)
            # A chat stream opens with the role alone, which may be sent before any token is made.
            if self._first_token is None and (said or choice.finish_reason):
                self._first_token = seconds
        if chunk.usage and chunk.usage.completion_tokens is not None:
            self._tokens = chunk.usage.completion_tokens

    def outcome(self, seconds: float) -> Sample | RequestError:
        if self._miss or not self._ended or self._first_token is None:
            return self._miss or RequestError("malformed", "a stream that ended before its reply did")
        return Sample(seconds, self._first_token, self._pieces if self._tokens is None else self._tokens)
