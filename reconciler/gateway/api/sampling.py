"""Merges a client's sampling fields over the submission's, whose token limit and `best_of` are also caps."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from reconciler.gateway.errors import Refusal
from reconciler.spec.submission import GenerationParams

Positive = Annotated[int, Meta(ge=1)]
Penalty = Annotated[float, Meta(ge=-2, le=2)]
Stop = Annotated[str, Meta(min_length=1, max_length=256)]
_DEFAULTED = ("temperature", "top_p", "top_k", "min_p", "presence_penalty", "frequency_penalty")
# vLLM samples greedily below this, and then refuses more than one candidate.
_GREEDY = 1e-5


class Sampling(Struct, kw_only=True):
    """The sampling fields of a client's request. None means that the client left the field out."""

    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    top_p: Annotated[float, Meta(gt=0, le=1)] | None = None
    top_k: Annotated[int, Meta(ge=-1, le=2**31 - 1)] | None = None
    min_p: Annotated[float, Meta(ge=0, le=1)] | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    repetition_penalty: Annotated[float, Meta(gt=0)] | None = None
    seed: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | None = None
    stop: Stop | Annotated[list[Stop], Meta(max_length=16)] | None = None
    max_tokens: Annotated[int, Meta(ge=0)] | None = None
    max_completion_tokens: Positive | None = None
    n: Annotated[int, Meta(ge=1, le=16)] | None = None
    best_of: Positive | None = None

    @property
    def replies(self) -> int:
        return self.n or 1

    def fields(self, params: GenerationParams, *, is_structured: bool = False) -> dict[str, Any]:
        """The sampling fields to send to the model server. Their `n` is the number of candidates to generate.

        A structured reply ends by itself, so the submission's stopping words, which might cut it, are left out.
        """
        body = {name: getattr(params if getattr(self, name) is None else self, name) for name in _DEFAULTED}
        greedy = body["temperature"] < _GREEDY
        if greedy and self.replies > 1:
            raise Refusal(400, "invalid_request", "n must be 1 at temperature 0, where all replies are alike.", "n")
        body["n"] = 1 if greedy else max(self.replies, min(self.best_of or params.best_of, params.best_of))
        limits = (self.max_tokens, self.max_completion_tokens, params.max_output_tokens)
        body["max_tokens"] = min(limit for limit in limits if limit is not None)
        if (penalty := self.repetition_penalty or params.repetition_penalty) != 1:
            body["repetition_penalty"] = penalty
        if stops := [
            *(() if is_structured else params.stopping_words),
            *([self.stop] if isinstance(self.stop, str) else self.stop or ()),
        ]:
            body["stop"] = list(dict.fromkeys(stops))
        return body if self.seed is None else body | {"seed": self.seed}
