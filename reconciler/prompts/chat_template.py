"""Finds and renders a model's own chat template as transformers does, to try a prompt without running a server."""

import json
import sys
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, ClassVar, NoReturn

from jinja2 import Template, TemplateSyntaxError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

MAX_RENDER_SECONDS = 5.0
_TOKENIZER_CONFIG, _DEFAULT, _NAMED = "tokenizer_config.json", "chat_template.jinja", "additional_chat_templates/"
_PROCESSOR_FILES = ("processor_config.json", "preprocessor_config.json")


@dataclass(frozen=True)
class ChatTemplate:
    """A model's default chat template, the file that holds it, and the special tokens that it may name.

    `is_read_by_server` is false for a template in a file that only a multimodal model's processor reads.
    """

    source: str
    file: str
    tokens: Mapping[str, object]
    is_read_by_server: bool = True

    def render(self, messages: Sequence[Mapping[str, object]], /, **variables: object) -> str:
        """The prompt for the next reply. Any failure raises ValueError."""
        template, usual = self._compiled, {"tools": None, "documents": None, "add_generation_prompt": True}
        try:
            with _time_limit(MAX_RENDER_SECONDS):
                return template.render({**self.tokens, **usual, **variables}, messages=messages)
        except Exception as error:  # A template is a program, and can fail in any way.
            raise ValueError(f"the model's chat template refuses this conversation: {error}") from None

    @cached_property
    def _compiled(self) -> Template:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols]
        )
        environment.filters["tojson"] = _to_json
        environment.globals |= {"raise_exception": _refuse, "strftime_now": datetime.now().astimezone().strftime}
        try:
            return environment.from_string(self.source)
        except TemplateSyntaxError as error:
            raise ValueError(f"line {error.lineno} of the chat template in {self.file} is wrong: {error}") from None
        except (RecursionError, SyntaxError):
            raise ValueError(f"the chat template in {self.file} is nested too deeply") from None


def read_chat_template(names: Collection[str], read: Callable[[str], bytes]) -> ChatTemplate | None:
    """The template that a server would use, given the names of a model's files. Raises ValueError for a damaged one."""

    def text(name: str) -> str:
        try:
            return read(name).decode()
        except UnicodeDecodeError:
            raise ValueError(f"{name} is not UTF-8") from None

    def fields(name: str) -> dict[str, Any]:
        try:
            return dict(json.loads(text(name))) if name in names else {}
        except (json.JSONDecodeError, TypeError) as error:
            raise ValueError(f"{name} is not a JSON object ({error})") from None

    config = fields(_TOKENIZER_CONFIG)
    tokens = config | ({} if "added_tokens_decoder" in config else fields("special_tokens_map.json"))
    for key in ("extra_special_tokens", "model_specific_special_tokens"):
        tokens |= more if isinstance(more := config.get(key), dict) else {}
    tokens = {
        name: value.get("content") if isinstance(value, dict) else value
        for name, value in tokens.items()
        if name.endswith("_token") and isinstance(value, str | dict)
    }
    # Any template file replaces all the templates in the tokenizer's config.
    files = [name for name in (f"{_NAMED}default.jinja", _DEFAULT) if name in names]
    of_tokenizer = [(name, text(name)) for name in files]
    if not any(name == _DEFAULT or name.startswith(_NAMED) for name in names):
        of_tokenizer.append((_TOKENIZER_CONFIG, _default_of(config.get("chat_template"))))
    of_processor = [
        (name, _default_of(fields(name).get("chat_template"))) for name in (_PROCESSOR_FILES[0], "chat_template.json")
    ]
    has_processor = any(name in names for name in _PROCESSOR_FILES)
    for file, source in (of_processor + of_tokenizer) if has_processor else (of_tokenizer + of_processor):
        if source:
            return ChatTemplate(source, file, tokens, has_processor or (file, source) in of_tokenizer)
    return None


def _default_of(templates: object) -> str:
    match templates:
        case str(source) | {"default": str(source)}:
            return source
        case list():
            named = (each for each in templates if isinstance(each, dict) and each.get("name") == "default")
            return _default_of(next(named, {}).get("template"))
    return ""


class _Generation(Extension):
    """The `generation` block, with which trainers mark the assistant's text. It renders as its body."""

    tags: ClassVar[set[str]] = {"generation"}  # type: ignore[misc]

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


def _to_json(
    value: object, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)


@contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    """Stops Python code in this thread that runs for too long. Jinja's sandbox has no such limit."""
    deadline, before = time.monotonic() + seconds, sys.gettrace()

    def watch(*_: object) -> Any:
        if time.monotonic() > deadline:
            raise TimeoutError(f"it takes more than {seconds:g} s")
        return watch

    sys.settrace(watch)
    try:
        yield
    finally:
        sys.settrace(before)
