"""Turns a request's text or messages into tokens that fit the context."""

import inspect
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Protocol, cast

from reconciler.engine.api.requests import ChatRequest, CompletionRequest, Message, Refusal
from reconciler.engine.model import Model


@dataclass(frozen=True)
class Prompt:
    """A tokenized prompt, how many tokens may follow it, and the text to echo in front of the reply."""

    tokens: list[int]
    max_tokens: int
    echo: str


class TemplateOptions(Protocol):
    """The fields of a request that control how the chat template is rendered."""

    add_generation_prompt: bool
    continue_final_message: bool
    chat_template_kwargs: dict[str, Any]


def sources_of(given: str | list[int | str | list[int]]) -> list[str | list[int]]:
    """Normalizes a request's `prompt` or `input` to a list, each item of which is a text or a list of token ids."""
    return cast(list[str | list[int]], [given] if isinstance(given, str) or isinstance(given[0], int) else given)


def completion_prompts(model: Model, request: CompletionRequest) -> list[Prompt]:
    given = request.prompt
    if isinstance(given, list) and len(set(map(type, given))) > 1:
        raise Refusal("prompt must be a text, token ids, or a list of either", "prompt")
    prompts = []
    for source in sources_of(given):
        tokens, max_tokens = _fit(model, request, source)
        as_given = isinstance(source, str) and request.truncate_prompt_tokens is None
        echo = "" if not request.echo else str(source) if as_given else model.decode(tokens)
        prompts.append(Prompt(tokens, max_tokens, echo))
    return prompts


def chat_prompts(model: Model, request: ChatRequest) -> list[Prompt]:
    last = request.messages[-1]
    echo = last.text if request.echo and last.role == request.reply_role else ""
    return [Prompt(*_fit(model, request, render_chat(model, request.messages, request)), echo)]


def render_chat(model: Model, messages: list[Message], request: TemplateOptions) -> str:
    if not model.tokenizer.chat_template:
        raise Refusal("the model has no chat template; use /v1/completions, with a formatter", "messages")
    render = model.tokenizer.apply_chat_template
    # A request may set the template's variables, but not replace the template.
    reserved = inspect.signature(render).parameters
    variables = {name: value for name, value in request.chat_template_kwargs.items() if name not in reserved}
    try:
        text: str = render(
            [{"role": message.role, "content": message.text} for message in messages],
            add_generation_prompt=request.add_generation_prompt,
            continue_final_message=request.continue_final_message,
            tokenize=False,
            **variables,
        )
    except Exception as error:  # A template is a program, and can fail in any way.
        raise Refusal(f"the chat template refuses these messages: {error}", "messages") from error
    return text


def _fit(model: Model, request: CompletionRequest | ChatRequest, source: str | list[int]) -> tuple[list[int], int]:
    """The prompt's tokens, and how many may follow them."""
    check_tokens(model, request.logit_bias, "logit_bias")
    check_tokens(model, request.stop_token_ids, "stop_token_ids")
    limit = f"This model's maximum context length is {model.context} tokens"
    asked = model.context if request.max_tokens is None else request.max_tokens
    if asked > model.context:
        raise Refusal(f"{limit}, but max_tokens is {asked}", "max_tokens")
    keep = request.truncate_prompt_tokens
    if keep is not None and keep > model.context:
        raise Refusal(f"{limit}, but truncate_prompt_tokens is {keep}", "truncate_prompt_tokens")
    if keep == -1:
        keep = model.context - 1

    if isinstance(source, str):
        if keep is None and len(source) > model.context * model.longest_token:
            raise Refusal(f"{limit}, but the prompt has {len(source)} characters; shorten it", "prompt")
        tokens = model.tokenizer.encode(source, add_special_tokens=request.add_special_tokens, verbose=False)
    else:
        tokens = source
    if keep is not None:
        tokens = tokens[max(0, len(tokens) - keep) :]
    if not tokens:
        raise Refusal("the prompt is empty", "prompt")
    if len(tokens) >= model.context:
        raise Refusal(f"{limit}, but the prompt has {len(tokens)} and leaves none for a reply; shorten it", "prompt")
    check_tokens(model, tokens, "prompt")

    max_tokens = min(asked, model.context - len(tokens))
    if request.min_tokens > max_tokens:
        raise Refusal(f"min_tokens is {request.min_tokens}, above max_tokens of {max_tokens}", "min_tokens")
    return tokens, max_tokens


def check_tokens(model: Model, tokens: Iterable[int], field: str) -> None:
    """Refuses token ids outside the model's vocabulary. `field` names the request's field in the error."""
    for token in tokens:
        if not 0 <= token < model.vocab_size:
            raise Refusal(f"{field} has the token id {token}, outside the vocabulary of {model.vocab_size}", field)
