"""The one path that starts, follows, retries and gives up on an operation, whatever its kind."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from reconciler.core.retries import BackOff, next_try
from reconciler.core.snapshot import Snapshot, Subject
from reconciler.core.types.actions import Action, StartOperation
from reconciler.core.types.claims import Claim, Denial, JobClaim, RolloutClaim
from reconciler.core.types.conditions import Ready, Timed
from reconciler.core.types.plans import CheckPlan, JobPlan, OperationPlan
from reconciler.core.types.record import Stage
from reconciler.core.types.refs import OperationKind, OperationRef
from reconciler.core.types.step import NOTHING, Step, Wait, found, needing, stalled
from reconciler.core.types.world import Attempt, Operation, Run
from reconciler.faults import Failure, Terminal

# Which of loop.deadline_seconds holds for each kind.
DEADLINES: dict[OperationKind, str] = {
    "resolve": "resolve",
    "gate": "gate",
    "pack": "pack",
    "publish": "pack",
    "score": "measure",
    "profile": "measure",
}


@dataclass(frozen=True)
class Done:
    result: object


@dataclass(frozen=True)
class Running:
    attempt: Attempt
    progress: str = ""


@dataclass(frozen=True)
class Blocked:
    cause: Failure


@dataclass(frozen=True)
class Progress:
    """How far an operation or a workload has got, and the step that takes it on. A `Failure` is final."""

    state: Done | Running | BackOff | Blocked | Denial | Failure
    step: Step = NOTHING


def operate(
    snapshot: Snapshot,
    subject: Subject,
    ref: OperationRef,
    plan: Callable[[], OperationPlan],
    operation: Operation | None,
    *,
    may_start: bool = True,
    size: int = 0,
) -> Progress:
    """Takes the operation `ref` a step on. `operation` is its latest try, and `plan` is asked only for a new one.

    The operation is needed until it fails for good. That includes one that is done, so that its result outlasts a
    crash before the commit. `size` is that of the weights that it works on, for its deadline.
    """
    if error := snapshot.world.apply_errors.get(ref):
        return Progress(error)
    run = operation.run if operation else None
    if operation and operation.run.phase == "done":
        return Progress(Done(operation.result), needing(ref))
    try:
        progress = follow(
            snapshot, run, DEADLINES[ref.kind], lambda attempt: start(subject, plan(), attempt, may_start), size
        )
    except Terminal as fault:
        return Progress(fault.failure)
    if isinstance(progress.state, Failure) or (run and run.phase == "stopping"):
        return progress
    return replace(progress, step=progress.step + needing(ref))


def as_failed(operation: Operation, failure: Failure) -> Operation:
    """An operation that ended well but did not deliver, so that it is tried again like any that failed."""
    return replace(operation, run=replace(operation.run, phase="failed", failure=failure))


def start(subject: Subject, plan: OperationPlan, attempt: Attempt, may_start: bool = True) -> Progress:
    """Without `may_start`, the operation only takes its place in the budget."""
    claim: Claim | None = None
    if isinstance(plan, JobPlan):
        claim = JobClaim(plan.ref, plan.gpus)
    elif isinstance(plan, CheckPlan):
        claim = RolloutClaim(subject.id)
    return if_granted(subject, claim, attempt, StartOperation(plan, subject.id, attempt) if may_start else None)


def if_granted(subject: Subject, claim: Claim | None, attempt: Attempt, action: Action | None) -> Progress:
    """Takes an action, unless the budget has denied its claim."""
    claims = (claim,) if claim else ()
    if claim and (denial := subject.denials.get(claim)):
        return Progress(denial, Step(claims=claims))
    return Progress(Running(attempt), Step(actions=(action,) if action else (), claims=claims))


def follow(
    snapshot: Snapshot, run: Run | None, deadline: str, begin: Callable[[Attempt], Progress], size: int
) -> Progress:
    """Applies the retry policy to an operation or a workload that is not done. `begin` starts a try."""
    match verdict := next_try(run, deadline, snapshot.settings.loop, snapshot.now, size):
        case Attempt():
            return begin(verdict)
        case Run(blocked=Failure() as cause):
            return Progress(Blocked(cause))
        case Run():
            return Progress(Running(verdict.attempt, verdict.progress))
        case _:
            return Progress(verdict)


def report(subject: Subject, doing: Ready, progress: Progress) -> Step:
    """The step, with where the rollout stands and what it waits for. `doing` is what to say while all goes well."""
    rollout = doing.rollout
    match progress.state:
        case Done():
            return progress.step
        case Failure() as failure:
            assert rollout.stage is not None
            return progress.step + stalled(rollout.stage, failure)
        case BackOff(failure, attempt):
            ready = Ready(rollout, failure.reason, f"Trying again. {failure.message}")
            wait: Wait | None = Wait(failure.message, attempt.outages if failure.kind == "outage" else 0)
        case Blocked(cause):
            ready, wait = Ready(rollout, cause.reason, cause.message), Wait(cause.message, blocked=True)
        case Denial(reason, message, unsatisfiable):
            ready, wait = Ready(rollout, reason, message), None if unsatisfiable else Wait(message, queued=True)
        case Running(attempt, said):
            ready, wait = doing, Wait(said)
            # A retry keeps its cause in the record, or a long outage would commit twice for every try.
            if attempt != Attempt() and subject.record and subject.was_in(rollout.stage):
                ready = Ready(rollout, subject.record.reason, subject.record.message)
    return progress.step + found(ready, wait=wait)


def timed(snapshot: Snapshot, subject: Subject, stage: Stage, ended: Operation | Run | None) -> Step:
    """How long a stage took, if it is in this pass that the submission gets past it."""
    run = ended.run if isinstance(ended, Operation) else ended
    if run is None or run.started is None or not subject.was_in(stage):
        return NOTHING
    return found(Timed(stage, (run.ended or snapshot.now) - run.started))
