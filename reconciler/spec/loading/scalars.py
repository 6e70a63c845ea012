"""Converts a scalar's text to the type that its field expects. YAML's own type inference plays no part."""

import math
import re

from reconciler.spec.defaults import Schema
from reconciler.spec.loading.wording import kinds

_NUMBER = re.compile(r"[-+]?(\d+(_\d+)*(\.\d*)?|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_HUB_ADDRESS = re.compile(
    r"(?:https?://)?(?:www\.)?(?:huggingface|hf)\.co/(?P<repo>[^/?#]+/[^/?#]+?)(?:\.git)?"
    r"(?:/(?:tree|commit)/(?P<revision>[^?#]+?))?/?(?:[?#].*)?",
    re.IGNORECASE,
)


def value_of(text: str, schema: Schema) -> str | float | bool | None:
    """Converts `text` to the type that `schema` expects.

    Text that cannot be converted is returned as text, for schema validation to reject.
    """
    kind, *others = kinds(schema)
    if kind == "string" and "pattern" not in schema and "enum" not in schema:
        return text
    # Stripping also keeps a pattern's $ from matching before a final line break.
    text = text.strip()
    if "null" in others and (not text or (text == "None" and kind != "string")):
        return None
    if kind == "boolean":
        return _BOOLEANS.get(text.lower(), text)
    if kind != "string":
        return _number(text, whole=kind == "integer")
    if schema.get("x-hub-address"):
        repo, revision = split_address(text)
        return repo if revision in (None, "main") else text
    return text.lower() if "enum" in schema else text


def split_address(text: str) -> tuple[str, str | None]:
    """Splits the URL of a model's page on the Hub into repo and revision. Any other text is taken as a repo."""
    address = _HUB_ADDRESS.fullmatch(text) if len(text) < 1000 else None
    return (address["repo"], address["revision"]) if address else (text, None)


def _number(text: str, whole: bool) -> float | str:
    if not _NUMBER.fullmatch(text) or not math.isfinite(number := float(text)):
        return text
    # Adding zero turns -0.0, which would change a digest, into 0.0.
    return int(number) if whole and number.is_integer() else number + 0.0
