"""`/tokenize` and `/detokenize`, which accept input of any length."""

from typing import Any

import msgspec

from reconciler.engine.api.replies import Json
from reconciler.engine.api.requests import Addressed, Malformed, Message, Refusal, ToolCall
from reconciler.engine.model import Model
from reconciler.engine.prompts import check_tokens, render_chat


class TokenizeRequest(Addressed, kw_only=True):
    """The body of a request to `/tokenize`, with either a prompt or messages."""

    prompt: str | None = None
    messages: list[Message] | None = None
    add_special_tokens: bool | None = None
    add_generation_prompt: bool = True
    continue_final_message: bool = False
    chat_template_kwargs: dict[str, Any] = msgspec.field(default_factory=dict)
    tools: list[ToolCall] | None = None
    documents: list[dict[str, str]] | None = None
    reasoning_effort: str | None = None
    return_token_strs: bool = False


class DetokenizeRequest(Addressed, kw_only=True):
    """The body of a request to `/detokenize`."""

    tokens: list[int]

    def __post_init__(self) -> None:
        if min(self.tokens, default=0) < 0:
            raise Malformed("tokens must not be negative", "tokens")


def tokenize(model: Model, request: TokenizeRequest) -> Json:
    if request.prompt is not None:
        text, special = request.prompt, request.add_special_tokens is not False
    elif request.messages is None:
        raise Malformed("send prompt or messages", "prompt")
    elif request.continue_final_message and request.add_generation_prompt:
        raise Refusal("continue_final_message needs add_generation_prompt to be false", "continue_final_message")
    else:
        text, special = render_chat(model, request.messages, request), bool(request.add_special_tokens)
    tokens = model.tokenizer.encode(text, add_special_tokens=special, verbose=False)
    return {
        "count": len(tokens),
        "max_model_len": model.context,
        "tokens": tokens,
        "token_strs": model.tokenizer.convert_ids_to_tokens(tokens) if request.return_token_strs else None,
    }


def detokenize(model: Model, request: DetokenizeRequest) -> Json:
    check_tokens(model, request.tokens, "tokens")
    return {"prompt": model.decode(request.tokens)}
