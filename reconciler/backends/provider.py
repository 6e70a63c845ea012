"""The interface between a backend's package and everything else: the controller, the gateway and the commands."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from reconciler.backends import Backend
from reconciler.backends.addresses import Addresses
from reconciler.backends.gateways import Gateway
from reconciler.backends.preflight import Check
from reconciler.core.types.record import Record
from reconciler.core.types.sleep import Sleep
from reconciler.core.types.world import World
from reconciler.spec.fleet import Fleet
from reconciler.spec.settings import Settings
from reconciler.store import Store


@dataclass(frozen=True)
class Platform:
    """A connected backend and store, and how the controller should drive them.

    `folders` are where models are looked up before the Hub. `busy_seconds` is the pause between passes while
    something is awaited and nothing wakes the loop. `follow` has the backend call a function on every change.
    `writers` is how many actions the backend takes at once. `gateways` finds the gateway's replicas.
    """

    backend: Backend
    store: Store
    folders: tuple[Path | str, ...] = ()
    gpu_budget: int | None = None
    busy_seconds: float = 0.5
    follow: Callable[[Callable[[], None]], None] | None = None
    writers: int = 1
    gateways: Callable[[], Sequence[Gateway]] = list

    def observe(self) -> World:
        """What the backend and the store hold. The store comes last, so a job that ended is seen with its artifact."""
        return self.backend.observe().with_artifacts(self.store.list())


class FleetDirectory(Protocol):
    """What a provider needs of a fleet's state directory."""

    @property
    def path(self) -> Path: ...

    @property
    def live(self) -> Path:
        """The folder in which a backend may keep track of what it runs."""

    def locate(self, path: str) -> Path:
        """Resolves a path that the settings give."""

    def fleet_name(self, settings: Settings) -> str: ...

    def repository_lock(self) -> AbstractContextManager[None]:
        """A lock that one process on this machine can hold for the fleet's repository."""


class LeaderLock(Protocol):
    """The lock that lets one controller at a time change a fleet."""

    @property
    def held(self) -> bool: ...

    def claim(self) -> bool:
        """Acquires the lock, and returns whether it was taken over just now. Raises while another holds it."""

    def close(self) -> None: ...


class EventRecorder(Protocol):
    """Reports a submission's transitions to the system that the fleet runs on."""

    def create(self, record: Record, reason: str, message: str, *, warning: bool) -> None: ...


class Provider(Protocol):
    """Everything that differs between backends. A provider has no state, and creating one connects to nothing."""

    @property
    def location(self) -> str:
        """Where the fleet runs, in words that can follow "serving"."""

    @property
    def shares_disk(self) -> bool:
        """Whether jobs and servers see this machine's files. If not, the state directory is only a cache."""

    @property
    def disk_is_durable(self) -> bool:
        """Whether the files that this process writes outlast it."""

    def connect(self, state_dir: FleetDirectory, fleet: Fleet, store: Store) -> Platform:
        """Creates the backend of a fleet whose settings are valid."""

    def leader_lock(self, state_dir: FleetDirectory, settings: Settings) -> LeaderLock: ...

    def adopt(self, state_dir: FleetDirectory, records: Iterable[Record], warn: Callable[[str], None]) -> None:
        """Takes over what an earlier controller left running. Only the leader calls this, before it connects."""

    def preflight(self, fleet: Fleet) -> Iterator[Check]:
        """The backend's checks for `doctor`, for a fleet whose settings are valid."""

    def event_recorder(self, fleet_name: str, settings: Settings) -> EventRecorder | None:
        """The recorder of a fleet's events, or None if the backend has no such thing."""

    def addresses(self, state_dir: FleetDirectory, settings: Settings) -> Addresses:
        """The fleet's stable addresses, for the gateway. They are not read yet."""

    def sleeps(self, state_dir: FleetDirectory, settings: Settings) -> Mapping[str, Sleep]:
        """The notes of the sleeping workloads, by a single read that raises `Fault` or `OSError` rather than wait."""

    def not_running(self, state_dir: FleetDirectory, workloads: Collection[str]) -> set[str]:
        """Those of the named workloads that stay down until a controller starts them. It makes no network call."""

    def counts_gpus(self, records: Iterable[Record]) -> bool:
        """Whether the GPUs that the backend reports for jobs and workloads are real. On a CPU they are not."""
