"""The request bodies of the completion routes, validated as vLLM validates them."""

import os
import re
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

Count = Annotated[int, Meta(ge=0)]
Penalty = Annotated[float, Meta(ge=-2, le=2)]
Alternatives = Annotated[int, Meta(ge=0, le=20)]
Text = Annotated[str, Meta(min_length=1)]

# Like vLLM, the engine ignores unknown fields. vLLM acts on these fields, so ignoring them would give a wrong answer.
UNSUPPORTED = (
    "allowed_token_ids",
    "bad_words",
    "chat_template",
    "prompt_embeds",
    "suffix",
    "thinking_token_budget",
    "repetition_detection",
    "use_beam_search",
)


class Refusal(Exception):
    """An error response to a request, with its HTTP status."""

    def __init__(self, message: str, param: str | None = None, status: int = 400) -> None:
        super().__init__(message)
        self.param = param
        self.status = status


class Malformed(Refusal):
    """A body that breaks the request's schema, to which vLLM gives an error type of its own."""


class StreamOptions(Struct):
    """The `stream_options` of a request."""

    include_usage: bool | None = False


class ResponseFormat(Struct):
    """The `response_format` of a request."""

    type: Literal["text", "json_object", "json_schema"]
    json_schema: dict[str, Any] | None = None


class Addressed(Struct, kw_only=True):
    """The base of all requests: the name of the model that the request is for."""

    model: str | None = None


class Sampling(Addressed, kw_only=True):
    """The fields that completion and chat requests share."""

    n: Annotated[int, Meta(ge=1, le=128)] = 1
    temperature: Annotated[float, Meta(ge=0, le=2)] = 1.0
    top_p: Annotated[float, Meta(gt=0, le=1)] = 1.0
    top_k: Annotated[int, Meta(ge=-1)] = 0
    min_p: Annotated[float, Meta(ge=0, le=1)] = 0.0
    presence_penalty: Penalty = 0.0
    frequency_penalty: Penalty = 0.0
    repetition_penalty: Annotated[float, Meta(gt=0)] = 1.0
    logit_bias: dict[int, float] = msgspec.field(default_factory=dict)
    seed: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | None = None
    max_tokens: Count | None = None
    min_tokens: Count = 0
    stop: Text | tuple[Text, ...] = ()
    stop_token_ids: frozenset[int] = frozenset()
    ignore_eos: bool = False
    include_stop_str_in_output: bool = False
    skip_special_tokens: bool = True
    truncate_prompt_tokens: Annotated[int, Meta(ge=-1)] | None = None
    prompt_logprobs: Alternatives | None = None
    echo: bool = False
    stream: bool = False
    stream_options: StreamOptions | None = None
    cache_salt: Text | None = None
    response_format: ResponseFormat | None = None
    structured_outputs: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        if self.n > 1 and self.greedy:
            raise Refusal(f"n must be 1 at temperature 0, where all candidates are alike; got {self.n}", "n")
        if len(self.stops) > (limit := int(os.environ.get("VLLM_MAX_STOP_STRINGS", 4))):
            raise Malformed(f"stop has {len(self.stops)} strings, and VLLM_MAX_STOP_STRINGS allows {limit}", "stop")
        if self.stream_options is not None and not self.stream:
            raise Refusal("stream_options needs stream to be true", "stream_options")
        if self.prompt_logprobs and self.stream:
            raise Refusal("prompt_logprobs cannot be streamed", "prompt_logprobs")

    @property
    def greedy(self) -> bool:
        return self.temperature < 1e-5

    @property
    def structure(self) -> dict[str, Any] | None:
        """What the reply must conform to, in the form of `structured_outputs`."""
        match self.response_format:
            case ResponseFormat("json_object"):
                return {"json_object": True}
            case ResponseFormat("json_schema", wrapped):
                return {"json": (wrapped or {}).get("schema")}
        return self.structured_outputs

    @property
    def stops(self) -> tuple[str, ...]:
        return (self.stop,) if isinstance(self.stop, str) else self.stop

    @property
    def alternatives(self) -> int | None:
        """How many of the likeliest tokens to report beside each sampled token, or None for no log-probabilities."""
        return None


