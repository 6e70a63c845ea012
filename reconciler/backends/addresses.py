"""A fleet's stable addresses as the gateway reads them: what is promoted for each submission, and where it listens."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol, TypeVar

from reconciler.core.types.routes import Split
from reconciler.core.types.sleep import Sleep
from reconciler.core.types.world import Promotion
from reconciler.faults import CannotRun
from reconciler.spec.route import route_id
from reconciler.spec.submission import Submission
from reconciler.stored import NewerFormat, Unreadable
from reconciler.stored.v1.promotion import decode_promotion
from reconciler.stored.v1.routes import decode_split
from reconciler.stored.v1.sleep import decode_sleep

T = TypeVar("T")


@dataclass(frozen=True)
class Target:
    """A submission's promoted revision and the URL of its server, which is None while no server is started.

    The URL is not that of the stable address, so the sampling and the weights always belong to one promotion.
    """

    promotion: Promotion
    url: str | None

    @property
    def submission(self) -> Submission:
        return self.promotion.submission

    @property
    def id(self) -> str:
        return self.promotion.submission.id

    @property
    def workload(self) -> str:
        return self.promotion.plan.name


class Addresses(Protocol):
    """A backend's stable addresses, as targets by submission, its routes' splits, and its sleep notes by workload.

    A read that fails raises, and changes nothing.
    """

    targets: Mapping[str, Target]
    splits: Mapping[str, Split]
    sleeps: Mapping[str, Sleep]

    def read(self) -> None:
        """Brings every target up to date."""

    def recheck(self, id: str) -> None:
        """Brings one target and its sleep note up to date after its server did not answer. Any thread may call this."""

    def follow(self) -> None:
        """Waits a short while, or until something changes, and then reads."""

    def close(self) -> None: ...


def read_promotion(id: str, data: bytes | str) -> Promotion | None:
    """The promotion in the address of `id`, or None if it is damaged. One in a newer format raises `CannotRun`."""
    promotion = _read(id, data, decode_promotion)
    return promotion if promotion and promotion.submission.id == id else None


def read_split(name: str, data: bytes | str) -> Split | None:
    """Like `read_promotion`, for the address of a route."""
    split = _read(route_id(name), data, decode_split)
    return split if split and split.name == name else None


def read_sleep(workload: str, data: bytes | str) -> Sleep:
    """A workload's note. One that cannot be read says `waking`, so the workload starts and the note is then deleted."""
    with suppress(Unreadable):
        if (sleep := decode_sleep(data)).workload == workload:
            return sleep
    return Sleep(workload, "waking", 0)


def _read(id: str, data: bytes | str, decode: Callable[[bytes | str], T]) -> T | None:
    try:
        return decode(data)
    except NewerFormat as error:
        raise CannotRun(f"the address of {id} cannot be read: {error}; upgrade this one") from None
    except Unreadable:
        return None
