"""The local backend's note of a process in format 1: the `spec.json` in the folder of each job and each server."""

from msgspec import Struct, field

from reconciler.stored.v1.jobs import StoredAttempt, StoredJobPlan
from reconciler.stored.v1.promotion import StoredPlan


class Started(Struct, frozen=True):
    """When a try began, and at which byte of the log."""

    at: float
    attempt: StoredAttempt
    log_start: int


class JobSpec(Struct, frozen=True):
    plan: StoredJobPlan
    started: Started
    owner: str | None = None


class ServerSpec(Struct, frozen=True):
    """`reserved` is the GPU memory that the server has taken, in bytes by GPU."""

    plan: StoredPlan
    started: Started
    port: int
    reserved: dict[str, int] = field(default_factory=dict)
