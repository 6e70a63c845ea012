"""What a step asks of the fleet's slots and GPUs before it may start something."""

from dataclasses import dataclass

from reconciler.core.types.refs import OperationRef

WAITING_FOR_GPUS, OVER_BUDGET = "WaitingForGpus", "OverGpuBudget"
# What a backend with no budget refuses a start with, when the GPUs are full.
NO_GPU_MEMORY = "NotEnoughGpuMemory"


@dataclass(frozen=True)
class JobClaim:
    """A job slot, and the job's GPUs."""

    ref: OperationRef
    gpus: int


@dataclass(frozen=True)
class RolloutClaim:
    """A rollout slot."""

    owner: str


@dataclass(frozen=True)
class WorkloadClaim:
    """The GPUs of a serving workload and, with `rollout`, a rollout slot too.

    With `alone`, the owner's other workloads stop before this one starts. A `shared` workload has the GPUs of the
    highest claim on it, once.
    """

    owner: str
    name: str
    gpus: int
    rollout: bool = False
    alone: bool = False
    shared: bool = False


@dataclass(frozen=True)
class SpareGpusClaim:
    """The GPUs of a profiling workload. It takes only GPUs that are spare, and holds no place in the queue."""

    owner: str
    name: str
    gpus: int


@dataclass(frozen=True)
class StandbyClaim:
    """The GPUs that a workload on standby has. It is answered late, and denied if another claim needs them."""

    name: str


@dataclass(frozen=True)
class IdleClaim:
    """The GPUs of an idle workload that may sleep. It is answered like those of standby, and after them."""

    name: str


Claim = JobClaim | RolloutClaim | WorkloadClaim | SpareGpusClaim | StandbyClaim | IdleClaim


@dataclass(frozen=True)
class Denial:
    """Why a claim is not granted. It is `unsatisfiable` when no running work will make room."""

    reason: str
    message: str
    unsatisfiable: bool = False
