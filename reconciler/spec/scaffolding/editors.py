"""The schemas for editors, widened so that an editor does not flag spellings that the loader accepts."""

import json
from collections.abc import Iterable
from typing import Any

from reconciler.spec.defaults import Schema, schema
from reconciler.spec.loading.wording import kinds

SCHEMAS_FOLDER = ".schemas"

_BOOLEANS = ("true", "false", "yes", "no", "on", "off")
_NUMBER = r"^\s*[-+]?[\d_.]+([eE][-+]?\d+)?\s*$"
_HUB_ADDRESS = r"(huggingface|hf)\.co/[^/]+/[^/]+"


def schema_files() -> dict[str, str]:
    """The text of each editor schema, by its path in the fleet."""
    # Nothing is required at the top, since the fleet's defaults may give any field.
    submission = {key: value for key, value in schema("submission").items() if key not in ("required", "$schema")}
    fields = schema("settings")["properties"]
    defaults = submission | {"description": fields["defaults"]["description"]}
    settings = schema("settings") | {"properties": fields | {"defaults": defaults}}
    # Draft 7 is the only draft that every editor supports.
    draft = {"$schema": "http://json-schema.org/draft-07/schema#"}
    return {
        f"{SCHEMAS_FOLDER}/{name}.json": json.dumps(_widened(strict) | draft, indent=2) + "\n"
        for name, strict in (("submission", submission), ("route", schema("route")), ("settings", settings))
    }


def modeline(name: str, top: str) -> str:
    """The comment that points an editor at the schema `name`.

    `top` is the relative path from the file's folder to the fleet's root.
    """
    return f"# yaml-language-server: $schema={top}/{SCHEMAS_FOLDER}/{name}.json\n"


def _widened(field: Schema) -> Schema:
    wide: dict[str, Any] = {key: value for key, value in field.items() if not key.startswith("x-")}
    types = kinds(field)
    if "properties" in field:
        wide["properties"] = {name: _widened(child) for name, child in field["properties"].items()}
    for key in ("items", "additionalProperties"):
        if isinstance(field.get(key), dict):
            wide[key] = _widened(field[key])

    if types[0] in ("object", "array"):
        short = kinds(field["properties"][field["x-shorthand"]])[:1] if "x-shorthand" in field else []
        types += ["null", *short, *["string"] * ("x-one-key" in field)]
    elif "enum" in field:
        types.append("string")
        wide["anyOf"] = [{"enum": wide.pop("enum")}, {"type": "string", "pattern": _in_any_case(field["enum"])}]
    elif types[0] == "string":
        types += ["number", "boolean"]
        if field.get("x-hub-address"):
            wide["pattern"] += f"|{_HUB_ADDRESS}"
    else:
        types.append("string")
        wide["pattern"] = _in_any_case(_BOOLEANS) if types[0] == "boolean" else _NUMBER
    return wide | {"type": list(dict.fromkeys(types))}


def _in_any_case(words: Iterable[object]) -> str:
    """A pattern that matches any of `words` in any letter case. JSON Schema patterns have no flag for that."""
    spelt = ("".join(f"[{letter.lower()}{letter.upper()}]" for letter in str(word)) for word in words)
    return f"^({'|'.join(spelt)})$"
