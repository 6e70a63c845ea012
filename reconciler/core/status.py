"""Turns where a submission stands into its record, and tells a real transition from a tick of the clock."""

from dataclasses import replace
from datetime import UTC, datetime

from reconciler.core.arena.tracking import with_measures
from reconciler.core.digests import contender, digest
from reconciler.core.rollout.draft import Case, Draft, Outcome
from reconciler.core.types.desired import ControllerState, StoredStatus
from reconciler.core.types.plans import Document
from reconciler.core.types.record import Record, ServingRevision, StoredArtifact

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


def changed_entry(draft: Draft, case: Case, outcome: Outcome, leaving: bool) -> StoredStatus | None:
    # A promotion is one write, which the next pass sees. What is recorded is that it happened.
    if outcome.reason == "Promoting" and case.record:
        return None
    rendered = _rendered(case, outcome, leaving)
    memory = _memory(draft, case, outcome, leaving, digest(rendered) if rendered else None)
    record = _record(draft, case, outcome, leaving)
    if (old := case.record) and memory == case.memory:
        reworded = old.message if outcome.stage != "validate" else record.message
        if replace(record, timestamp=old.timestamp, timings=old.timings, message=reworded) == old:
            return None
    if old and _standing(record) == _standing(old):
        record = replace(record, timestamp=old.timestamp)  # new figures are no transition
    return StoredStatus(record, memory, rendered)


def _standing(record: Record) -> tuple[object, ...]:
    return record.status, record.stage, record.reason, record.source_commit, record.serving, record.unhealthy


def model_size(parameters: int) -> str:
    for unit, size in (("T", 1e12), ("B", 1e9), ("M", 1e6), ("K", 1e3)):
        if (count := parameters / size) >= 0.9995:
            return f"{round(count, 1 if count < 10 else 0):g}{unit}"
    return str(parameters)


def _record(draft: Draft, case: Case, outcome: Outcome, leaving: bool) -> Record:
    old, promotion = case.record, case.promotion
    timings = old.timings if old and case.memory.version == draft.desired.versions[case.id] else {}
    deployed = promotion if outcome.status == "deployed" else None
    record = Record(
        submission_id=case.id,
        status=outcome.status,
        stage=outcome.stage,
        reason=outcome.reason,
        message=outcome.message,
        source_commit=draft.desired.source_commits[case.id],
        timestamp=datetime.fromtimestamp(draft.now, UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        artifact=_artifact(draft, case),
        serving=None if leaving else _serving(draft, case),
        unhealthy=case.trouble.cause if case.trouble and case.trouble.open else None,
        stress=deployed.stress if deployed else case.stress if outcome.stage == "gate" else None,
        fidelity=deployed.fidelity if deployed else case.fidelity if outcome.stage == "gate" else None,
        timings=deployed.timings if deployed else timings | case.timings,
        gpu_counts=plan.gpu_counts if (plan := case.plan or (deployed and deployed.plan)) else {},
    )
    submission = draft.desired.submissions.get(case.id)
    record = _with_measures(
        record, case, contender(submission, case.artifact) if submission and case.artifact else None
    )
    if career := case.career:
        figures = vars(career.rated.figures) if career.rated else {}
        record = replace(record, arena_revision=career.revision, **figures)
    if submission is None:
        # With no file to go by, the record still says which model this was.
        return replace(record, **{name: getattr(old, name) for name in _DESCRIPTION}) if old else record
    model = case.pin.model if case.pin else None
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


def _with_measures(record: Record, case: Case, of: str | None) -> Record:
    """Those of the contender `of` or, where the file does not tell which that is, the latest."""
    if (scored := case.scored) and of in (None, scored.of):
        safety, failure = scored.result, scored.failure
        record = replace(
            record,
            family_friendly_score=safety.score if safety else None,
            family_friendly_standard_error=safety.standard_error if safety else None,
            safety_error=f"{failure.reason}: {failure.message}" if failure else None,
        )
    if (profiled := case.profiled) and of in (None, profiled.of):
        profile, failure = profiled.result, profiled.failure
        record = replace(
            record,
            latencies=profile.latencies if profile else (),
            best_throughput=profile.best.throughput if profile and profile.best else None,
            profile_error=f"{failure.reason}: {failure.message}" if failure else None,
        )
    return replace(record, profile_error=case.profile_note) if case.profile_note else record


def _artifact(draft: Draft, case: Case) -> StoredArtifact | None:
    if case.artifact and (manifest := draft.world.artifacts.get(case.artifact)):
        key, repo = case.published or case.memory.published or (None, None)
        published = repo if key == case.artifact else None
        uri = draft.planner.artifact_uri(case.artifact)
        return StoredArtifact(case.artifact, uri, manifest.size, manifest.packer, published, case.publish_error)
    return None


def _serving(draft: Draft, case: Case) -> ServingRevision | None:
    address = draft.world.addresses.get(case.id)
    if case.promotion is None or address is None:
        return None
    plan = case.promotion.plan
    service = draft.world.workloads.get(plan.name)
    if service is None or service.run.phase != "done":
        holds_still = case.trouble and case.trouble.open and case.trouble.cause
        return case.record.serving if case.record and holds_still else None
    url = address.url or service.url
    return ServingRevision(plan.name, url, case.id, plan.pin.model.commit, case.promotion.gate_revision)


def _memory(draft: Draft, case: Case, outcome: Outcome, leaving: bool, rendered: str | None) -> ControllerState:
    old, promotion, version = case.memory, case.promotion, draft.desired.versions[case.id]
    pin = case.pin or old.pin
    previous_artifact = old.previous_artifact
    if promotion:
        promoted = promotion.plan.artifact
        previous_artifact = promoted if promoted != case.artifact else promotion.previous_artifact
    still_queued = case.record is not None and case.record.status == "pending" and old.version == version
    return ControllerState(
        version=version,
        since=(old.since if still_queued else draft.now) if outcome.status == "pending" else 0.0,
        pin=pin,
        previous_pin=old.previous_pin if pin == old.pin else old.pin,
        previous_artifact=None if outcome.status == "torndown" else previous_artifact,
        failed_inputs=case.failed_inputs,
        promotion=None if leaving else promotion,
        rendered=rendered,
        published=case.published or old.published,
        trouble=case.trouble,
        scored=case.scored,
        profiled=case.profiled,
        career=with_measures(case.career, case.scored, case.profiled),
    )


def _rendered(case: Case, outcome: Outcome, leaving: bool) -> tuple[Document, ...]:
    documents: list[Document | None] = []
    if case.promotion and not leaving:
        documents += [case.promotion.plan.manifest, case.promotion.plan.address]
    if outcome.status == "pending" and case.job and case.plan:
        if outcome.stage == "pack":
            documents.append(case.job.manifest)
        elif not case.is_promoted(case.plan):
            documents.append(case.plan.manifest)
    return tuple(document for document in documents if document)
