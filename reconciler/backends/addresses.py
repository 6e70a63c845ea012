"""A fleet's stable addresses as the gateway reads them: what is promoted for each submission, and where it listens."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from reconciler.core.types.world import Promotion
from reconciler.spec.submission import Submission


@dataclass(frozen=True)
class Route:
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
    """A backend's stable addresses, as routes by submission. A read that fails raises, and changes no route."""

    routes: Mapping[str, Route]

    def read(self) -> None:
        """Brings every route up to date."""

    def recheck(self, id: str) -> None:
        """Brings one route up to date after its server did not answer. Any thread may call this."""

    def follow(self) -> None:
        """Waits a short while, or until something changes, and then reads."""

    def close(self) -> None: ...