class CompletionRequest(Sampling, kw_only=True):
    """The body of a request to `/v1/completions`."""

    prompt: str | Annotated[list[int | str | list[int]], Meta(min_length=1)]
    max_tokens: Count | None = 16
    logprobs: Alternatives | None = None
    add_special_tokens: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_tokens == 0 and not self.echo:
            raise Refusal("max_tokens must be at least 1, unless echo is true", "max_tokens")
        if self.echo and self.prompt_logprobs is None:
            self.prompt_logprobs = self.logprobs

    @property
    def alternatives(self) -> int | None:
        return self.logprobs


class TextPart(Struct):
    """One part of a message whose content is a list."""

    type: Literal["text"]
    text: str


class Function(Struct):
    """A tool's function, as it is declared or as it is called."""

    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None
    arguments: str | None = None


class ToolCall(Struct):
    """A call in an assistant's message, or with no `id` a tool that a request offers."""

    function: Function
    id: str | None = None


class Message(Struct):
    """One message of a chat request."""

    role: str
    content: str | list[TextPart] | None = None
    name: str | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None
    reasoning: str | None = None

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.content) if isinstance(self.content, list) else self.content or ""


class ChatRequest(Sampling, kw_only=True):
    """The body of a request to `/v1/chat/completions`."""

    messages: Annotated[list[Message], Meta(min_length=1)]
    max_completion_tokens: Count | None = None
    logprobs: bool = False
    top_logprobs: Alternatives = 0
    add_special_tokens: bool = False
    add_generation_prompt: bool = True
    continue_final_message: bool = False
    chat_template_kwargs: dict[str, Any] = msgspec.field(default_factory=dict)
    tools: list[ToolCall] | None = None
    tool_choice: Literal["none", "auto", "required"] | dict[str, Any] = "auto"
    parallel_tool_calls: bool = True
    documents: list[dict[str, str]] | None = None
    reasoning_effort: str | None = None
    include_reasoning: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.tools and self.tool_choice == "auto":
            self.tool_choice = "none"
        if self.max_completion_tokens is not None:
            self.max_tokens = self.max_completion_tokens
        if self.max_tokens == 0:
            raise Refusal("max_tokens must be at least 1", "max_tokens")
        if self.top_logprobs and not self.logprobs:
            raise Refusal("top_logprobs needs logprobs to be true", "top_logprobs")
        if self.echo and self.logprobs and self.prompt_logprobs is None:
            self.prompt_logprobs = self.top_logprobs

    @property
    def alternatives(self) -> int | None:
        return self.top_logprobs if self.logprobs else None

    @property
    def structure(self) -> dict[str, Any] | None:
        """A call that the request insists on is a structure too."""
        schemas = {tool.function.name: tool.function.parameters or {"type": "object"} for tool in self.tools or ()}
        match self.tool_choice:
            case "none" | "auto":
                return super().structure
            case {"function": {"name": str(name)}} if name in schemas:
                return {"json": schemas[name]}
            case "required" if schemas:
                call = {"type": "object", "required": ["name", "arguments"], "additionalProperties": False}
                calls = [
                    call | {"properties": {"name": {"const": name}, "arguments": each}}
                    for name, each in schemas.items()
                ]
                shared = {name: each for schema in schemas.values() for name, each in schema.get("$defs", {}).items()}
                return {"json": {"type": "array", "minItems": 1, "items": {"anyOf": calls}, "$defs": shared}}
        raise Refusal("tool_choice must name one of tools", "tool_choice")

    @property
    def reply_role(self) -> str:
        return "assistant" if self.add_generation_prompt else self.messages[-1].role


R = TypeVar("R", bound=Addressed)


def parse_request(body: bytes, kind: type[R], defaults: dict[str, Any]) -> R:
    """Decodes and validates a request's body. Fields that are missing or null take the model's `defaults`, if any."""
    try:
        sent = msgspec.json.decode(body, type=dict[str, Any])
        if kind is ChatRequest and sent.get("messages", ()) is None:
            # vLLM fails on this before it checks the schema, so the error is not `Malformed`.
            raise Refusal("messages is null; send a list of messages", "messages")
        fields = {name: value for name, value in sent.items() if value is not None}
        request = msgspec.convert(defaults | fields, kind, strict=False)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        # vLLM does not report a value out of range as a schema error. msgspec tells the two apart only in its message.
        fault = Refusal if re.match(r"Expected `\w+` (of length )?[<>]", str(error)) else Malformed
        raise fault(f"invalid request: {error}") from error
    for name in UNSUPPORTED:
        if fields.get(name):
            raise Refusal(f"the CPU engine does not support {name}", name)
    return request
