"""Builds every request to the OpenAI completion routes, and reads their replies."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from reconciler.checks.client.messages import Request, RequestError, Response, excerpt
from reconciler.prompts import Conversation, Message, starts_with_bos
from reconciler.prompts.body import Chat, Turn
from reconciler.spec.submission import GenerationParams

_CHAT, _TEXT = "/v1/chat/completions", "/v1/completions"
_ENVELOPE_BYTES = 1 << 20
_BYTES_PER_TOKEN = 256
# In a stream, each token comes in an envelope of its own.
_STREAM_OVERHEAD = 8

Prompt = str | tuple[Message, ...]
"""A formatter's text, or messages for the model's own chat template."""


@dataclass(frozen=True)
class Candidate:
    """One of a reply's `n` choices. `cut_short` means that it stopped at `max_tokens`.

    If it `only_reasons`, the text is its reasoning.
    """

    text: str
    cut_short: bool
    only_reasons: bool = False


@dataclass(frozen=True)
class Reply:
    """A well-formed reply, with its latency and the token counts that the server reports."""

    seconds: float
    candidates: tuple[Candidate, ...]
    prompt_tokens: int | None
    completion_tokens: int | None = field(default=None, kw_only=True)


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
    # Only the profiler reads it, so a server that gets it wrong does not fail a gate.
    completion_tokens: object = None


@dataclass(frozen=True)
class _ChatBody:
    choices: list[_ChatChoice]
    usage: _Usage | None = None


@dataclass(frozen=True)
class _TextBody:
    choices: list[_TextChoice]
    usage: _Usage | None = None


def as_chat(conversation: Conversation) -> tuple[Message, ...]:
    """A conversation as chat messages.

    The persona and the scene open the first message, because some chat templates refuse a system role.
    """
    first, *rest = conversation.messages
    opening = "\n\n".join(filter(None, [conversation.memory, conversation.prompt, first.content]))
    return (Message(first.role, opening), *rest)


def completion_request(
    model: str, prompt: Prompt | Sequence[Turn], params: GenerationParams, *, vllm_fields: bool
) -> Request:
    """A request with a submission's sampling: to completions for a text, and to chat completions for messages."""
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
        if params.repetition_penalty != 1:
            body["repetition_penalty"] = params.repetition_penalty
        if params.chat_template_kwargs and not isinstance(prompt, str):
            body["chat_template_kwargs"] = params.chat_template_kwargs
        if isinstance(prompt, str) and starts_with_bos(prompt):
            body["add_special_tokens"] = False
    max_bytes = _ENVELOPE_BYTES + _BYTES_PER_TOKEN * params.best_of * params.max_output_tokens
    if isinstance(prompt, str):
        return Request(_TEXT, body | {"prompt": prompt}, max_bytes)
    return Request(_CHAT, body | {"messages": msgspec.to_builtins(prompt)}, max_bytes)


def gateway_request(model: str, chat: Chat) -> Request:
    """A request to the gateway, which adds the submission's own formatting and sampling."""
    return Request(_CHAT, msgspec.to_builtins(chat) | {"model": model})


def plain_chat_request(model: str, chat: Chat, max_tokens: int) -> Request:
    """A request for one greedy reply, with only the fields that every server takes."""
    messages = [said.turn for said in chat.messages]
    return Request(_CHAT, {"model": model, "messages": messages, "max_tokens": max_tokens, "n": 1, "temperature": 0})


def one_token_request(model: str, prompt: str) -> Request:
    """A request for one token with the server's own sampling, which is enough to run the model."""
    return Request(_TEXT, {"model": model, "prompt": prompt, "max_tokens": 1, "n": 1}, _ENVELOPE_BYTES)


def prompt_logprobs_request(model: str, tokens: list[int]) -> Request:
    """A request for the log-probability of each of a prompt's own tokens."""
    body = {"model": model, "prompt": tokens, "max_tokens": 1, "n": 1, "temperature": 0, "prompt_logprobs": 0}
    return Request(_TEXT, body)


def streamed(request: Request, *, include_usage: bool) -> Request:
    """The same request, asking for its reply as a stream."""
    fields = {"stream": True} | ({"stream_options": {"include_usage": True}} if include_usage else {})
    return Request(request.path, (request.body or {}) | fields, request.max_reply_bytes * _STREAM_OVERHEAD)


def read_reply(request: Request, outcome: Response | RequestError) -> Reply | RequestError:
    """Decodes the response to a completion request, and returns an error unless it is well formed."""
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
    candidates = tuple(
        Candidate(
            each.text,
            each.finish_reason == "length",
            isinstance(each, _ChatChoice) and bool(each.text) and not each.message.content,
        )
        for each in body.choices
    )
    usage = body.usage or _Usage()
    tokens = usage.completion_tokens if isinstance(usage.completion_tokens, int) else None
    return Reply(outcome.seconds, candidates, usage.prompt_tokens, completion_tokens=tokens)
