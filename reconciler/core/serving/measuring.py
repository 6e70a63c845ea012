"""What the score job and the profile job have in common: each reports one result, and may resume from a checkpoint."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import msgspec

from reconciler.core.operations import Done, Progress, as_failed, operate, report
from reconciler.core.snapshot import Snapshot, Subject
from reconciler.core.types.conditions import Ready, Revision
from reconciler.core.types.measures import Profile, Safety
from reconciler.core.types.plans import JobPlan
from reconciler.core.types.refs import OperationRef
from reconciler.core.types.step import Step
from reconciler.faults import Failure

_NO_RESULT = Failure("retry", "NoResult", "The job ended well but reported no result. Check the job's image.")
T = TypeVar("T", Safety, Profile)


def measure(
    snapshot: Snapshot,
    subject: Subject,
    revision: Revision,
    ref: OperationRef,
    arguments: Callable[[], list[str]],
    kind: type[T],
) -> Progress:
    """Takes the job a step on. Once it is `Done`, the result is a `kind`."""
    job = snapshot.world.operations.get(ref)
    if job and job.run.phase == "done":
        try:
            job = replace(job, result=msgspec.convert(job.result, kind))
        except msgspec.ValidationError:
            job = as_failed(job, _NO_RESULT)

    def plan() -> JobPlan:
        checkpoint = job.checkpoint if job else None
        resume = [] if checkpoint is None else [f"--resume={msgspec.json.encode(checkpoint).decode()}"]
        return snapshot.planner.auxiliary_job(ref, revision.pin.model, revision.artifact, arguments() + resume)

    return operate(snapshot, subject, ref, plan, job)


def outcome(subject: Subject, doing: Ready, progress: Progress, kind: type[T]) -> tuple[T | Failure | None, Step]:
    """The result or the final failure, or None while there is neither. With it comes the step."""
    match progress.state:
        case Done(result):
            assert isinstance(result, kind)
            return result, progress.step
        case Failure() as failure:
            return replace(failure, kind="terminal"), progress.step
    return None, report(subject, doing, progress)
