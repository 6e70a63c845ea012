"""Preflight checks, whose results `doctor` prints."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from reconciler.faults import CannotRun, Fault

Status = Literal["ok", "warn", "fail", "skipped"]
Verdict = tuple[Status, str]


@dataclass(frozen=True)
class Check:
    """The result of one check. Unless all is well, `message` ends in what to do."""

    check: str
    status: Status
    message: str


def checked(name: str, examine: Callable[[], Verdict]) -> Check:
    return next(checked_all(name, lambda: [Check(name, *examine())]))


def checked_all(name: str, examine: Callable[[], Iterable[Check]]) -> Iterator[Check]:
    """Runs a group of checks. A fault becomes a failed check called `name`, so that later groups still run."""
    try:
        yield from examine()
    except (Fault, CannotRun, OSError) as fault:
        yield Check(name, "fail", str(fault))
