"""Renders a model's own chat template as its server would, to show a prompt without running a server."""

import json
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any, NoReturn

from jinja2.sandbox import ImmutableSandboxedEnvironment

from reconciler.prompts.truncation import Turn


def chat_renderer(template: str | None, config: Mapping[str, Any]) -> Callable[[list[Turn]], str]:
    """Builds a function that renders messages with a model's chat template.

    `template` is chat_template.jinja, and `config` is tokenizer_config.json. Any failure raises ValueError.
    """
    source = template or config.get("chat_template")
    if isinstance(source, list):
        source = next((each["template"] for each in source if each["name"] == "default"), None)
    if not source:
        raise ValueError("the model has no chat template; give the submission a formatter")
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False} | options)
    names = {
        name: value.get("content") if isinstance(value, dict) else value
        for name, value in config.items()
        if name.endswith("_token") and value
    }
    names |= {"raise_exception": _refuse, "strftime_now": datetime.now(UTC).strftime, "tools": None}

    def render(turns: list[Turn]) -> str:
        try:
            return environment.from_string(source).render(names, messages=turns, add_generation_prompt=True)
        except Exception as error:  # A template is a program, and can fail in any way.
            raise ValueError(f"the model's chat template refuses this conversation: {error}") from None

    return render


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)
