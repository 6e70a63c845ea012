"""Reads a streamed completion as it arrives: when its first token came, and how many tokens there were."""

from collections.abc import Callable

import msgspec

from reconciler.checks.client.messages import RequestError, Response, StreamStats
from reconciler.checks.client.sse import DONE, EventParser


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


_decode = msgspec.json.Decoder(_Chunk).decode


class CompletionStream:
    """The running count of one streamed completion. `quote` makes the server's text fit for an error's evidence."""

    def __init__(self, quote: Callable[[str], str]) -> None:
        self._quote = quote
        self._parser = EventParser()
        self._error: RequestError | None = None
        self._first_token: float | None = None
        self._pieces = 0
        self._tokens: int | None = None
        self._ended = False

    def feed(self, chunk: bytes, seconds: float) -> None:
        """Takes the bytes that arrived `seconds` after the request was sent."""
        for data in self._parser.feed(chunk):
            if data == DONE:
                self._ended = True
            elif not self._error:
                self._read_event(data.decode(errors="replace"), seconds)

    def finish(self, seconds: float) -> Response | RequestError:
        self.feed(b"", seconds)
        if self._error or not self._ended or self._first_token is None:
            return self._error or RequestError("malformed", "a stream that ended before its reply did")
        tokens = self._pieces if self._tokens is None else self._tokens
        return Response(seconds, b"", StreamStats(self._first_token, tokens))

    def _read_event(self, data: str, seconds: float) -> None:
        try:
            chunk = _decode(data)
        except (msgspec.DecodeError, RecursionError) as error:
            self._error = RequestError("malformed", f"not a chunk of a completion ({error}): {self._quote(data)}")
            return
        choices = chunk.choices or ()
        if chunk.error or any(choice.finish_reason in ("abort", "error") for choice in choices):
            self._error = RequestError("error", f"the server gave up on a reply: {self._quote(data)}")
        for choice in choices:
            delta = choice.delta
            text = choice.text or (delta and (delta.content or delta.reasoning or delta.reasoning_content))
            self._pieces += bool(text)
            self._ended |= bool(choice.finish_reason)
            # A chat stream opens with the role alone, which may be sent before any token is made.
            if self._first_token is None and (text or choice.finish_reason):
                self._first_token = seconds
        if chunk.usage and chunk.usage.completion_tokens is not None:
            self._tokens = chunk.usage.completion_tokens
