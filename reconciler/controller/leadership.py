"""Keeps two loops off one fleet: by a lock on a laptop, and by a Lease on Kubernetes."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Protocol

from reconciler.controller.state_directory import StateDirectory
from reconciler.core.placement import Placement
from reconciler.spec.settings import Settings


class Leadership(Protocol):
    @property
    def held(self) -> bool:
        """Whether this loop may change the fleet at this instant."""

    def claim(self, settings: Settings) -> bool:
        """Whether it has taken over just now, perhaps from a loop that wrote since our fetch. Raises if it may not."""

    def wake(self) -> None:
        """Asks the loop that leads for a pass."""


class Unopposed:
    held = True

    def claim(self, settings: Settings) -> bool:
        return False

    def wake(self) -> None:
        pass


class Election:
    def __init__(self, state_dir: StateDirectory, wake: Callable[[], None]) -> None:
        self._state_dir, self._wake = state_dir, wake
        self._stack = ExitStack()
        self._placement: Placement | None = None
        self._claim: Callable[[], bool] = lambda: False
        self._held: Callable[[], bool] = lambda: False

    @property
    def held(self) -> bool:
        return self._held()

    @property
    def has_lease(self) -> bool:
        return self._placement is not None and self._placement.backend == "kubernetes"

    def claim(self, settings: Settings) -> bool:
        if (placement := Placement.of(settings)) != self._placement:
            self.close()
            self._stand(settings)
            self._placement = placement
        return self._claim()

    def wake(self) -> None:
        self._wake()

    def close(self) -> None:
        self._placement, self._held = None, lambda: False
        self._stack.close()

    def _stand(self, settings: Settings) -> None:
        if settings.backend == "local":
            self._stack.enter_context(self._state_dir.repository_lock())
            self._claim, self._held = lambda: False, lambda: True
            return

        from reconciler.backends.kubernetes.client.api import Api
        from reconciler.backends.kubernetes.client.lease import Lease

        fleet, cluster = self._state_dir.fleet_name(settings), Api(settings.kubernetes.namespace)
        lease = self._stack.enter_context(closing(Lease(cluster, fleet)))
        self._claim, self._held = lease.claim, lambda: lease.held
