"""Tables and other text for a terminal or a pipe."""

import re
import sys
from collections.abc import Iterable, Mapping, Sequence

from rich.console import Console
from rich.text import Text

COLOURS = {"deployed": "green", "pending": "yellow", "failed": "red", "inactive": "blue", "torndown": "dim"}
_OPTIONAL = ("TRAFFIC", "PR", "WRITTEN BY", "REVIEWED BY", "STATE", "BASE", "SHARES")


def plain(text: str) -> str:
    """Replaces the control characters with which a file or a log could control the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\N{REPLACEMENT CHARACTER}", text)


def some(names: Sequence[str]) -> str:
    """Lists up to five names, and counts the rest."""
    return ", ".join(names[:5]) + f" and {len(names) - 5} more" * (len(names) > 5)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], spare: Sequence[str] = ()) -> None:
    print(table(header, rows, spare))


def table_of(rows: Sequence[Mapping[str, str]], spare: Sequence[str] = ()) -> str:
    """A table of rows by column name. An optional column is left out if it would be empty."""
    header = [name for name in rows[0] if name not in _OPTIONAL or any(row[name] for row in rows)]
    return table(header, ([row[name] for name in header] for row in rows), [name for name in spare if name in header])


def table(header: Sequence[str], rows: Iterable[Sequence[str]], spare: Sequence[str] = ()) -> str:
    """A table for stdout, with no cell wrapped or cut, so that an id or a URL can be copied.

    On a terminal it has colours and, if that is narrow, the `spare` columns are dropped.
    """
    lines = [list(header), *([plain(cell) or "-" for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    console = Console(file=sys.stdout, soft_wrap=True)
    if not console.is_terminal:  # there are no colours, and rich takes seconds over a long history
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
    for name in spare:
        if sum(widths) + 2 * (len(widths) - 1) > console.width:
            column = lines[0].index(name)
            del widths[column]
            for cells in lines:
                del cells[column]
    with console.capture() as captured:
        for number, line in enumerate(lines):
            styles = [
                "bold" if number == 0 else COLOURS.get(cell, "") if name == "STATUS" else ""
                for name, cell in zip(lines[0], line, strict=True)
            ]
            text = Text("  ").join(
                Text(cell.ljust(width), style) for cell, width, style in zip(line, widths, styles, strict=True)
            )
            text.rstrip()
            console.print(text)
    return captured.get().removesuffix("\n")
