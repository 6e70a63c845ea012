"""Keeps a stage that failed from being tried again with the same inputs."""

from reconciler.core.digests import digest
from reconciler.core.snapshot import Snapshot, Subject
from reconciler.core.types.conditions import FailedOn, Measured, Ready, Stalled
from reconciler.core.types.record import Stage
from reconciler.core.types.step import Step, found


def failed_on(snapshot: Snapshot, stage: Stage, inputs: object) -> FailedOn:
    """The retry policy is an input too, since more time or more tries may end a failure."""
    loop = snapshot.settings.loop
    return FailedOn(digest(stage, inputs, loop.retries, getattr(loop.deadline_seconds, stage, None)))


def still_failed(subject: Subject, inputs: FailedOn) -> Step | None:
    """The recorded failure once more, if it was on these very inputs."""
    record = subject.record
    if not (record and record.status == "failed" and record.stage and subject.state.failed_inputs == inputs.inputs):
        return None
    figures = (Measured(gate, each) for gate, each in record.gates.items())
    return found(Ready(Stalled(record.stage), record.reason, record.message), inputs, *figures)
