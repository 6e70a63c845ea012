"""Phrases for validation messages: what a schema expects, and what the author may have meant."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches

from reconciler.spec.defaults import Schema
from reconciler.spec.fleet import printable

Field = tuple[str | int, ...]

_KINDS = {
    "string": "text",
    "number": "a number",
    "integer": "a whole number",
    "boolean": "true or false",
    "array": 'a list, such as ["a", "b"]',
    "object": 'a section of "name: value" lines',
}


def dotted(field: Field) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in field).removeprefix(".")


def quoted(text: str) -> str:
    """Quotes user input for a message, escaped and cut to 80 characters."""
    return f'"{printable(text[:80])}{"..." if len(text) > 80 else ""}"'


def kinds(schema: Schema) -> list[str]:
    """The JSON types that a field takes, its main one first."""
    return [schema["type"]] if isinstance(schema["type"], str) else list(schema["type"])


def expected(schema: Schema) -> str:
    """Describes the values that a field accepts, such as "a number from 0 to 1"."""
    if "enum" in schema:
        *others, last = map(str, schema["enum"])
        return f"{', '.join(others)} or {last}" if others else last
    if "x-form" in schema:
        return str(schema["x-form"])
    kind = _KINDS[kinds(schema)[0]]
    if "minimum" in schema and "maximum" in schema:
        return f"{kind} from {schema['minimum']} to {schema['maximum']}"
    bounds = {"minimum": "of at least", "exclusiveMinimum": "above", "maximum": "at most"}
    limits = " and ".join(f"{words} {schema[name]}" for name, words in bounds.items() if name in schema)
    return f"{kind} {limits}".strip()


def suggestion(text: str, choices: Iterable[str], cutoff: float = 0.7) -> str:
    """A "did you mean" ending for a message, or an empty string if no choice is close to `text`."""
    lowered = {choice.lower(): choice for choice in choices}
    close = get_close_matches(text[:100].lower(), lowered, n=1, cutoff=cutoff)
    return f"; did you mean {quoted(lowered[close[0]])}?" if close else ""


def unknown_field(name: str, section: Schema, root: Schema) -> str:
    """The message for a field that `section` does not have, with a guess at what was meant or where it belongs."""
    known = section["properties"]
    unknown = f"unknown field {quoted(name)}"
    if noun := section.get("x-allow-list"):
        unknown = f"the {noun} {quoted(name)} is not allowed"
    if ":" in name and name.partition(":")[0] in known:
        return f"{unknown}; put a space after the colon"
    if homes := [field[:-1] for field in _fields(root) if field[-1] == name]:
        places = (f"under {dotted(home)}" if home else "at the top level" for home in homes)
        return f"{unknown} here; it belongs {' or '.join(places)}"
    if close := suggestion(name, known, cutoff=0.8 if noun else 0.7):
        return unknown + close
    elsewhere = {str(field[-1]): field for field in _fields(root)}
    if not noun and (names := get_close_matches(name[:100].lower(), elsewhere, n=1, cutoff=0.85)):
        home = elsewhere[names[0]][:-1]
        return f"{unknown}; did you mean {quoted(names[0])}, {f'under {dotted(home)}' if home else 'at the top level'}?"
    return f"{unknown}; the allowed {noun or 'field'}s are {', '.join(known)}"


def _fields(section: Schema, at: Field = ()) -> Iterator[Field]:
    for name, schema in section.get("properties", {}).items():
        yield (*at, name)
        yield from _fields(schema, (*at, name))
