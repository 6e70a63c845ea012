"""Fills in a record: where the submission stands, what it is, what serves, and what was measured."""

from dataclasses import replace

from reconciler.core.digests import contender
from reconciler.core.snapshot import Snapshot, Subject
from reconciler.core.types.conditions import NotProfiled, Published, Ready, Revision, Weights
from reconciler.core.types.record import Record, ServingRevision, StandbyRevision, StoredArtifact, timestamp_of
from reconciler.core.types.state import ControllerState
from reconciler.core.types.step import Step
from reconciler.core.types.world import Promotion, Standby

_DESCRIPTION = (
    "developer_uid",
    "model_name",
    "model_repo",
    "model_group",
    "task",
    "quantization",
    "reward_model",
    "generation_params",
    "formatter",
    "revision",
    "model_architecture",
    "model_num_parameters",
    "model_size",
)


def record_of(snapshot: Snapshot, subject: Subject, step: Step, ready: Ready, state: ControllerState) -> Record:
    """`ready` is the step's summary, and `state` the controller state that is committed with the record."""
    old, rollout, incident = subject.record, ready.rollout, state.incident
    timings = old.timings if old and subject.state.version == subject.version else {}
    deployed = subject.promotion if rollout.status == "deployed" else None
    revision, artifact = step.get(Revision), (step.get(Weights) or Weights(None)).artifact
    plan = revision.workload if revision else deployed and deployed.plan
    unhealthy = incident.cause if incident and incident.open else None
    record = Record(
        submission_id=subject.id,
        status=rollout.status,
        stage=rollout.stage,
        reason=ready.reason,
        message=ready.message,
        source_commit=subject.source_commit,
        timestamp=timestamp_of(snapshot.now),
        artifact=_artifact(snapshot, subject, artifact, state, step.get(Published)),
        serving=None if subject.leaving else _serving(snapshot, subject, holds_still=bool(unhealthy)),
        standby=_standby(subject, step.get(Standby)),
        unhealthy=unhealthy,
        gates=deployed.gates if deployed else step.figures if rollout.stage == "gate" else {},
        timings=deployed.timings if deployed else timings | step.timings,
        gpu_counts=plan.gpu_counts if plan else {},
    )
    record = _with_measures(
        record, state, contender(subject.submission, artifact) if subject.submission and artifact else None
    )
    if not_profiled := step.get(NotProfiled):
        record = replace(record, profile_error=not_profiled.why)
    if arena := state.arena:
        record = replace(record, arena_revision=arena.revision, **(vars(arena.rated.figures) if arena.rated else {}))
    return _described(record, subject, step)


def model_size(parameters: int) -> str:
    """A number of parameters as people say it, such as 135M or 1.5B."""
    for unit, size in (("T", 1e12), ("B", 1e9), ("M", 1e6), ("K", 1e3)):
        if (count := parameters / size) >= 0.9995:
            return f"{round(count, 1 if count < 10 else 0):g}{unit}"
    return str(parameters)


def _described(record: Record, subject: Subject, step: Step) -> Record:
    submission, old = subject.submission, subject.record
    if submission is None:
        # With no file to go by, the record still says which model this was.
        return replace(record, **{name: getattr(old, name) for name in _DESCRIPTION}) if old else record
    model = step.resolved.pin.model if step.resolved else None
    return replace(
        record,
        developer_uid=submission.developer_uid,
        model_name=submission.model_name,
        model_repo=submission.model_repo,
        model_group=submission.model_repo[:24],
        task=submission.task,
        quantization=submission.quantization,
        reward_model=submission.reward_model,
        generation_params=submission.generation_params,
        formatter=submission.formatter,
        revision=model.commit if model else None,
        model_architecture=model.architecture if model else None,
        model_num_parameters=model.num_parameters if model else None,
        model_size=model_size(model.num_parameters) if model else None,
    )


def _with_measures(record: Record, state: ControllerState, contender: str | None) -> Record:
    """Adds the safety score and the profile of `contender` or, where the file does not tell that, the latest."""
    if (scored := state.scored) and contender in (None, scored.contender):
        safety, failure = scored.result, scored.failure
        record = replace(
            record,
            family_friendly_score=safety.score if safety else None,
            family_friendly_standard_error=safety.standard_error if safety else None,
            safety_error=f"{failure.reason}: {failure.message}" if failure else None,
        )
    if (profiled := state.profiled) and contender in (None, profiled.contender):
        profile, failure = profiled.result, profiled.failure
        record = replace(
            record,
            latencies=profile.latencies if profile else (),
            best_throughput=profile.best.throughput if profile and profile.best else None,
            profile_error=f"{failure.reason}: {failure.message}" if failure else None,
        )
    return record


def _artifact(
    snapshot: Snapshot, subject: Subject, key: str | None, state: ControllerState, push: Published | None
) -> StoredArtifact | None:
    if key is None:
        return None
    if (manifest := snapshot.world.artifacts.get(key)) is None:
        # The record goes on naming an unreadable artifact, so that it is still needed once it has been mended.
        recorded = subject.record.artifact if subject.record else None
        return recorded if recorded and recorded.key == key and key in snapshot.world.unreadable else None
    published = state.published[1] if state.published and state.published[0] == key else None
    uri = snapshot.planner.artifact_uri(key)
    return StoredArtifact(key, uri, manifest.size, manifest.packer, published, push.error if push else None)


def _serving(snapshot: Snapshot, subject: Subject, *, holds_still: bool) -> ServingRevision | None:
    promotion, address = subject.promotion, subject.address
    if promotion is None or address is None:
        return None
    plan = promotion.plan
    workload = snapshot.world.workloads.get(plan.name)
    known = subject.record.serving if subject.record else None
    if subject.asleep and known and known.name == plan.name:
        url = known.url
    elif subject.asleep or (workload and workload.run.phase == "done"):
        url = workload.url if workload else ""
    else:
        return known if holds_still else None
    # A promotion of the first release does not name its commit.
    commit = known.source_commit if known and known.gate_revision == promotion.gate_revision else None
    commit = commit or (subject.source_commit if promotion.submission == subject.submission else None)
    return serving_of(promotion, address.url or url, commit)


def serving_of(promotion: Promotion, url: str, source_commit: str | None) -> ServingRevision:
    """`source_commit` is used if the promotion has none."""
    file, plan = promotion.submission, promotion.plan
    described = file.model_repo, file.quantization, promotion.source_commit or source_commit
    return ServingRevision(plan.name, url, plan.model, plan.pin.model.commit, promotion.gate_revision, *described)


def _standby(subject: Subject, standby: Standby | None) -> StandbyRevision | None:
    if standby is None or subject.promotion is None:
        return None
    plan, until = standby.promotion.plan, standby.since + subject.promotion.submission.serving.standby_seconds
    return StandbyRevision(plan.name, plan.pin.model.commit, timestamp_of(until))
