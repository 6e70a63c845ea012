"""vLLM's `/classify`: what a request holds, and what a well-formed reply does."""

from collections.abc import Sequence
from dataclasses import dataclass

from reconciler.checks.client.completions import Reply
from reconciler.checks.client.messages import Request, RequestError, Response
from reconciler.checks.client.tokens import decode

CLASSIFY = "/classify"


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
