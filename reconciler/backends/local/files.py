"""The local backend's files: small JSON objects written in one step, and logs."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

KEPT_LOGS = 100
# A file's time is coarse, so one that is younger than this may change again without its time changing.
SETTLE_NANOSECONDS = 50_000_000
T = TypeVar("T")


class CachedFolder(Generic[T]):
    """A folder's files `<name><ending>`, decoded. A file is decoded again only once it has changed."""

    def __init__(self, folder: Path, decode: Callable[[str, bytes], T], ending: str = ".json") -> None:
        self._folder, self._decode, self._ending = str(folder), decode, ending
        self._known: dict[str, tuple[object, T]] = {}

    def read(self) -> dict[str, T]:
        """By name. The paths are strings, since pathlib would take most of the time."""
        found, settled = {}, time.time_ns() - SETTLE_NANOSECONDS
        for name in self._names():
            path = f"{self._folder}/{name}{self._ending}"
            try:
                stat = os.stat(path)  # noqa: PTH116
                stamp, known = (stat.st_ino, stat.st_mtime_ns, stat.st_size), self._known.get(name)
                if known is None or known[0] != stamp:
                    known = stamp if stat.st_mtime_ns < settled else None, self._decode(name, Path(path).read_bytes())
            except (FileNotFoundError, NotADirectoryError):
                continue
            found[name] = known
        self._known = found
        return {name: value for name, (_, value) in found.items()}

    def _names(self) -> list[str]:
        suffix = self._ending.partition("/")[0]
        with suppress(FileNotFoundError):
            listed = os.listdir(self._folder)  # noqa: PTH208
            return sorted(entry.removesuffix(suffix) for entry in listed if entry.endswith(suffix))
        return []


def write(path: Path, value: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(".new")
    with unfinished.open("wb") as file:
        file.write(msgspec.json.encode(value))
        file.flush()
        os.fsync(file.fileno())
    unfinished.replace(path)


def read(path: Path, kind: type[T]) -> T | None:
    """None if it is missing or damaged. Any other failure to read is raised."""
    try:
        return decoded(path.read_bytes(), kind)
    except FileNotFoundError:
        return None


def decoded(data: bytes, kind: type[T]) -> T | None:
    try:
        return msgspec.json.decode(data, type=kind)
    except msgspec.DecodeError:
        return None


def entries(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except FileNotFoundError:
        return []


def folders(parent: Path) -> list[Path]:
    """Without the files that a file browser leaves."""
    return [path for path in entries(parent) if path.is_dir()]


def tail(log: Path, start: int = 0, size: int = 16_384) -> str:
    with suppress(FileNotFoundError), log.open("rb") as file:
        file.seek(max(start, log.stat().st_size - size))
        return file.read().decode(errors="replace")
    return ""


def trim_logs(folder: Path, in_use: set[str]) -> None:
    """A log outlasts its process, for whoever wants to know why it failed, but only the newest do."""
    finished = [log for log in entries(folder) if log.stem.rpartition(".")[2] not in in_use]
    for log in sorted(finished, key=lambda log: log.stat().st_mtime)[:-KEPT_LOGS]:
        log.unlink()
