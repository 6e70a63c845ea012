"""Writes docs/reference.md from the schemas. Run it with `make docs`."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from reconciler.markdown import table
from reconciler.spec.defaults import Schema, schema
from reconciler.spec.loading.wording import expected, kinds

PAGE = Path(__file__).parents[1] / "docs/reference.md"

_INTRODUCTION = """\
# Field reference

<!-- `make docs` writes this page from schemas/. Edit those. -->

Every field of a [submission](#submission), a [route](#route), the [settings](#settings) and a [record](#record).
[The fleet repository](fleet.md) has examples, and says how files are read.
"""


def page() -> str:
    parts = [_INTRODUCTION]
    for name in ("submission", "route", "settings", "record"):
        parts += _section(schema(name), "", written=name != "record")
    return "\n".join(parts)


def _section(section: Schema, path: str, written: bool) -> Iterator[str]:
    """A table of the section's values, then its subsections. Files that people write have defaults."""
    yield f"### `{path}`\n" if path else f"## {section['title']}\n"
    yield _prose(section["description"]) + "\n"
    rows, nested = [], []
    for name, field in section["properties"].items():
        inner = f"{path}.{name}".lstrip(".")
        if "properties" in field:
            nested.append((field, inner))
            continue
        if "properties" in field.get("items", {}):
            nested.append(({"description": field["description"]} | field["items"], f"{inner}[]"))
        default = "Required" if name in section.get("required", ()) else _default(field)
        rows.append([f"`{name}`", _values(field), *([default] if written else []), _meaning(field)])
    if rows:
        yield table(["Field", "Values", *(["Default"] if written else []), "Meaning"], rows)
    for field, inner in nested:
        yield from _section(field, inner, written)


def _values(field: Schema) -> str:
    if "const" in field or "enum" in field:
        return ", ".join(map(_code, field.get("enum") or [field["const"]]))
    kind = kinds(field)[0]
    if kind == "array":
        return f"a list of up to {field['maxItems']}" if "maxItems" in field else "a list"
    if kind == "object":
        return field.get("x-form", "a section")
    length = f" of up to {field['maxLength']} characters" if "maxLength" in field and "x-form" not in field else ""
    nullable = ", or `null`" if "null" in kinds(field) else ""
    return _prose(expected(field)) + length + nullable


def _default(field: Schema) -> str:
    return "" if field.get("default") is None else _code(field["default"])


def _meaning(field: Schema) -> str:
    text = _prose(field["description"])
    if names := field.get("x-placeholders"):
        text += " Placeholders: " + ", ".join(f"`{{{name}}}`" for name in names) + "."
    return text


def _code(value: object) -> str:
    bare = isinstance(value, str) and re.fullmatch(r"[\w./:@-]+", value)
    return f"`{value if bare else json.dumps(value)}`".replace("|", r"\|")


def _prose(text: str) -> str:
    return re.sub(r"[\\<>*|\[\]]", r"\\\g<0>", text)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
