"""Builds requests to vLLM's `/classify`, and reads their replies."""

from collections.abc import Sequence
from dataclasses import dataclass

from reconciler.checks.client.completions import Reply
from reconciler.checks.client.messages import Request, RequestError, Response
from reconciler.checks.client.tokens import decode

CLASSIFY = "/classify"


@dataclass(frozen=True)
class Scores:
    """A classifier's scores for one input. All are finite, since JSON cannot hold any other number."""

    probs: tuple[float, ...]
    label: str | None = None


@dataclass(frozen=True)
class Classified(Reply):
    """A classifier's well-formed reply, with the scores of each input."""

    scores: tuple[Scores, ...]


@dataclass(frozen=True)
class _Body:
    data: tuple[Scores, ...]


def classify_request(model: str, inputs: Sequence[str] | Sequence[list[int]], **fields: object) -> Request:
    return Request(CLASSIFY, {"model": model, "input": inputs} | fields)


def read_scores(request: Request, outcome: Response | RequestError) -> Classified | RequestError:
    if isinstance(outcome, RequestError):
        return outcome
    if isinstance(body := decode(request, outcome, _Body), RequestError):
        return body
    asked = len((request.body or {})["input"])
    if len(body.data) != asked:
        return RequestError("malformed", f"{len(body.data)} results for {asked} inputs")
    if not all(each.probs for each in body.data):
        return RequestError("malformed", "a result without scores")
    return Classified(outcome.seconds, (), None, body.data)
