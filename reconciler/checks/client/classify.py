"""Builds requests to vLLM's `/classify` and `/v1/embeddings`, and reads their replies."""

from collections.abc import Sequence
from dataclasses import dataclass

from reconciler.checks.client.completions import Reply
from reconciler.checks.client.messages import Request, RequestError, Response
from reconciler.checks.client.tokens import decode

CLASSIFY, EMBED = "/classify", "/v1/embeddings"
_BYTES_PER_VECTOR = 2**19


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


@dataclass(frozen=True)
class _Vector:
    embedding: tuple[float, ...]


@dataclass(frozen=True)
class _Vectors:
    data: tuple[_Vector, ...]


def classify_request(model: str, inputs: Sequence[str] | Sequence[list[int]], **fields: object) -> Request:
    return Request(CLASSIFY, {"model": model, "input": inputs} | fields)


def pooling_request(task: str, model: str, inputs: Sequence[str], **fields: object) -> Request:
    """A request to a classifier, or to an embedding model, whose vectors are then read as scores."""
    if task == "classify":
        return classify_request(model, inputs, **fields)
    return Request(EMBED, {"model": model, "input": inputs} | fields, _BYTES_PER_VECTOR * len(inputs))


def read_scores(request: Request, outcome: Response | RequestError) -> Classified | RequestError:
    if isinstance(outcome, RequestError):
        return outcome
    shape: type[_Body | _Vectors] = _Vectors if request.path == EMBED else _Body
    if isinstance(body := decode(request, outcome, shape), RequestError):
        return body
    if isinstance(body, _Vectors):
        body = _Body(tuple(Scores(each.embedding) for each in body.data))
    asked = len((request.body or {})["input"])
    if len(body.data) != asked:
        return RequestError("malformed", f"{len(body.data)} results for {asked} inputs")
    if not all(each.probs for each in body.data):
        return RequestError("malformed", "a result without scores")
    return Classified(outcome.seconds, (), None, body.data)
