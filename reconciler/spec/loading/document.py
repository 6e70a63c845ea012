"""Reads one YAML file against its schema, and reports each problem with its line and column."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from jsonschema import Draft202012Validator, ValidationError

from reconciler.spec.defaults import Schema
from reconciler.spec.fleet import Finding, Severity, printable
from reconciler.spec.loading.scalars import split_address, value_of
from reconciler.spec.loading.syntax import Node, Place, Unreadable, parse
from reconciler.spec.loading.wording import Field, dotted, expected, kinds, quoted, suggestion, unknown_field

_LEFT_OUT = object()


@dataclass(frozen=True, eq=False)
class Document:
    """A file after validation against its schema.

    `values` holds only the valid fields. `faulty` names the invalid fields, with () for the whole file. The findings
    have no path yet.
    """

    values: Mapping[str, Any]
    places: Mapping[Field, Place]
    faulty: frozenset[Field]
    findings: tuple[Finding, ...]

    def is_faulty(self, field: Field) -> bool:
        """Whether the field, or a section that contains it, is invalid."""
        return any(field[:length] in self.faulty for length in range(len(field) + 1))


def read_document(data: bytes, schema: Schema) -> Document:
    """Parses a file and validates it against `schema`.

    Missing required fields are not reported, since the fleet's defaults may supply them.
    """
    reader = _Reader(schema)
    values: Any = _LEFT_OUT
    try:
        if root := parse(data):
            values = reader.value(root, schema, (), root.place)
    except Unreadable as error:
        reader.refuse((), str(error), error.place)
    values = {} if values is _LEFT_OUT else values
    return Document(values, reader.places, frozenset(reader.faulty), tuple(reader.findings))


class _Reader:
    def __init__(self, root: Schema) -> None:
        self._root = root
        self.places: dict[Field, Place] = {}
        self.faulty: set[Field] = set()
        self.findings: list[Finding] = []

    def value(self, node: Node, schema: Schema, field: Field, place: Place) -> Any:
        self.places[field] = place
        kind = kinds(schema)[0]
        if (name := schema.get("x-shorthand")) and node.pairs is None and node.items is None:
            short = self.value(node, schema["properties"][name], (*field, name), place)
            return short if short is _LEFT_OUT else {name: short}
        if node.is_null and kind in ("object", "array"):
            # A heading whose fields are all commented out still asks for the section. A written null does not.
            return {} if schema.get("x-may-be-empty") and not node.text else _LEFT_OUT
        if "x-one-key" in schema and node.text is not None:
            return {node.text.strip(): schema["x-one-key"]}
        if kind == "object" and node.pairs is not None:
            return self._section(node, schema, field) or ({} if schema.get("x-may-be-empty") else _LEFT_OUT)
        if kind == "array" and node.items is not None:
            value = self._list(node.items, schema, field)
        elif kind not in ("object", "array") and node.text is not None:
            value = self._scalar(node, node.text, schema, field)
        else:
            return self.refuse(field, _wrong_shape(node, schema, field))
        if value is _LEFT_OUT:
            return value
        if error := next(Draft202012Validator(schema).iter_errors(value), None):
            return self.refuse(field, _violation(error, node.text or "", schema, field))
        return value

    def refuse(self, field: Field, message: str, place: Place | None = None) -> object:
        self.faulty.add(field)
        self._report("error", field, message, place)
        return _LEFT_OUT

    def _report(self, severity: Severity, field: Field, message: str, place: Place | None = None) -> None:
        line, column = place or self.places[field]
        self.findings.append(Finding("", line, column, severity, printable(dotted(field)[:200]), message))

    def _section(self, node: Node, schema: Schema, at: Field) -> dict[str, Any]:
        values = {}
        entries = self._entries(node, at)
        for name, (key, child) in entries.items():
            field = (*at, name)
            if not (rule := schema.get("properties", {}).get(name) or schema["additionalProperties"]):
                self.refuse(field, unknown_field(name, schema, self._root), key.place)
            elif (value := self.value(child, rule, field, key.place)) is not _LEFT_OUT:
                values[name] = value
        if at and isinstance(at[-1], int) and (missing := set(schema.get("required", ())) - values.keys()):
            for name in sorted(missing - entries.keys()):
                self.refuse(at, f"{dotted(at)} has no {name}; add one")
            return {}
        return values

    def _entries(self, node: Node, at: Field) -> dict[str, tuple[Node, Node]]:
        own: dict[str, tuple[Node, Node]] = {}
        merged: dict[str, tuple[Node, Node]] = {}
        for key, child in node.pairs or ():
            if key.text is None:
                self._report("error", at, "a field's name must be text, not a list or a section", key.place)
            elif key.text == "<<" and not key.style:
                for source in child.items or (child,):
                    if source.pairs is None:
                        self._report("error", at, "<< must be given a section to merge", key.place)
                    merged = self._entries(source, at) | merged
            elif key.text in own:
                first = own[key.text][0].place[0]
                message = f"{quoted(key.text)} is given twice, first on line {first}; keep one"
                self.refuse((*at, key.text), message, key.place)
            else:
                own[key.text] = (key, child)
        return merged | own

    def _list(self, items: tuple[Node, ...], schema: Schema, field: Field) -> Any:
        if len(items) > schema["maxItems"]:
            return self.refuse(field, f"{dotted(field)} has {len(items)} entries; the limit is {schema['maxItems']}")
        values = [self.value(item, schema["items"], (*field, index), item.place) for index, item in enumerate(items)]
        return _LEFT_OUT if _LEFT_OUT in values else values

    def _scalar(self, node: Node, text: str, schema: Schema, field: Field) -> Any:
        name = dotted(field)
        if node.is_null and "null" in kinds(schema):
            return None
        if node.is_null and not (text and isinstance(field[-1], int)):
            free_text = expected(schema) == "text"
            wanted = "text in quotes (outside them, # starts a comment)" if free_text else expected(schema)
            return self.refuse(field, f"{name} has no value; remove it, or give {wanted}")
        if "\0" in text:
            return self.refuse(field, f"{name} holds a NUL character; remove it")
        if schema.get("x-line-breaks") and node.style != '"' and "\\n" in text:
            message = f'\\n in {name} is a backslash and an n; for a line break, put the text in double quotes: "\\n"'
            self._report("warning", field, message)
        return value_of(text, schema)


def _wrong_shape(node: Node, schema: Schema, field: Field) -> str:
    if not field:
        return 'the file must hold fields, one "name: value" on each line, with a space after the colon'
    found = quoted(node.text) if node.text is not None else "a list" if node.items is not None else "a section"
    hint = "; put a text that holds a colon, braces or brackets in quotes" if expected(schema) == "text" else ""
    return f"{dotted(field)} must be {expected(schema)}, not {found}{hint}"


def _violation(error: ValidationError, typed: str, schema: Schema, field: Field) -> str:
    name = dotted(field)
    if error.validator == "maxLength":
        return f"{name} has {len(typed)} characters; the limit is {schema['maxLength']}"
    if error.validator == "minLength":
        return f"{name} must not be empty"
    hint = suggestion(typed, map(str, schema.get("enum", ()))) if kinds(schema)[0] == "string" else ""
    if kinds(schema)[0] in ("number", "integer") and re.fullmatch(r"[-+]?\d+,\d+", typed):
        hint = "; write a number with a decimal point and no commas"
    if schema.get("x-hub-address") and (revision := split_address(typed.strip())[1]):
        hint = f"; move {quoted(revision)} to the field revision"
    return f"{name} must be {expected(schema)}, not {quoted(typed)}{hint}"
