"""Builds Markdown in which users' text cannot act as markup."""

import re
from collections.abc import Iterable, Sequence

_ACTIVE = re.compile(
    r"[\x00-\x1f!#$&*:<>@\[\\\]`|~]"
    r"|(?<![^\W_])_|_(?![^\W_])"  # an underscore inside a word is inert
    r"|(?<=www)\.|^[\s+=-]|\s$"
    r"|(?<=\d)[.)](?=\s|$)",  # a numbered list
    re.IGNORECASE,
)


def escape(text: str) -> str:
    """Escapes text for Markdown. It uses character references, which also disarm line breaks, bars and bare links."""
    return _ACTIVE.sub(_reference, text)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Builds a table from cells that are already Markdown."""
    return "".join(map(row, (header, ["---"] * len(header), *rows)))


def row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |\n"


def fenced(text: str, language: str = "") -> str:
    """Wraps `text` in a code fence that no run of backticks in it can close.

    Markdown has no way to fence a carriage return or a NUL.
    """
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    lines = text.removesuffix("\n")
    return f"{fence}{language}\n{lines}\n{fence}\n"


def _reference(match: re.Match[str]) -> str:
    return f"&#{ord(match[0])};"
