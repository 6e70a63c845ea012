"""What `doctor` finds."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from reconciler.faults import CannotRun, Fault

Status = Literal["ok", "warn", "fail", "skipped"]
Verdict = tuple[Status, str]


@dataclass(frozen=True)
class Check:
    """Unless all is well, `message` ends in what to do."""

    check: str
    status: Status
    message: str


def checked(name: str, examine: Callable[[], Verdict]) -> Check:
    return next(checked_all(name, lambda: [Check(name, *examine())]))


def checked_all(name: str, examine: Callable[[], Iterable[Check]]) -> Iterator[Check]:
    """A fault is a finding, and the checks after it still run."""
    try:
        yield from examine()
    except (Fault, CannotRun, OSError) as fault:
        yield Check(name, "fail", str(fault))
