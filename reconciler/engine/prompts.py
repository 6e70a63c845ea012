"""Turns a request's text or messages into tokens that fit the context."""

import argparse
import inspect
import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Protocol, cast

from msgspec import Struct, structs

from reconciler.engine.api.requests import ChatRequest, CompletionRequest, Message, Refusal, ToolCall
from reconciler.engine.grammar import Constraint, constraint_of
from reconciler.engine.model import Model
from reconciler.engine.parsers import REASONING_PARSERS, TOOL_PARSERS, Parser


@dataclass(frozen=True)
class Prompt:
    """A tokenized prompt, how many tokens may follow it, the text to echo, and how to bound and read its replies."""

    tokens: list[int]
    max_tokens: int
    echo: str
    constraint: Constraint | None = None
    parser: Parser = Parser()  # noqa: RUF009


class TemplateOptions(Protocol):
    """The fields of a request that control how the chat template is rendered."""

    add_generation_prompt: bool
    continue_final_message: bool
    chat_template_kwargs: dict[str, Any]
    tools: list[ToolCall] | None
    documents: list[dict[str, str]] | None
    reasoning_effort: str | None


def sources_of(given: str | list[int | str | list[int]]) -> list[str | list[int]]:
    """Normalizes a request's `prompt` or `input` to a list, each item of which is a text or a list of token ids."""
    return cast(list[str | list[int]], [given] if isinstance(given, str) or isinstance(given[0], int) else given)


def completion_prompts(model: Model, request: CompletionRequest) -> list[Prompt]:
    given = request.prompt
    if isinstance(given, list) and len(set(map(type, given))) > 1:
        raise Refusal("prompt must be a text, token ids, or a list of either", "prompt")
    prompts, constraint = [], constraint_of(model, request)
    for source in sources_of(given):
        tokens, max_tokens = _fit(model, request, source)
        as_given = isinstance(source, str) and request.truncate_prompt_tokens is None
        echo = "" if not request.echo else str(source) if as_given else model.decode(tokens)
        prompts.append(Prompt(tokens, max_tokens, echo, constraint))
    return prompts


def chat_prompts(flags: argparse.Namespace, model: Model, request: ChatRequest) -> list[Prompt]:
    last = request.messages[-1]
    echo = last.text if request.echo and last.role == request.reply_role else ""
    text, constraint = render_chat(model, request.messages, request), constraint_of(model, request)
    if request.tool_choice == "auto" and not (flags.enable_auto_tool_choice and flags.tool_call_parser in TOOL_PARSERS):
        flags_needed = f"--enable-auto-tool-choice and --tool-call-parser {' or '.join(TOOL_PARSERS)}"
        raise Refusal(f"for the model to choose a tool, the CPU engine needs {flags_needed}", "tool_choice")
    if flags.reasoning_parser not in (None, *REASONING_PARSERS):
        raise Refusal(f"the CPU engine has no --reasoning-parser but {' and '.join(REASONING_PARSERS)}")
    # A grammar binds a reply from its first token, so that leaves no room for reasoning.
    reasons = flags.reasoning_parser is not None and constraint is None
    parser = Parser(reasons, text.rstrip().endswith("<think>"), request.tool_choice)
    return [Prompt(*_fit(model, request, text), echo, constraint, parser)]


def render_chat(model: Model, messages: list[Message], request: TemplateOptions) -> str:
    if not model.tokenizer.chat_template:
        raise Refusal("the model has no chat template; use /v1/completions, with a formatter", "messages")
    render = model.tokenizer.apply_chat_template
    # A request may set the template's variables, but not replace the template.
    reserved = inspect.signature(render).parameters
    variables = {name: value for name, value in request.chat_template_kwargs.items() if name not in reserved}
    if effort := request.reasoning_effort:
        variables = {"enable_thinking": effort != "none", **variables, "reasoning_effort": effort}
    tools = [{"type": "function", "function": _stated(tool.function)} for tool in request.tools or ()]
    try:
        text: str = render(
            list(map(_turn, messages)),
            tools=tools or None,
            documents=request.documents,
            add_generation_prompt=request.add_generation_prompt,
            continue_final_message=request.continue_final_message,
            tokenize=False,
            **variables,
        )
    except Exception as error:  # A template is a program, and can fail in any way.
        raise Refusal(f"the chat template refuses these messages: {error}", "messages") from error
    return text


def _turn(message: Message) -> dict[str, Any]:
    """A message as templates take it, which is with the arguments of its calls decoded."""
    turn = _stated(message) | {"content": message.text}
    if message.tool_calls:
        turn["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.function.name, "arguments": json.loads(call.function.arguments or "{}")},
            }
            for call in message.tool_calls
        ]
    return turn


def _stated(fields: Struct) -> dict[str, Any]:
    return {name: value for name, value in structs.asdict(fields).items() if value is not None}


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
