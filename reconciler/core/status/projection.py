"""Projects a step onto the stored status, and tells a real change from a tick of the clock."""

from dataclasses import replace

from reconciler.core.arena.tracking import with_measures
from reconciler.core.digests import digest
from reconciler.core.snapshot import Snapshot, Subject
from reconciler.core.status.record import record_of
from reconciler.core.status.summary import summary
from reconciler.core.types.conditions import FailedOn, Healthy, Packing, Promoting, Published, Ready, Revision, Weights
from reconciler.core.types.plans import Document
from reconciler.core.types.record import Record
from reconciler.core.types.refs import WorkloadRef
from reconciler.core.types.state import ControllerState, Profiled, Scored, StoredStatus
from reconciler.core.types.step import Step


def changed_status(snapshot: Snapshot, subject: Subject, step: Step) -> StoredStatus | None:
    """The submission's new stored status, or None if there is nothing to commit."""
    old, ready = subject.entry, summary(step)
    # A promotion is one write, which the next pass sees. What is recorded is that it happened.
    if old and (old.has_unreadable_state or isinstance(ready.rollout, Promoting)):
        return None
    rendered = _rendered(subject, step, ready)
    state = _state(snapshot, subject, step, ready, digest(rendered) if rendered else None)
    record = record_of(snapshot, subject, step, ready, state)
    if old and state == old.state and not _is_news(record, old.record):
        return None
    if old and _standing(record) == _standing(old.record):
        record = replace(record, timestamp=old.record.timestamp)  # new figures are no transition
    return StoredStatus(record, state, rendered)


def _is_news(new: Record, old: Record) -> bool:
    """Whether a record is worth a commit. A log tail that has grown is not, nor is one of several gates that passed."""
    message = new.message if new.stage == "validate" else old.message
    gates = old.gates if new.status == "pending" else new.gates
    return replace(new, timestamp=old.timestamp, timings=old.timings, message=message, gates=gates) != old


def _standing(record: Record) -> tuple[object, ...]:
    return record.status, record.stage, record.reason, record.source_commit, record.serving, record.unhealthy


def _state(snapshot: Snapshot, subject: Subject, step: Step, ready: Ready, rendered: str | None) -> ControllerState:
    old, promotion, status = subject.state, subject.promotion, ready.rollout.status
    weights, health, failed = step.get(Weights) or Weights(None), step.get(Healthy), step.get(FailedOn)
    pin = step.resolved.pin if step.resolved else old.pin
    previous_artifact = old.previous_artifact
    if promotion:
        promoted = promotion.plan.artifact
        previous_artifact = promoted if promoted != weights.artifact else promotion.previous_artifact
    published, repo = old.published, (step.get(Published) or Published()).repo
    if weights.artifact and repo:
        published = weights.artifact, repo
    scored, profiled = step.get(Scored) or old.scored, step.get(Profiled) or old.profiled
    still_queued = subject.record is not None and subject.record.status == "pending" and old.version == subject.version
    return ControllerState(
        version=subject.version,
        since=((still_queued and old.since) or snapshot.now) if status == "pending" else 0.0,
        pin=pin,
        previous_pin=old.previous_pin if pin == old.pin else old.pin,
        previous_artifact=None if status == "torndown" else previous_artifact,
        failed_inputs=failed.inputs if failed else None,
        promotion=None if subject.leaving else promotion,
        rendered=rendered,
        published=published,
        incident=health.incident if health else None,
        scored=scored,
        profiled=profiled,
        arena=with_measures(subject.arena, scored, profiled),
        held_artifacts=weights.held,
        shared_workloads=_joining_or_leaving(snapshot, subject, step),
    )


def _joining_or_leaving(snapshot: Snapshot, subject: Subject, step: Step) -> tuple[str, ...]:
    """The shared workloads that the step needs, or that the submission is the last to own, less its promotion's."""
    names = {ref.name for ref in step.needs if isinstance(ref, WorkloadRef)} | subject.workloads.keys()
    revision = step.get(Revision)
    starting = {revision.workload.name} if revision and revision.workload.sharing else set()
    names = {name for name in names if name in snapshot.shared_workloads or name in starting}
    if (promotion := subject.promotion) and not subject.leaving:
        names -= {promotion.plan.name}
        left = promotion.superseded, promotion.standby and promotion.standby.promotion.plan.name
        names = {name for name in names if name not in left or name in starting}
    return tuple(sorted(names))


def _rendered(subject: Subject, step: Step, ready: Ready) -> tuple[Document, ...]:
    """The manifests to show on the status branch: those of what is promoted, and of what the rollout is at."""
    documents: list[Document | None] = []
    if subject.promotion and not subject.leaving:
        documents += subject.promotion.plan.documents
    if ready.rollout.status == "pending" and (revision := step.get(Revision)):
        if isinstance(ready.rollout, Packing):
            documents.append(revision.pack.manifest)
        elif not subject.is_promoted(revision.workload):
            documents += (revision.workload.manifest, *revision.workload.companions)
    return tuple(document for document in documents if document)
