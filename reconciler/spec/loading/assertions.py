"""Vets the regular expressions and JSON schemas of evaluation cases, without running or compiling any.

They come from pull requests, and even compiling a short pattern can take long. The gate runs them in a
process of its own.
"""

import json
import re
import warnings
from collections.abc import Iterator
from re import _parser  # type: ignore[attr-defined]
from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.validators import validator_for
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable

from reconciler.spec.fleet import printable
from reconciler.spec.loading.wording import quoted

MAX_PATTERN_CHARACTERS = 1000
MAX_SCHEMA_BYTES = 32 * 1024


class BadCase(Exception):
    """What is wrong with one case."""


class Vetting:
    """Vets the patterns and schemas of one set. Its distinct schemas share one limit on size."""

    def __init__(self) -> None:
        self._schemas: set[str] = set()

    def pattern(self, pattern: str) -> None:
        if len(pattern) > MAX_PATTERN_CHARACTERS:
            raise BadCase(f"a regular expression has at most {MAX_PATTERN_CHARACTERS:,} characters")
        try:
            with warnings.catch_warnings(action="ignore"):
                _check_look_behinds(_parser.parse(pattern))
        except (re.error, ValueError, OverflowError, RecursionError) as error:
            raise BadCase(f"{quoted(pattern)} is no regular expression: {printable(str(error))}") from None

    def schema(self, schema: Any) -> None:
        if not isinstance(schema, dict) or not isinstance(schema.get("$schema", ""), str):
            raise BadCase("the value of is-json must be a JSON schema, written as an object")
        if (text := json.dumps(schema, separators=(",", ":"))) in self._schemas:
            return
        if sum(map(len, self._schemas)) + len(text) > MAX_SCHEMA_BYTES:
            raise BadCase(f"the distinct schemas of a set take at most {MAX_SCHEMA_BYTES // 1024} KiB; simplify them")
        self._schemas.add(text)
        try:
            validator: Any = validator_for(schema, Draft202012Validator)
            validator.check_schema(schema, format_checker=None)
            keywords = list(_keywords(schema))
        except SchemaError as error:
            raise BadCase(f"the schema is invalid at {printable(error.json_path)}: {quoted(error.message)}") from None
        except (RecursionError, ValueError):
            raise BadCase("the schema is nested too deeply, or its $schema is no address") from None
        has_ids = any(name == "$id" for name, _ in keywords)  # which change what a pointer starts from
        for name, value in keywords:
            if name == "pattern":
                self.pattern(value)
            elif name in ("$ref", "$dynamicRef") and not value.startswith("#"):
                raise BadCase(f"{name} {quoted(value)} leaves the schema, and nothing is fetched; copy it into $defs")
            elif name == "$ref" and value.startswith("#/") and not has_ids and not _resolves(value, schema):
                raise BadCase(f"$ref {quoted(value)} names no part of the schema")


def _check_look_behinds(node: Any) -> None:
    """The one fault of a pattern that parsing it does not show."""
    if isinstance(node, tuple) and len(node) == 2 and (node[0] is _parser.ASSERT or node[0] is _parser.ASSERT_NOT):
        direction, inner = node[1]
        if direction < 0 and len(set(inner.getwidth())) > 1:
            raise ValueError("a look-behind must have a fixed width")
    for part in node if isinstance(node, tuple | list | _parser.SubPattern) else ():
        _check_look_behinds(part)


def _resolves(pointer: str, schema: Any) -> bool:
    try:
        Registry().resolver_with_root(Resource.opaque(schema)).lookup(pointer)
    except (Unresolvable, ValueError, TypeError):
        return False
    return True


def _keywords(value: Any) -> Iterator[tuple[str, str]]:
    """The keywords of a schema that hold a text, at any depth. Literal values are not searched."""
    if isinstance(value, list):
        for item in value:
            yield from _keywords(item)
    elif isinstance(value, dict):
        for name, item in value.items():
            if isinstance(item, str):
                yield name, item
            elif name not in ("const", "enum", "default", "examples"):
                if name == "patternProperties" and isinstance(item, dict):
                    yield from (("pattern", key) for key in item)
                yield from _keywords(item)
