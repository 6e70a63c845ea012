"""vLLM's `/classify`: what a request holds, what a well-formed reply does, and inputs for the stress gate."""

import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from random import Random

from reconciler.checks.client.completions import Reply
from reconciler.checks.client.load import Answer, LoadGenerator, Miss, Request
from reconciler.checks.client.tokens import decode
from reconciler.checks.gates.stress.traffic import Target, WarmUpFailed
from reconciler.checks.scenes import SCENES
from reconciler.faults import Failure

CLASSIFY = "/classify"

# Nearer than this, two scores differ only by the rounding of another batch.
_SAME = 1e-6


@dataclass(frozen=True)
class Scores:
    """JSON cannot hold a number that is not finite, so a reply with one does not decode."""

    probs: tuple[float, ...]
    label: str | None = None


@dataclass(frozen=True)
class Classified(Reply):
    scores: tuple[Scores, ...]


@dataclass(frozen=True)
class _Body:
    data: tuple[Scores, ...]


def classify_request(model: str, inputs: Sequence[str] | Sequence[list[int]], **fields: object) -> Request:
    return Request(CLASSIFY, {"model": model, "input": inputs} | fields)


def read_scores(request: Request, outcome: Answer | Miss) -> Classified | Miss:
    if isinstance(outcome, Miss):
        return outcome
    if isinstance(body := decode(request, outcome, _Body), Miss):
        return body
    asked = len((request.body or {})["input"])
    if len(body.data) != asked:
        return Miss("malformed", f"{len(body.data)} results for {asked} inputs")
    if not all(each.probs for each in body.data):
        return Miss("malformed", "a result without scores")
    return Classified(outcome.seconds, (), None, body.data)


def classify_traffic(load: LoadGenerator, target: Target) -> Iterator[Request]:
    """Sends a warm-up, then gives requests without end. Raises WarmUpFailed."""
    requests = (_request(target, number) for number in count())
    gate = target.submission.gates.stress
    misses: list[Miss] = []
    while isinstance(outcome := read_scores(request := next(requests), load.send(request)), Miss):
        misses.append(outcome)
        if outcome.refused or outcome.kind == "unreachable" or len(misses) > min(gate.max_failed, gate.requests) + 1:
            raise WarmUpFailed(misses)
    return requests


def _request(target: Target, number: int) -> Request:
    """A word is at least a token, so the server's cut leaves exactly the limit."""
    limit = target.submission.generation_params.max_input_tokens
    lines = [message.content for message in SCENES[number % len(SCENES)].conversation(limit + 64).messages]
    Random(number).shuffle(lines)
    # Raw scores, because a confident model's probabilities all round to 1.
    fields = {"truncate_prompt_tokens": limit, "use_activation": False, "cache_salt": secrets.token_hex(16)}
    return classify_request(target.model, ["\n".join(lines)], **fields)


def judge_scores(replies: Sequence[Reply]) -> Failure | None:
    first, *rest = [each.probs for reply in replies if isinstance(reply, Classified) for each in reply.scores]
    if any(len(row) != len(first) for row in rest):
        message = "The number of scores differs from one input to the next. Look at the server's log."
        return Failure("terminal", "MalformedReplies", message)
    if not rest or any(abs(a - b) > _SAME for row in rest for a, b in zip(first, row, strict=True)):
        return None
    return Failure(
        "terminal",
        "ConstantScores",
        f"All {len(rest) + 1} inputs got the same scores, {[round(score, 4) for score in first[:8]]}. "
        "The weights are probably damaged or badly quantized: try another revision, or `quantization: none`.",
    )
