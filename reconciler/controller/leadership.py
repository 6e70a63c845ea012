"""Leader election, which keeps two controllers from changing one fleet."""

from typing import Protocol

from reconciler.backends.provider import LeaderLock
from reconciler.backends.registry import provider_for
from reconciler.controller.state_directory import StateDirectory
from reconciler.core.placement import Placement
from reconciler.spec.settings import Settings


class Leadership(Protocol):
    """A controller's side of leader election."""

    @property
    def held(self) -> bool:
        """Whether this loop may change the fleet at this instant."""

    def claim(self, settings: Settings) -> bool:
        """Becomes or stays the leader, and raises if another controller is.

        Returns whether it took over just now, in which case the last leader may have written since our fetch.
        """


class Unopposed:
    """The leadership of a controller that has no rival, and so always leads."""

    held = True

    def claim(self, settings: Settings) -> bool:
        return False


class Election:
    """Leadership by the backend's leader lock. When the settings move the fleet, it takes the new place's lock."""

    def __init__(self, state_dir: StateDirectory) -> None:
        self._state_dir = state_dir
        self._placement: Placement | None = None
        self._lock: LeaderLock | None = None

    @property
    def held(self) -> bool:
        return (lock := self._lock) is not None and lock.held

    @property
    def needs_state_dir(self) -> bool:
        """Whether the fleet may be running from the state directory, which is otherwise only a cache."""
        return self._placement is None or provider_for(self._placement.backend).shares_disk

    def claim(self, settings: Settings) -> bool:
        placement = Placement.of(settings)
        if self._lock is None or placement != self._placement:
            self.close()
            self._lock = provider_for(settings.backend).leader_lock(self._state_dir, settings)
            self._placement = placement
        return self._lock.claim()

    def close(self) -> None:
        lock, self._lock, self._placement = self._lock, None, None
        if lock:
            lock.close()
