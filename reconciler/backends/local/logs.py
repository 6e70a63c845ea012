"""The log files of the local backend's jobs and servers."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from reconciler.backends.logs import Line, Position, Source, parse_lines

# How much of what was read is kept, to find the place again in a log that has been trimmed.
_ANCHOR_BYTES = 1024


@dataclass(frozen=True)
class LogFile:
    """A `Log` in a file."""

    source: Source
    path: Path

    def tail(self, lines: int) -> tuple[list[Line], Position]:
        with suppress(FileNotFoundError):
            start = max(0, self.path.stat().st_size - max(lines * 1000, 2**20))
            data = self._from(start)
            whole = data.partition(b"\n")[2] or data if start else data
            return _parsed(whole)[-lines:], Position(start + len(data), data[-_ANCHOR_BYTES:])
        return [], Position()

    def after(self, position: Position) -> tuple[list[Line], Position]:
        anchor = position.seen
        start = position.at - len(anchor)
        if not (data := self._from(start)).startswith(anchor):
            start, data = 0, self._from(0)
            if (found := data.rfind(anchor)) >= 0:
                start, data = found, data[found:]
            else:
                anchor = b""
        new = data[len(anchor) : data.rfind(b"\n") + 1]
        if not (anchor or new):  # an older version empties the file for a moment as it trims
            return [], position
        return _parsed(new), Position(start + len(anchor) + len(new), (anchor + new)[-_ANCHOR_BYTES:])

    def _from(self, start: int) -> bytes:
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            file.seek(start)
            return file.read()
        return b""


def oldest_first(folder: Path) -> list[tuple[float, Path]]:
    """A folder's logs, each with the time of its last write. The loop may delete one at any moment."""
    found = []
    for path in folder.glob("*.log"):
        with suppress(FileNotFoundError):
            found.append((path.stat().st_mtime, path))
    return sorted(found)


def _parsed(data: bytes) -> list[Line]:
    return parse_lines(data.decode(errors="replace"))
