"""Structured output: llguidance says which tokens keep a reply within its schema, pattern or grammar."""

import json
from functools import cache
from typing import Any

import llguidance
import llguidance.hf
import torch

from reconciler.engine.api.requests import Refusal, Sampling
from reconciler.engine.model import Model

# Given the choice, a small model writes white space until its tokens run out.
_SPACING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class Constraint:
    """Where one reply stands in its grammar."""

    def __init__(self, matcher: Any) -> None:
        self._matcher = matcher

    def fork(self) -> "Constraint":
        return Constraint(self._matcher.deep_copy())

    def mask(self, logits: torch.Tensor) -> torch.Tensor:
        allowed = torch.frombuffer(bytearray(self._matcher.compute_logit_bias()), dtype=torch.uint8)
        return logits.masked_fill(allowed[: len(logits)] == 0, -torch.inf)

    def advance(self, token: int) -> None:
        if not self._matcher.consume_token(token):
            raise ValueError(f"the grammar allows no such reply: {self._matcher.get_error()[:200]}")


def constraint_of(model: Model, request: Sampling) -> Constraint | None:
    """None for a request whose reply is free. Refuses a structure that is not valid."""
    if (structure := request.structure) is None:
        return None
    try:
        matcher = llguidance.LLMatcher(_tokenizer(model), _grammar(structure), log_level=0)
    except Exception as error:  # The converters raise nearly every type for a faulty grammar.
        raise Refusal(f"the structure of the output is invalid: {error}", "structured_outputs") from error
    if matcher.is_error():
        raise Refusal(f"the structure of the output is invalid: {matcher.get_error()[:500]}", "structured_outputs")
    return Constraint(matcher)


def _grammar(structure: dict[str, Any]) -> str:
    match [
        name
        for name in ("json", "json_object", "regex", "choice", "grammar")
        if structure.get(name) not in (None, False)
    ]:
        case ["json" | "json_object"]:
            schema = structure.get("json") if not structure.get("json_object") else {"type": "object"}
            text = schema if isinstance(schema, str) else json.dumps(schema)
            return str(llguidance.LLMatcher.grammar_from_json_schema(text, defaults=_SPACING))
        case [kind]:
            given = structure[kind]
            return str(llguidance.grammar_from(kind, json.dumps(given) if kind == "choice" else given))
    raise ValueError("give exactly one of json, json_object, regex, choice and grammar")


@cache
def _tokenizer(model: Model) -> Any:
    size = max(model.vocab_size, len(model.tokenizer))
    return llguidance.hf.from_tokenizer(
        model.tokenizer, size, eos_token=min(model.eos_ids) if model.tokenizer.eos_token_id is None else None
    )
