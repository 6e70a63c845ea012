"""The parts of a model server's response or chunk that the gateway reads, for both chat and text completions."""

import math
from statistics import fmean

from msgspec import Struct


class Usage(Struct):
    """The token counts of a response."""

    prompt_tokens: int = 0
    completion_tokens: int = 0
    total_tokens: int = 0


class _Content(Struct):
    content: str | None = None


class _Token(Struct):
    logprob: float | None = None


class _Logprobs(Struct):
    token_logprobs: list[float | None] | None = None
    content: list[_Token] | None = None


class Choice(Struct):
    """One candidate in a response or a chunk."""

    index: int = 0
    text: str | None = None
    message: _Content | None = None
    delta: _Content | None = None
    logprobs: _Logprobs | None = None
    finish_reason: str | None = None

    @property
    def said(self) -> str:
        """The generated text, whichever field carries it."""
        holder = self.message or self.delta
        return (holder.content if holder else self.text) or ""

    @property
    def mean_logprob(self) -> float:
        found = self.logprobs or _Logprobs()
        values = found.token_logprobs or [token.logprob for token in found.content or ()]
        known = [value for value in values if value is not None]
        return fmean(known) if known else -math.inf


class Completion(Struct):
    """A model server's whole response, or one chunk of its stream."""

    choices: list[Choice]
    usage: Usage | None = None
