"""The ways in which work fails. Each adapter turns its library's errors into these."""

from dataclasses import dataclass
from typing import ClassVar, Literal

Kind = Literal["terminal", "retry", "outage"]


@dataclass(frozen=True)
class Failure:
    """A fault as data, so that it can cross a process boundary or go into a pure function."""

    kind: Kind
    reason: str
    message: str


class Fault(Exception):
    """An expected failure. `reason` is one stable CamelCase word, and `message` gives the cause and the remedy."""

    kind: ClassVar[Kind]

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason
        self.message = message

    @property
    def failure(self) -> Failure:
        return Failure(self.kind, self.reason, self.message)


class Terminal(Fault):
    """A failure that the same input would cause again, so it is not retried."""

    kind = "terminal"


class Retry(Fault):
    """A failure that may not recur, so the work is tried again. Attempts are counted."""

    kind = "retry"


class Outage(Fault):
    """A dependency is down or refuses us. That says nothing about the input, so the outage is waited out."""

    kind = "outage"


class CannotRun(Exception):
    """A command was called wrongly, or cannot start."""
