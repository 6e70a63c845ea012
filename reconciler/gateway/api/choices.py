"""A model server's response or chunk, for both chat and text completions, and its choices as clients get them."""

import math
from statistics import fmean
from typing import Any

from msgspec import Struct

from reconciler.gateway.api.bodies import Json


class Usage(Struct, omit_defaults=True):
    """The token counts of a response."""

    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: Json | None = None
    completion_tokens_details: Json | None = None


class _Said(Struct, gc=False):
    """A message, or a piece of one. `reasoning_content` is what older servers call `reasoning`."""

    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[Json] | None = None


class _Logprobs(Struct, omit_defaults=True):
    """A chat's are in `content`, and a text's in the other fields."""

    content: list[Json] | None = None
    tokens: list[str] | None = None
    token_logprobs: list[float | None] | None = None
    top_logprobs: list[dict[str, float] | None] | None = None
    text_offset: list[int] | None = None


class Choice(Struct):
    """One candidate in a response or a chunk."""

    index: int = 0
    text: str | None = None
    message: _Said | None = None
    delta: _Said | None = None
    logprobs: _Logprobs | None = None
    finish_reason: str | None = None
    stop_reason: str | int | None = None
    prompt_logprobs: Any = None

    @property
    def said(self) -> str:
        """The generated text, whichever field carries it."""
        holder = self.message or self.delta
        return (holder.content if holder else self.text) or ""

    @property
    def mean_logprob(self) -> float:
        found = self.logprobs or _Logprobs()
        values = found.token_logprobs or [token.get("logprob") for token in found.content or ()]
        known = [value for value in values if isinstance(value, int | float)]
        return fmean(known) if known else -math.inf

    def as_text(self) -> Json:
        more = {"prompt_logprobs": self.prompt_logprobs} if self.prompt_logprobs else {}
        return self._ending({"index": self.index, "text": self.said, "logprobs": self.logprobs, **more})

    def as_chat(self, holder: str, *, with_role: bool, alternatives: int) -> Json:
        """The choice with its message under `holder`. A text becomes one, with `alternatives` for each token."""
        message: Json = {"role": "assistant", "content": self.said} if with_role else {"content": self.said}
        if said := self.message or self.delta:
            if reasoning := said.reasoning or said.reasoning_content:
                message |= {"content": said.content, "reasoning": reasoning}
            if said.tool_calls:
                message |= {"content": said.content, "tool_calls": said.tool_calls}
        logprobs = self.logprobs if said or not self.logprobs else _for_chat(self.logprobs, alternatives)
        return self._ending({"index": self.index, holder: message, "logprobs": logprobs})

    def _ending(self, choice: Json) -> Json:
        choice["finish_reason"] = self.finish_reason
        if self.stop_reason is not None:
            choice["stop_reason"] = self.stop_reason
        return choice


class Completion(Struct):
    """A model server's whole response, or one chunk of its stream."""

    choices: list[Choice]
    usage: Usage | None = None


def _for_chat(of_text: _Logprobs, alternatives: int) -> _Logprobs:
    def entry(token: str, logprob: float | None) -> Json:
        return {"token": token, "logprob": logprob, "bytes": list(token.encode())}

    def likeliest(top: dict[str, float] | None) -> list[Json]:
        # A text's list also has the token that was sampled, however unlikely.
        return [entry(*each) for each in sorted((top or {}).items(), key=lambda each: -each[1])[:alternatives]]

    tokens = of_text.tokens or []
    rows = zip(tokens, of_text.token_logprobs or (), of_text.top_logprobs or [None] * len(tokens), strict=False)
    return _Logprobs([entry(token, logprob) | {"top_logprobs": likeliest(top)} for token, logprob, top in rows])
