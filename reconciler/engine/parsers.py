"""Takes a chat reply's text apart into reasoning, content and tool calls, as vLLM's commonest parsers do."""

import json
import re
import uuid
from dataclasses import dataclass
from typing import Any

TOOL_PARSERS, REASONING_PARSERS = ("hermes",), ("deepseek_r1", "qwen3")
_THINK, _THOUGHT, _CALL = "<think>", "</think>", "<tool_call>"
_CALLS = re.compile(r"<tool_call>(.*?)(?:</tool_call>|\Z)", re.DOTALL)


@dataclass(frozen=True)
class Parsed:
    reasoning: str
    content: str
    tool_calls: list[dict[str, Any]]


@dataclass(frozen=True)
class Parser:
    """How the replies to one request are read.

    `is_thinking` means that the prompt has opened the reasoning already. `tool_choice` is as in the request: for any
    value but auto and none, a grammar has made the whole reply the call.
    """

    reasons: bool = False
    is_thinking: bool = False
    tool_choice: str | dict[str, Any] = "none"

    def parse(self, text: str, is_whole: bool) -> Parsed:
        """As the text grows, so does each part. What may yet turn out to be a tag or a call is held back."""
        reasoning = ""
        if self.reasons and (self.is_thinking or text.startswith(_THINK)):
            reasoning, is_closed, text = text.removeprefix(_THINK).partition(_THOUGHT)
            reasoning = reasoning if is_closed or is_whole else _before_partial(reasoning, _THOUGHT)
        elif self.reasons and not is_whole and _THINK.startswith(text):
            text = ""
        if self.tool_choice == "none":
            return Parsed(reasoning, text, [])
        content = text.partition(_CALL)[0] if self.tool_choice == "auto" else ""
        if not is_whole:
            return Parsed(reasoning, _before_partial(content, _CALL), [])
        calls = self._calls(text)
        return Parsed(reasoning, content if calls else text, calls)

    def _calls(self, text: str) -> list[dict[str, Any]]:
        """A call that was cut short, or is not JSON, stays text."""
        try:
            match self.tool_choice:
                case "auto":
                    found = [json.loads(call) for call in _CALLS.findall(text)]
                case {"function": {"name": name}}:
                    found = [{"name": name, "arguments": json.loads(text)}]
                case _:
                    found = json.loads(text)
            functions = [
                {"name": each["name"], "arguments": json.dumps(each["arguments"], ensure_ascii=False)} for each in found
            ]
        except (ValueError, KeyError, TypeError, RecursionError):
            return []
        return [{"id": f"chatcmpl-tool-{uuid.uuid4().hex}", "type": "function", "function": each} for each in functions]


def _before_partial(text: str, tag: str) -> str:
    return text[
        : next((at for at in range(max(len(text) - len(tag), 0), len(text)) if tag.startswith(text[at:])), None)
    ]
