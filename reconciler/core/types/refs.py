"""Typed references to the things that a fleet owns. A step needs them, and an action acts on one."""

from dataclasses import dataclass
from typing import Literal

OperationKind = Literal["resolve", "gate", "pack", "publish", "score", "profile"]


@dataclass(frozen=True, slots=True, order=True)
class OperationRef:
    """An operation. `key` is the artifact's key for a pack or publish job, and otherwise a digest of the inputs."""

    kind: OperationKind
    key: str

    @property
    def is_task(self) -> bool:
        """Whether it runs in a thread of the controller. The other kinds are jobs, which the backend runs."""
        return self.kind in ("resolve", "gate")

    @property
    def artifact(self) -> str | None:
        """The artifact that it writes or reads."""
        return self.key if self.kind in ("pack", "publish") else None


@dataclass(frozen=True, slots=True, order=True)
class WorkloadRef:
    name: str


@dataclass(frozen=True, slots=True, order=True)
class AddressRef:
    """The stable address of the submission `id`."""

    id: str


@dataclass(frozen=True, slots=True, order=True)
class RouteRef:
    """The address of a route, which holds its split."""

    name: str


@dataclass(frozen=True, slots=True, order=True)
class SleepRef:
    """The note that says that a workload sleeps."""

    workload: str


@dataclass(frozen=True, slots=True)
class Awake:
    """A promoted workload as one that answers. While a step needs this, the workload does not sleep, or is woken."""

    workload: str


@dataclass(frozen=True, slots=True, order=True)
class ArtifactRef:
    key: str


@dataclass(frozen=True, slots=True)
class ArtifactsOf:
    """All finished artifacts of one model repo, for a submission that cannot yet tell which of them is its own."""

    repo: str


@dataclass(frozen=True, slots=True)
class EveryArtifact:
    """The whole store, for a submission whose stored state cannot be read."""


Owned = RouteRef | AddressRef | OperationRef | WorkloadRef | SleepRef | ArtifactRef
Ref = Owned | Awake | ArtifactsOf | EveryArtifact
