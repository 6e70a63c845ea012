"""Parses YAML into nodes that keep their position and their original text, within limits on size and depth."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import yaml

from reconciler.spec.fleet import MAX_FILE_BYTES
from reconciler.spec.loading.wording import quoted

MAX_DEPTH = 20
MAX_NODES = 2000

_STANDARD = "tag:yaml.org,2002:"
_TAGS = {None, "!", *(_STANDARD + name for name in ("str", "int", "float", "bool", "null", "seq", "map"))}
_HINTS = {
    "nesting depth": f"the limit is {MAX_DEPTH} levels",
    "escape character": "in double quotes, write a backslash as \\\\",
    "Unicode character escape": "write the character itself",
    "expected ':'": 'write a field as "name: value"',
    "mapping values": 'check the indentation, put a space after each field\'s colon, and quote a text that holds ": "',
    "end of stream": "close the quote",
    "expected ','": "close the bracket, and put a text that holds brackets or braces in quotes",
}
_LINE_HINTS = {
    rb"^ *\t": "indent with spaces, not tabs",
    rb"^```": "remove the Markdown fence",
    rb"\xc2\xa0": "this line holds a no-break space; type an ordinary one",
}

Place = tuple[int, int]


@dataclass(frozen=True)
class Node:
    """A YAML scalar (`text`), list (`items`) or mapping (`pairs`).

    `style` is a scalar's quote or block indicator, and empty for a plain scalar.
    """

    place: Place
    text: str | None = None
    style: str = ""
    items: tuple["Node", ...] | None = None
    pairs: tuple[tuple["Node", "Node"], ...] | None = None

    @property
    def is_null(self) -> bool:
        return not self.style and self.text in ("", "~", "null", "Null", "NULL")


class Unreadable(Exception):
    """A file that is not valid YAML or exceeds a limit, with the position of the problem."""

    def __init__(self, place: Place, message: str) -> None:
        super().__init__(message)
        self.place = place


def parse(data: bytes) -> Node | None:
    """Parses the file's single YAML document. Returns None if the file is empty."""
    if len(data) > MAX_FILE_BYTES:
        raise Unreadable((1, 1), f"the file is larger than the limit of {MAX_FILE_BYTES // 1024} KiB")
    try:
        return _Composer(data).document()
    except yaml.reader.ReaderError as error:
        before = data[: error.position].split(b"\n")
        message = f"the file is not plain text in UTF-8 ({error.reason}); save it as UTF-8"
        raise Unreadable((len(before), len(before[-1]) + 1), message) from None
    except UnicodeDecodeError:
        raise Unreadable((1, 1), "a tag (a word that starts with !) has an invalid % escape; remove it") from None
    except yaml.MarkedYAMLError as error:
        raise _explained(error, data) from None


class _Composer:
    """Builds nodes from PyYAML's events, within limits.

    PyYAML's own composer has no limits, and deep nesting overflows its C stack.
    """

    def __init__(self, data: bytes) -> None:
        self._events: Iterator[Any] = yaml.parse(data, yaml.CBaseLoader)
        self._anchors: dict[str, tuple[Node, int, int]] = {}
        self._nodes = 0
        self._characters = 0

    def document(self) -> Node | None:
        found = None
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                node = self._node(next(self._events), depth=0)
                if node.is_null:
                    continue
                if found:
                    raise Unreadable(_place(event.start_mark), "a second document starts here; give each its own file")
                found = node
        return found

    def _node(self, event: yaml.NodeEvent, depth: int) -> Node:
        place = _place(event.start_mark)
        if depth > MAX_DEPTH:
            raise Unreadable(place, f"the nesting is deeper than the limit of {MAX_DEPTH} levels")
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), place)
        tag = getattr(event, "tag", None)
        if tag not in _TAGS:
            shown = quoted(str(tag).replace(_STANDARD, "!!"))
            raise Unreadable(place, f"the tag {shown} is not allowed; remove it, or put the text in quotes")
        nodes, characters = self._nodes, self._characters
        if isinstance(event, yaml.ScalarEvent):
            self._count(place, 1, len(event.value))
            node = Node(place, event.value, event.style or ("'" if tag == _STANDARD + "str" else ""))
        else:
            self._count(place, 1, 0)
            children = self._children(depth + 1)
            if isinstance(event, yaml.SequenceStartEvent):
                node = Node(place, items=children)
            else:
                node = Node(place, pairs=tuple(zip(children[::2], children[1::2], strict=True)))
        if event.anchor:
            self._anchors[event.anchor] = (node, self._nodes - nodes, self._characters - characters)
        return node

    def _children(self, depth: int) -> tuple[Node, ...]:
        children = []
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            children.append(self._node(event, depth))
        return tuple(children)

    def _alias(self, name: str, place: Place) -> Node:
        if name not in self._anchors:
            message = f"the alias {quoted('*' + name)} names no finished anchor; if it is text, put it in quotes"
            raise Unreadable(place, message)
        node, nodes, characters = self._anchors[name]
        self._count(place, nodes, characters)
        return replace(node, place=place)

    def _count(self, place: Place, nodes: int, characters: int) -> None:
        self._nodes += nodes
        self._characters += characters
        if self._nodes > MAX_NODES or self._characters > MAX_FILE_BYTES:
            limits = f"{MAX_NODES} values or {MAX_FILE_BYTES // 1024} KiB of text"
            raise Unreadable(place, f"the file holds more than the limit of {limits}, aliases expanded")


def _place(mark: object) -> Place:
    return getattr(mark, "line", 0) + 1, getattr(mark, "column", 0) + 1


def _explained(error: yaml.MarkedYAMLError, data: bytes) -> Unreadable:
    lines = data.splitlines()
    for number, line in enumerate(lines, 1):
        if line.startswith(b"<<<<<<< "):
            return Unreadable((number, 1), "a merge conflict starts here; resolve it")
    problem = error.problem or ""
    # The parser notices an unclosed quote, bracket or key only further down, but the fix belongs where it opened.
    left_open = re.search("expected '[:,]'|end of stream", problem) and error.context_mark
    place = _place(left_open or error.problem_mark)
    line = b"".join(lines[place[0] - 1 : place[0]])
    before = b"".join(lines[place[0] - 2 : place[0] - 1])
    hints = (
        *(hint for sign, hint in _LINE_HINTS.items() if re.search(sign, line)),
        # A no-break space after a colon joins the field to the next line, where the parser reports the error.
        *[f"line {place[0] - 1} holds a no-break space; type an ordinary one"] * (b":\xc2\xa0" in before),
        *(hint for sign, hint in _HINTS.items() if sign in problem),
        "check the indentation, and put a text that starts with a sign such as { or @ in quotes",
    )
    return Unreadable(place, f"not valid YAML: {problem}; {hints[0]}")
