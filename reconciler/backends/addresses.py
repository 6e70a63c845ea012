"""What serves each submission."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from reconciler.core.types.world import Promotion
from reconciler.spec.submission import Submission


@dataclass(frozen=True)
class Route:
    """`url` is the promoted service's own, so that the sampling and the weights belong to one promotion."""

    promotion: Promotion
    url: str | None

    @property
    def submission(self) -> Submission:
        return self.promotion.submission

    @property
    def id(self) -> str:
        return self.promotion.submission.id


class Addresses(Protocol):
    """A backend's stable addresses. A read that fails raises, and leaves `routes` as they were."""

    routes: Mapping[str, Route]

    def read(self) -> None: ...

    def recheck(self, id: str) -> None:
        """After its service did not answer."""

    def follow(self) -> None:
        """Keeps `routes` current for a short while."""

    def close(self) -> None: ...
