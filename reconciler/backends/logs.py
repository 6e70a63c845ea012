"""The logs of jobs and servers: how a backend offers them, and how their lines are made fit to show."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple, Protocol

from reconciler.redaction import MARK, redact

RECORD_LINES = 15
_MAX_LINE = 400
_CONTROL = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")
# As the kubelet and the local log writer put it before a line.
_STAMP = re.compile(r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6,9}(?:Z|[+-]\d\d:\d\d)) ", re.ASCII)


class Line(NamedTuple):
    """`at` is when it was written. It is None if an older version started the process."""

    at: datetime | None
    text: str


@dataclass(frozen=True)
class Source:
    """The job or server that writes a log. `workload` is None for a job.

    `since` is when it started or, if it no longer `exists`, when it last wrote.
    """

    title: str
    workload: str | None
    since: float
    exists: bool = False
    ready: bool = False


@dataclass(frozen=True)
class Position:
    """How far a log has been read: up to `at`, in its backend's unit, where it ended with `seen`."""

    at: int = 0
    seen: bytes = b""
    restarts: int = 0


class Log(Protocol):
    """One log. A position holds for any later `Log` of the same title, through restarts and trimming."""

    @property
    def source(self) -> Source: ...

    def tail(self, lines: int) -> tuple[list[Line], Position]: ...

    def after(self, position: Position) -> tuple[list[Line], Position]:
        """The lines written since. `Position()` is the start."""


def split_stamp(line: str) -> tuple[datetime | None, str]:
    if stamp := _STAMP.match(line):
        with suppress(ValueError, OverflowError):
            return datetime.fromisoformat(stamp[1]).astimezone(UTC), line[stamp.end() :]
    return None, line


def parse_lines(log: str) -> list[Line]:
    """Without colours, control characters, empty lines and secrets."""
    stamped = map(split_stamp, log.split("\n"))
    parts = ((at, _CONTROL.sub("", part).rstrip()) for at, line in stamped for part in line.splitlines())
    lines = [Line(at, text) for at, text in parts if text]
    texts, found, place = [line.text for line in lines], [], 0
    for text in redact("\n".join(texts)).splitlines():  # a secret may span lines, which then become one
        place = place if MARK in text else texts.index(text, place)
        found.append(Line(lines[place].at, text))
        place += 1
    return found


def clean_lines(log: str) -> list[str]:
    """Also without timestamps. Secrets go before a line is cut, which could halve one."""
    return [line.text for line in parse_lines(log)]


def last_lines(log: str, count: int = RECORD_LINES) -> list[str]:
    return [line[:_MAX_LINE] for line in clean_lines(log)[-count:]]


def with_log(message: str, log: str) -> str:
    lines = last_lines(log)
    return "\n".join([message, "The log ends:", *(f"  {line}" for line in lines)]) if lines else message
