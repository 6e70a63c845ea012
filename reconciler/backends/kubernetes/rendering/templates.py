"""Renders the packaged templates, or a fleet's own, so that no string value can change a manifest's structure.

String values never reach the YAML parser. Each is rendered as a word of hex digits, and put back into the parsed
document. So `{{ text }}` is correct in any position, with or without quotes around it.
"""

import json
import re
import traceback
from collections.abc import Mapping, Sequence
from functools import lru_cache
from importlib.resources import files
from typing import Any

import jinja2
import msgspec
import yaml
from jinja2.sandbox import ImmutableSandboxedEnvironment
from markupsafe import Markup

from reconciler.core.types.plans import Document
from reconciler.faults import Terminal
from reconciler.spec.fleet import MAX_FILE_BYTES, TEMPLATES_FOLDER, File

JOB, ADDRESS = "job.yaml.j2", "service.yaml.j2"
OF_KIND = {
    "Job": JOB,
    "InferenceService": "inferenceservice.yaml.j2",
    "Deployment": "deployment.yaml.j2",
    "Service": ADDRESS,
    "PodDisruptionBudget": "pdb.yaml.j2",
    "HorizontalPodAutoscaler": "hpa.yaml.j2",
    "ScaledObject": "scaledobject.yaml.j2",
}
_KINDS = {name: kind for kind, name in OF_KIND.items()}
NAMES = tuple(_KINDS)
# A copy of a packaged template includes these too.
_PARTS = ("_server_pod.yaml.j2", "_mirror.yaml.j2")
# In these fields the kubelet would expand $(NAME) to a variable, which may hold a secret. It reads $$ as one dollar.
_EXPANDED = ("command", "args", "env")
_WORD = re.compile(r"text_0x((?:[0-9a-f]{2})*)_")


class TemplateError(Terminal):
    """A template does not render to a valid manifest. It carries the template's path and, if known, the line."""

    def __init__(self, name: str, line: int | None, cause: str) -> None:
        self.path, self.line, self.cause = f"{TEMPLATES_FOLDER}/{name}", line, cause
        super().__init__("TemplateError", f"{self.path}{f':{line}' if line else ''}: {cause}. Mend the template.")


class Templates:
    """The packaged manifest templates, with a fleet's overrides."""

    def __init__(self, overrides: Mapping[str, File]) -> None:
        self._overrides = overrides
        self._packaged = _environment(jinja2.FunctionLoader(_packaged_source))
        self._own = _environment(jinja2.FunctionLoader(self._own_source))

    def render(self, name: str, **variables: object) -> Document:
        """Renders the template `name`.

        An override with a `kind` replaces the packaged one, and any other patches it.
        """
        plain = msgspec.json.decode(msgspec.json.encode(variables))
        document = _render(self._own, name, plain) if name in self._overrides else {}
        if "kind" not in document:
            document = _patched(_render(self._packaged, name, plain), document)
        if document.get("kind") != _KINDS[name] or not isinstance(document.get("spec"), dict):
            raise TemplateError(name, None, f"it must give one {_KINDS[name]} with a spec")
        return document

    def _own_source(self, name: str) -> tuple[str, str, None] | None:
        if (file := self._overrides.get(name)) is None:
            return _packaged_source(name) if name in _PARTS else None
        if file.is_link:
            raise TemplateError(name, 1, "symbolic links are not followed")
        if len(file.data) > MAX_FILE_BYTES:
            raise TemplateError(name, 1, f"it is over the limit of {MAX_FILE_BYTES // 1024} KiB")
        return file.data.decode("utf-8-sig"), name, None


def _packaged_source(name: str) -> tuple[str, str, None]:
    return files("reconciler").joinpath(TEMPLATES_FOLDER, name).read_text(encoding="utf-8"), name, None


