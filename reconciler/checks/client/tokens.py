"""Requests that are retried and must succeed, such as those to a server's tokenizer."""

from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from reconciler.checks.client.load import LoadGenerator
from reconciler.checks.client.messages import Request, RequestError, Response, excerpt

T = TypeVar("T")

_TRIES = 3


class RequestFailed(Exception):
    """Raised when a request that must succeed did not."""

    def __init__(self, error: RequestError) -> None:
        super().__init__(error.evidence)
        self.error = error


@dataclass(frozen=True)
class _Tokens:
    tokens: list[int]


@dataclass(frozen=True)
class _Text:
    prompt: str


def decode(request: Request, outcome: Response | RequestError, shape: type[T]) -> T | RequestError:
    if isinstance(outcome, RequestError):
        return outcome
    text = outcome.content.decode(errors="replace")
    try:
        return msgspec.json.decode(text, type=shape)
    except (msgspec.DecodeError, RecursionError) as error:
        return RequestError("malformed", f"not a reply of {request.path} ({error}): {excerpt(text) or 'no body'}")


def send_with_retries(load: LoadGenerator, requests: list[Request]) -> list[Response]:
    """Sends the requests, and retries a broken connection or a server error. Raises RequestFailed."""
    answers: dict[int, Response] = {}
    for tries_left in reversed(range(_TRIES)):
        waiting = [at for at in range(len(requests)) if at not in answers]
        for at, outcome in zip(waiting, load.send_all(requests[at] for at in waiting), strict=True):
            if isinstance(outcome, Response):
                answers[at] = outcome
            elif not tries_left or outcome.kind != "error" or outcome.refused:
                raise RequestFailed(outcome)
    return [answers[at] for at in range(len(requests))]


def query(load: LoadGenerator, requests: list[Request], shape: type[T]) -> list[T]:
    """Sends the requests with retries, and decodes each reply as `shape`. Raises RequestFailed."""
    return [or_raise(decode(*pair, shape)) for pair in zip(requests, send_with_retries(load, requests), strict=True)]


def or_raise(outcome: T | RequestError) -> T:
    if isinstance(outcome, RequestError):
        raise RequestFailed(outcome)
    return outcome


def tokenize(load: LoadGenerator, model: str, texts: list[str], **fields: Any) -> list[list[int]]:
    requests = [Request("/tokenize", {"model": model, "prompt": text} | fields) for text in texts]
    return [reply.tokens for reply in query(load, requests, _Tokens)]


def tokenize_chat(load: LoadGenerator, model: str, messages: object, **fields: Any) -> list[int]:
    request = Request("/tokenize", {"model": model, "messages": msgspec.to_builtins(messages)} | fields)
    return query(load, [request], _Tokens)[0].tokens


def detokenize(load: LoadGenerator, model: str, tokens: list[int]) -> str:
    return query(load, [Request("/detokenize", {"model": model, "tokens": tokens})], _Text)[0].prompt


def special_tokens(load: LoadGenerator, model: str) -> tuple[list[int], list[int]]:
    """The special tokens that the tokenizer puts before a text, and those that it puts after it."""
    (whole,), (bare,) = tokenize(load, model, ["Hello"]), tokenize(load, model, ["Hello"], add_special_tokens=False)
    for start in range(len(whole)):
        if bare and whole[start : start + len(bare)] == bare:
            return whole[:start], whole[start + len(bare) :]
    raise RequestFailed(
        RequestError("malformed", f"/tokenize gives {whole[:8]} for a word, and {bare[:8]} without special tokens")
    )
