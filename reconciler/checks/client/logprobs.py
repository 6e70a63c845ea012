"""Asks a server how likely it finds each token of a prompt."""

import math
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from reconciler.checks.client.completions import prompt_logprobs_request
from reconciler.checks.client.load import LoadGenerator
from reconciler.checks.client.messages import RequestError
from reconciler.checks.client.tokens import RequestFailed, query

# Keeps the figures of broken weights numbers that JSON and YAML can hold.
MAX_NATS = 50


@dataclass(frozen=True)
class _Score:
    logprob: float | None


@dataclass(frozen=True)
class _Choice:
    prompt_logprobs: list[dict[int, _Score] | None]


@dataclass(frozen=True)
class _Body:
    choices: Annotated[list[_Choice], Meta(min_length=1)]


def prompt_nats(load: LoadGenerator, model: str, prompts: list[list[int]]) -> list[list[float]]:
    """For each prompt, minus the log-probability of every token but its first. Raises RequestFailed."""
    replies = query(load, [prompt_logprobs_request(model, prompt) for prompt in prompts], _Body)
    nats = [_nats(prompt, reply.choices[0].prompt_logprobs) for prompt, reply in zip(prompts, replies, strict=True)]
    if not any(nats):
        raise _malformed("/tokenize gives no tokens for a text")
    return nats


def _nats(prompt: list[int], positions: list[dict[int, _Score] | None]) -> list[float]:
    if len(positions) != len(prompt):
        raise _malformed(f"{len(positions)} prompt_logprobs for {len(prompt)} tokens")
    nats = []
    for token, scores in zip(prompt[1:], positions[1:], strict=True):
        if not scores or token not in scores:
            raise _malformed(f"prompt_logprobs lacks the prompt's own token {token}")
        logprob = scores[token].logprob
        if logprob is not None and logprob > 1e-3:
            raise _malformed(f"prompt_logprobs holds {logprob:g}, which is no log-probability")
        # Some servers write null for NaN.
        nats.append(math.inf if logprob is None else -logprob)
    return nats


def _malformed(evidence: str) -> RequestFailed:
    return RequestFailed(RequestError("malformed", evidence))