def _environment(loader: jinja2.BaseLoader) -> jinja2.Environment:
    # Autoescaping is on only so that a macro's output can be told from a string value. Nothing is escaped for HTML.
    environment = ImmutableSandboxedEnvironment(
        loader=loader,
        undefined=jinja2.StrictUndefined,
        autoescape=True,
        finalize=_as_yaml,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {"tojson": lambda value: Markup(json.dumps(_encode_strings(value))), "cores": _cores}
    return environment


def _render(environment: jinja2.Environment, name: str, variables: dict[str, Any]) -> Document:
    try:
        document = _parsed(environment.get_template(name).render(variables))
    except TemplateError:
        raise
    except yaml.MarkedYAMLError as error:
        raise TemplateError(name, None, f"what it renders is not YAML: {error.problem}") from None
    except UnicodeDecodeError:
        raise TemplateError(name, 1, "it is not UTF-8; save it as that") from None
    except Exception as error:  # a template is a program, and can fail in any way
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.endswith(".j2")]
        at = (frames[-1].filename, frames[-1].lineno) if frames else (name, None)
        raise TemplateError(*at, str(error).rstrip(".") or type(error).__name__) from None
    if not isinstance(document, dict | None):
        raise TemplateError(name, None, f"it must give one {_KINDS[name]}, or a patch of one")
    return document or {}


def _parsed(rendered: str) -> Any:
    """Parses rendered YAML and restores its string values.

    Parsing is the slow part, so it is cached: with the strings replaced by numbers, most submissions render the same
    text.
    """
    numbers: dict[str, int] = {}
    outline = _WORD.sub(lambda word: f"text_0x{numbers.setdefault(word[1], len(numbers)):08x}_", rendered)
    return _decode_strings(_outline(outline), [bytes.fromhex(digits).decode() for digits in numbers])


@lru_cache(maxsize=64)
def _outline(text: str) -> object:
    return yaml.load(text, Loader=yaml.CSafeLoader)


def _as_yaml(value: object) -> Markup:
    if isinstance(value, Markup):
        return value
    encoded = _encode_strings(value)
    return Markup(encoded if isinstance(encoded, str) else json.dumps(encoded))


def _encode_strings(value: object) -> object:
    match value:
        case jinja2.Undefined():
            return str(value)  # raises, unless it is the missing else of an inline if
        case str():
            return f"text_0x{value.encode().hex()}_"
        case dict():
            return {_encode_strings(key): _encode_strings(item) for key, item in value.items()}
        case list() | tuple():
            return [_encode_strings(item) for item in value]
    return value


def _decode_strings(value: object, texts: Sequence[str], dollar: str = "$") -> Any:
    match value:
        case str():
            if "text_0x" not in value:
                return value
            return _WORD.sub(lambda word: texts[int(word[1], 16)].replace("$", dollar), value)
        case dict():
            return {
                _decode_strings(str(key), texts): _decode_strings(item, texts, "$$" if key in _EXPANDED else dollar)
                for key, item in value.items()
            }
        case list():
            return [_decode_strings(item, texts, dollar) for item in value]
        case bool() | int() | float() | None:
            return value
    raise ValueError(f"YAML reads {value} as a {type(value).__name__}; put it in quotes")


def _patched(under: Any, over: Any) -> Any:
    """Patches as kustomize does: maps merge, null removes, lists of named items merge by name, the rest is replaced."""
    if isinstance(under, dict) and isinstance(over, dict):
        merged = under | {key: _patched(under.get(key), value) for key, value in over.items()}
        return {key: value for key, value in merged.items() if value is not None}
    if over and _is_named(under) and _is_named(over):
        return list(_patched(*({item["name"]: item for item in items} for items in (under, over))).values())
    return over


def _is_named(items: object) -> bool:
    return isinstance(items, list) and all(isinstance(i, dict) and isinstance(i.get("name"), str) for i in items)


def _cores(count: float) -> str:
    """Formats a CPU quantity as the API server writes it back."""
    thousandths = round(count * 1000)
    return f"{thousandths}m" if thousandths % 1000 else str(thousandths // 1000)
