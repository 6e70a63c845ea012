"""A fleet's stable addresses as the gateway reads them: what is promoted for each submission, and where it listens."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from reconciler.core.types.world import Promotion
from reconciler.faults import CannotRun
from reconciler.spec.submission import Submission
from reconciler.stored import NewerFormat, Unreadable
from reconciler.stored.v1.promotion import decode_promotion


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


class Addresses(Protocol):
    """A backend's stable addresses, as targets by submission. A read that fails raises, and changes no target."""

    targets: Mapping[str, Target]

    def read(self) -> None:
        """Brings every target up to date."""

    def recheck(self, id: str) -> None:
        """Brings one target up to date after its server did not answer. Any thread may call this."""

    def follow(self) -> None:
        """Waits a short while, or until something changes, and then reads."""

    def close(self) -> None: ...


def read_promotion(id: str, data: bytes | str) -> Promotion | None:
    """The promotion in the address of `id`, or None if it is damaged. One in a newer format raises `CannotRun`."""
    try:
        promotion = decode_promotion(data)
    except NewerFormat as error:
        raise CannotRun(f"the address of {id} cannot be read: {error}; upgrade this one") from None
    except Unreadable:
        return None
    return promotion if promotion.submission.id == id else None
