"""The OpenAI completion routes: what a request holds, and what a well-formed reply does."""

import secrets
from dataclasses import dataclass
from typing import Any

import msgspec

from reconciler.checks.client.load import Request, RequestError, Response, excerpt
from reconciler.prompts import Conversation, Message, starts_with_bos
from reconciler.spec.submission import GenerationParams

_CHAT = "/v1/chat/completions"
_ENVELOPE_BYTES = 1 << 20
_BYTES_PER_TOKEN = 256

Prompt = str | tuple[Message, ...]
"""A formatter's text, or messages for the model's own chat template."""


@dataclass(frozen=True)
class Candidate:
    text: str
    cut_short: bool


@dataclass(frozen=True)
class Reply:
    seconds: float
    candidates: tuple[Candidate, ...]
    prompt_tokens: int | None


@dataclass(frozen=True)
class _Message:
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None


@dataclass(frozen=True)
class _ChatChoice:
    message: _Message
    finish_reason: str | None = None

    @property
    def text(self) -> str:
        # A reasoning model may spend all of a short reply on thinking.
        return self.message.content or self.message.reasoning or self.message.reasoning_content or ""


@dataclass(frozen=True)
class _TextChoice:
    text: str
    finish_reason: str | None = None


@dataclass(frozen=True)
class _Usage:
    prompt_tokens: int | None = None


@dataclass(frozen=True)
class _ChatBody:
    choices: list[_ChatChoice]
    usage: _Usage | None = None


@dataclass(frozen=True)
class _TextBody:
    choices: list[_TextChoice]
    usage: _Usage | None = None


def as_chat(conversation: Conversation) -> tuple[Message, ...]:
    """The persona and the scene open the first message, because some chat templates refuse a system role."""
    first, *rest = conversation.messages
    opening = "\n\n".join(filter(None, [conversation.memory, conversation.prompt, first.content]))
    return (Message(first.role, opening), *rest)


def completion_request(model: str, prompt: Prompt, params: GenerationParams, *, vllm_fields: bool) -> Request:
    body: dict[str, Any] = {
        "model": model,
        "max_tokens": params.max_output_tokens,
        "n": params.best_of,
        "temperature": params.temperature,
        "top_p": params.top_p,
        "presence_penalty": params.presence_penalty,
        "frequency_penalty": params.frequency_penalty,
    }
    if params.stopping_words:
        body["stop"] = list(params.stopping_words)
    if vllm_fields:
        body |= {"top_k": params.top_k, "min_p": params.min_p, "cache_salt": secrets.token_hex(16)}
        if isinstance(prompt, str) and starts_with_bos(prompt):
            body["add_special_tokens"] = False
    max_bytes = _ENVELOPE_BYTES + _BYTES_PER_TOKEN * params.best_of * params.max_output_tokens
    if isinstance(prompt, str):
        return Request("/v1/completions", body | {"prompt": prompt}, max_bytes)
    return Request(_CHAT, body | {"messages": msgspec.to_builtins(prompt)}, max_bytes)


def read_reply(request: Request, outcome: Response | RequestError) -> Reply | RequestError:
    if isinstance(outcome, RequestError):
        return outcome
    shape: type[_ChatBody | _TextBody] = _ChatBody if request.path == _CHAT else _TextBody
    text = outcome.content.decode(errors="replace")
    try:
        body = msgspec.json.decode(text, type=shape)
    except (msgspec.DecodeError, RecursionError) as error:
        return RequestError("malformed", f"not a completion ({error}): {excerpt(text) or 'no body'}")
    asked = (request.body or {})["n"]
    if len(body.choices) != asked:
        return RequestError("malformed", f"{len(body.choices)} choices where n was {asked}")
    if any(choice.finish_reason in ("abort", "error") for choice in body.choices):
        return RequestError("error", f"the server gave up on a reply: {excerpt(text)}")
    candidates = tuple(Candidate(choice.text, choice.finish_reason == "length") for choice in body.choices)
    return Reply(outcome.seconds, candidates, body.usage.prompt_tokens if body.usage else None)
