"""Carries out the actions of a pass, and remembers the ones that the backend rejected."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import groupby
from typing import assert_never

from reconciler.backends.provider import Platform
from reconciler.controller.observers.tasks import Tasks
from reconciler.core.types.actions import (
    Action,
    ApplySplit,
    Delete,
    NoteSleep,
    Promote,
    RestartWorkload,
    StartOperation,
    StartWorkload,
    UpdateWorkload,
)
from reconciler.core.types.plans import JobPlan
from reconciler.core.types.refs import (
    AddressRef,
    ArtifactRef,
    OperationRef,
    Owned,
    Ref,
    RouteRef,
    SleepRef,
    WorkloadRef,
)
from reconciler.faults import Failure, Fault, Terminal

# One object that cannot be written must not hold up the rest, but a backend that is down is not asked a thousand times.
MAX_OUTAGES_IN_A_ROW = 3
APPLY_ERROR_SECONDS = 300


@dataclass
class Outcome:
    """The actions that were rejected for good, by what they acted on, and the last outage that any action met."""

    rejected: dict[Ref, Failure] = field(default_factory=dict)
    outage: Fault | None = None


class ApplyErrors:
    """The writes that were rejected. Each is not made again until there is a new commit, or some time has passed."""

    def __init__(self) -> None:
        self._errors: dict[Ref, tuple[Failure, str, float]] = {}

    def add(self, outcome: Outcome, commit: str, now: float) -> None:
        self._errors |= {ref: (failure, commit, now) for ref, failure in outcome.rejected.items()}

    def forget(self, reason: str) -> None:
        self._errors = {ref: each for ref, each in self._errors.items() if each[0].reason != reason}

    def standing(self, commit: str, now: float) -> dict[Ref, Failure]:
        self._errors = {
            ref: (failure, at_commit, at)
            for ref, (failure, at_commit, at) in self._errors.items()
            if at_commit == commit and at > now - APPLY_ERROR_SECONDS
        }
        return {ref: failure for ref, (failure, *_) in self._errors.items()}


def carry_out(actions: Iterable[Action], platform: Platform, tasks: Tasks, may_write: Callable[[], bool]) -> Outcome:
    """Takes the actions in order, for as long as `may_write` holds."""
    outcome, in_a_row = Outcome(), 0

    def act(action: Action) -> None:
        nonlocal in_a_row
        if not may_write() or in_a_row >= MAX_OUTAGES_IN_A_ROW:
            return
        try:
            _perform(action, platform, tasks)
            in_a_row = 0
        except Terminal as fault:
            outcome.rejected[action.ref] = fault.failure
        except Fault as fault:
            outcome.outage, in_a_row = fault, in_a_row + 1

    for (_, target), group in groupby(actions, lambda action: (type(action), type(action.ref))):
        # Each of these is one write to an object of its own, so their order among themselves means nothing.
        if len(batch := list(group)) > 1 and platform.writers > 1 and target in (WorkloadRef, AddressRef):
            with ThreadPoolExecutor(platform.writers, "act") as pool:
                list(pool.map(act, batch))
        else:
            for action in batch:
                act(action)
    return outcome


def _perform(action: Action, platform: Platform, tasks: Tasks) -> None:
    backend = platform.backend
    match action:
        case StartOperation(plan, owner, attempt):
            if isinstance(plan, JobPlan):
                backend.start_job(plan, owner, attempt)
            else:
                tasks.start(plan, owner, attempt, platform.folders)
        case StartWorkload(plan, attempt):
            backend.start_workload(plan, attempt)
        case UpdateWorkload(plan):
            backend.update_workload(plan)
        case Promote(promotion):
            backend.promote(promotion)
        case ApplySplit(split):
            backend.apply_split(split)
        case NoteSleep(sleep):
            backend.note_sleep(sleep)
        case RestartWorkload(ref) | Delete(ref):
            _delete(ref, platform, tasks)
        case _:
            assert_never(action)


def _delete(ref: Owned, platform: Platform, tasks: Tasks) -> None:
    match ref:
        case RouteRef(name):
            platform.backend.delete_split(name)
        case AddressRef(id):
            platform.backend.withdraw(id)
        case OperationRef() if ref.is_task:
            tasks.drop(ref)
        case OperationRef():
            platform.backend.delete_job(ref)
        case WorkloadRef(name):
            platform.backend.delete_workload(name)
        case SleepRef(workload):
            platform.backend.delete_sleep(workload)
        case ArtifactRef(key):
            platform.store.delete(key)
