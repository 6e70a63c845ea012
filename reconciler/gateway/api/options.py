"""The allow-list: which fields of a request go on to the model's server, beside its prompt and its sampling.

A field that vLLM acts on is passed on or refused. Any other is ignored, as vLLM ignores it, and named in a header.
"""

import sys
from dataclasses import dataclass, field
from typing import Annotated, Any

from msgspec import Meta, Struct

from reconciler.gateway.api.bodies import Json, take
from reconciler.gateway.api.sampling import Sampling
from reconciler.gateway.errors import Refusal
from reconciler.prompts.body import Chat
from reconciler.spec.submission import RESERVED_TEMPLATE_VARIABLES, Submission

# The server checks the values of these.
_DECODING = (
    *("logit_bias", "min_tokens", "ignore_eos", "stop_token_ids", "allowed_token_ids", "bad_words", "cache_salt"),
    *("include_stop_str_in_output", "skip_special_tokens", "spaces_between_special_tokens", "thinking_token_budget"),
    *("response_format", "structured_outputs", "repetition_detection", "add_special_tokens"),
)
# These change what a chat template renders, so a count of tokens needs them too.
TEMPLATE_FIELDS = (
    *("tools", "documents", "chat_template_kwargs", "reasoning_effort"),
    *("add_generation_prompt", "continue_final_message"),
)
_OF_CHAT = (*TEMPLATE_FIELDS, "tool_choice", "parallel_tool_calls", "include_reasoning", "logprobs", "top_logprobs")
_OF_TEXT = ("logprobs", "echo", "prompt_logprobs")
# vLLM now ignores these names. They stand for fields of `structured_outputs`.
_GUIDED = {f"guided_{name}": name for name in ("json", "regex", "choice", "grammar", "whitespace_pattern")}
_REFUSED = dict.fromkeys(("functions", "function_call"), "Use tools and tool_choice.") | dict.fromkeys(
    (
        *("chat_template", "kv_transfer_params", "ec_transfer_params", "vllm_xargs", "prompt_embeds", "mm_payload"),
        *("suffix", "audio", "web_search_options", "use_beam_search", "truncation_side", "logprob_token_ids"),
        *("return_token_ids", "return_tokens_as_token_ids", "return_token_offsets", "return_prompt_text"),
        *("watermarking", "echo", "prompt_logprobs"),
    ),
    "Leave it out.",
)
# Values that ask for nothing but what happens anyway.
_USUAL = {"add_generation_prompt": True, "include_reasoning": True, "response_format": {"type": "text"}}
_READ_ELSEWHERE = frozenset(
    {"model", "stream", "stream_options", "user", "truncate_prompt_tokens"}.union(Sampling.__struct_fields__, _GUIDED)
)


class _Checked(Struct):
    """The fields whose values the gateway itself reads."""

    tools: list[Json] | None = None
    structured_outputs: Json | None = None
    chat_template_kwargs: Json | None = None
    logprobs: bool | Annotated[int, Meta(ge=0)] | None = None
    top_logprobs: Annotated[int, Meta(ge=0)] | None = None
    truncate_prompt_tokens: Annotated[int, Meta(ge=-1)] | None = None


@dataclass(frozen=True)
class Options:
    """`passed` goes on to the server. `window` is the client's own `truncate_prompt_tokens`, where -1 is any size."""

    passed: Json = field(default_factory=dict)
    ignored: tuple[str, ...] = ()
    window: int | None = None

    @property
    def is_structured(self) -> bool:
        """Whether a reply has a structure, or may be a call, that a stopping word would break."""
        may_call = "tools" in self.passed and self.passed.get("tool_choice") != "none"
        return may_call or "response_format" in self.passed or "structured_outputs" in self.passed

    def for_template(self, submission: Submission) -> Json:
        """The fields for a model's own chat template. Refuses tools that its server could not parse."""
        args, choice = submission.serving.args, self.passed.get("tool_choice", "auto")
        has_parser = "tool-call-parser" in args and (choice != "auto" or args.get("enable-auto-tool-choice"))
        if "tools" in self.passed and choice != "none" and not has_parser:
            flags = "enable-auto-tool-choice: true and a tool-call-parser, such as hermes,"
            raise _unsupported("tools", f'"{submission.id}" cannot call tools. Set {flags} in its serving.args.')
        variables = submission.generation_params.chat_template_kwargs | self.passed.get("chat_template_kwargs", {})
        return self.passed | ({"chat_template_kwargs": variables} if variables else {})

    def for_formatter(self, submission: Submission, chat: Chat) -> Json:
        """The fields for a chat that goes to the server as text. Refuses what only a chat template can do."""
        fields = dict(self.passed)
        if "tools" in fields or chat.uses_tools:
            advice = "Remove its formatter, and set enable-auto-tool-choice and tool-call-parser in its serving.args."
            raise _unsupported("tools", f'"{submission.id}" has a formatter, which has no place for tools. {advice}')
        alternatives = fields.pop("top_logprobs", 0)
        if fields.pop("logprobs", False):
            fields["logprobs"] = alternatives
        fields.pop("include_reasoning", None)  # no reasoning is set apart from a text
        if name := next((name for name in TEMPLATE_FIELDS if name in fields), None):
            raise _unsupported(name, f'"{submission.id}" has a formatter, so {name} has no chat template to act on.')
        return fields


def read_options(fields: Json, is_chat: bool) -> Options:
    checked, allowed = take(fields, _Checked), (*_DECODING, *(_OF_CHAT if is_chat else _OF_TEXT))
    of_prompt = Chat.__struct_fields__ if is_chat else ("prompt",)
    passed, ignored = {}, []
    for name, value in fields.items():
        if name in _READ_ELSEWHERE or name in of_prompt or _asks_nothing(name, value):
            continue
        if name in allowed:
            passed[name] = value
        elif name in _REFUSED or name == "tools":
            advice = _REFUSED.get(name, "Use /v1/chat/completions.")
            raise _unsupported(name, f"The gateway does not support {name} here. {advice}")
        else:
            ignored.append(name)
    if guided := {new: fields[old] for old, new in _GUIDED.items() if fields.get(old) is not None}:
        passed["structured_outputs"] = guided | (checked.structured_outputs or {})
    if "tools" not in passed:
        passed.pop("parallel_tool_calls", None)
        if passed.pop("tool_choice", "none") not in ("none", "auto"):
            raise Refusal(400, "invalid_request", "tool_choice names a tool, and tools lists none.", "tool_choice")
    if reserved := RESERVED_TEMPLATE_VARIABLES.intersection(checked.chat_template_kwargs or ()):
        raise _unsupported("chat_template_kwargs", f"chat_template_kwargs may not set {min(reserved)}.")
    window = checked.truncate_prompt_tokens
    return Options(passed, tuple(ignored), sys.maxsize if window == -1 else window or None)


def _asks_nothing(name: str, value: Any) -> bool:
    if name in _USUAL or value is None:
        return value is None or value == _USUAL[name]
    is_off_by_default = name in (*_REFUSED, "logprobs", "continue_final_message", "ignore_eos")
    return value in ([], {}, "") or (value is False and is_off_by_default)


def _unsupported(name: str, message: str) -> Refusal:
    return Refusal(400, "unsupported_parameter", message, name)
