"""Pins, workload plans and promotions in format 1. They are stored on the status branch and on live objects.

A workload's role is spelt into its pin: a profiling workload has a negative `redeploy`.
"""

from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict

from msgspec import UNSET, Struct, UnsetType

from reconciler.core.types.plans import Capacity, Document, Pin, Role, Sharing, WorkloadPlan, intern_plan
from reconciler.core.types.world import Promotion, Standby
from reconciler.stored.v1.codec import FORMAT, decoding, from_json
from reconciler.stored.v1.manifest import StoredModel, load_model, store_model
from reconciler.stored.v1.submission import load_submission, store_submission


class StoredPin(Struct, frozen=True):
    model: StoredModel
    revision: str | None
    redeploy: int
    base_repo: str | UnsetType = UNSET
    base_revision: str | UnsetType = UNSET


class StoredSharing(Struct, frozen=True):
    pool: str
    rank: int
    context: int


class StoredPlan(Struct, frozen=True):
    name: str
    hash: str
    submission_id: str
    pin: StoredPin
    artifact: str
    gpus: int
    gpu_counts: dict[str, int]
    manifest: Document
    address: Document | None
    companions: tuple[Document, ...] | UnsetType = UNSET
    sharing: StoredSharing | UnsetType = UNSET
    base_artifact: str | UnsetType = UNSET


class StoredStress(TypedDict):
    requests: int
    failed: int
    percentiles: dict[str, float]
    mean: float | None
    rounds: int
    burst_requests: int
    burst_failed: int
    warning: NotRequired[str]


class StoredPromotion(Struct, frozen=True):
    submission: Document
    plan: StoredPlan
    gate_revision: str
    stress: StoredStress | None
    timings: dict[str, float]
    previous_pin: StoredPin | None
    previous_artifact: str | None
    fidelity: Document | None = None
    superseded: str | None = None
    at: float = 0.0
    format: int = FORMAT
    gates: dict[str, Document] | UnsetType = UNSET
    source_commit: str | UnsetType = UNSET
    standby: "StoredStandby | UnsetType" = UNSET


class StoredStandby(Struct, frozen=True):
    promotion: StoredPromotion
    since: float


def store_redeploy(redeploy: int, role: Role) -> int:
    """The number that stands for a file's `redeploy` and a workload's role, in its pin and in its hash."""
    return -1 - redeploy if role == "profiling" else redeploy


def store_pin(pin: Pin, role: Role = "serving") -> StoredPin:
    base = pin.base_repo or UNSET, pin.base_revision or UNSET
    return StoredPin(store_model(pin.model), pin.revision, store_redeploy(pin.redeploy, role), *base)


def load_pin(stored: StoredPin) -> Pin:
    base = stored.base_repo or None, stored.base_revision or None
    return Pin(load_model(stored.model), stored.revision, store_redeploy(stored.redeploy, load_role(stored)), *base)


def load_role(stored: StoredPin) -> Role:
    return "profiling" if stored.redeploy < 0 else "serving"


def store_plan(plan: WorkloadPlan) -> StoredPlan:
    pin, sharing = store_pin(plan.pin, plan.role), plan.sharing
    return StoredPlan(
        plan.name,
        plan.hash,
        plan.owner,
        pin,
        plan.artifact,
        plan.gpus,
        plan.gpu_counts,
        plan.manifest,
        plan.address,
        plan.companions or UNSET,
        StoredSharing(sharing.pool, sharing.capacity.rank, sharing.capacity.context) if sharing else UNSET,
        plan.base_artifact or UNSET,
    )


def load_plan(stored: StoredPlan) -> WorkloadPlan:
    sharing = stored.sharing
    plan = WorkloadPlan(
        name=stored.name,
        hash=stored.hash,
        owner=stored.submission_id,
        pin=load_pin(stored.pin),
        artifact=stored.artifact,
        gpus=stored.gpus,
        gpu_counts=stored.gpu_counts,
        manifest=stored.manifest,
        address=stored.address,
        role=load_role(stored.pin),
        companions=stored.companions or (),
        sharing=Sharing(sharing.pool, Capacity(sharing.rank, sharing.context)) if sharing else None,
        base_artifact=stored.base_artifact or None,
    )
    return intern_plan(plan)


def store_gates(figures: Mapping[str, Document]) -> dict[str, Any]:
    """The fields for the gates' figures. The first two gates have a field each, and any other goes under `gates`."""
    others = {name: each for name, each in figures.items() if name not in ("stress", "fidelity")}
    return {"stress": figures.get("stress"), "fidelity": figures.get("fidelity"), "gates": others or UNSET}


def load_gates(
    stress: StoredStress | None, fidelity: Document | None, others: dict[str, Document] | UnsetType
) -> dict[str, Document]:
    first = {"fidelity": fidelity, "stress": stress}
    return {name: dict(each) for name, each in first.items() if each is not None} | (others or {})


def store_promotion(promotion: Promotion) -> StoredPromotion:
    return StoredPromotion(
        submission=store_submission(promotion.submission),
        plan=store_plan(promotion.plan),
        gate_revision=promotion.gate_revision,
        timings=promotion.timings,
        previous_pin=store_pin(promotion.previous_pin) if promotion.previous_pin else None,
        previous_artifact=promotion.previous_artifact,
        superseded=promotion.superseded,
        at=promotion.at,
        source_commit=promotion.source_commit or UNSET,
        standby=StoredStandby(store_promotion(warm.promotion), warm.since) if (warm := promotion.standby) else UNSET,
        **store_gates(promotion.gates),
    )


def load_promotion(stored: StoredPromotion) -> Promotion:
    return Promotion(
        submission=load_submission(stored.submission),
        plan=load_plan(stored.plan),
        gate_revision=stored.gate_revision,
        gates=load_gates(stored.stress, stored.fidelity, stored.gates),
        timings=stored.timings,
        previous_pin=load_pin(stored.previous_pin) if stored.previous_pin else None,
        previous_artifact=stored.previous_artifact,
        superseded=stored.superseded,
        at=stored.at,
        source_commit=stored.source_commit or None,
        standby=Standby(load_promotion(stored.standby.promotion), stored.standby.since) if stored.standby else None,
    )


def decode_promotion(data: bytes | str) -> Promotion:
    """Reads an address file, or the annotation of a Service. Raises `Unreadable`."""
    with decoding():
        return load_promotion(from_json(data, StoredPromotion))
