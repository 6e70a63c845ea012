"""The controller's state in format 1: `status/loop/<id>.json`, and `status/fleet.json` for the fleet as a whole."""

from typing import Literal

from msgspec import UNSET, Struct, UnsetType

from reconciler.core.placement import Placement
from reconciler.core.types.state import ArenaState, ControllerState, Incident, Profiled, Scored
from reconciler.stored.v1.codec import FORMAT, copy_as, copy_if_set, decoding, from_json, to_json_file
from reconciler.stored.v1.promotion import (
    StoredPin,
    StoredPromotion,
    load_pin,
    load_promotion,
    store_pin,
    store_promotion,
)
from reconciler.stored.v1.record import StoredLatency


class StoredFailure(Struct, frozen=True):
    kind: Literal["terminal", "retry", "outage"]
    reason: str
    message: str


class StoredIncident(Struct, frozen=True):
    service: str
    at: float
    count: int
    cause: str | None
    probed: bool
    restarts: int
    open: bool = True
    given_up: bool = False


class StoredSafety(Struct, frozen=True, omit_defaults=True):
    score: float
    standard_error: float
    samples: int
    unsafe_replies: tuple[str, ...] = ()


class StoredScored(Struct, frozen=True):
    of: str
    inputs: str
    result: StoredSafety | None
    failure: StoredFailure | None = None


class StoredProfile(Struct, frozen=True):
    latencies: tuple[StoredLatency, ...]
    best: StoredLatency | None


class StoredProfiled(Struct, frozen=True):
    of: str
    inputs: str
    result: StoredProfile | None
    failure: StoredFailure | None = None


class StoredFigures(Struct, frozen=True):
    num_battles: int
    num_wins: int
    win_ratio: float | None
    celo_rating: float | None
    celo_low: float | None
    celo_high: float | None
    ranking_group: str | None
    ineligible_reason: str | None
    rating_note: str | None


class StoredRated(Struct, frozen=True):
    figures: StoredFigures
    at: float
    routine: bool = False


class StoredRetirement(Struct, frozen=True):
    reason: str
    why: str
    at: float
    redeploy: int
    state: Literal["inactive", "torndown"] = "inactive"


class StoredServed(Struct, frozen=True):
    contender: str
    model_repo: str
    model_num_parameters: int
    max_input_tokens: int
    max_output_tokens: int
    best_of: int
    family_friendly_score: float | None = None
    best_throughput: float | None = None


class StoredArena(Struct, frozen=True):
    revision: str
    basis: str
    first_revision: str
    redeploy: int
    since: float | None
    counted_from: float = 0.0
    rated: StoredRated | None = None
    retired: StoredRetirement | None = None
    served: StoredServed | None = None


class StoredState(Struct, frozen=True):
    """The fields that protect something have no default, so that a file that has lost one does not read as empty."""

    version: str | None
    since: float
    pin: StoredPin | None
    previous_pin: StoredPin | None
    previous_artifact: str | None
    failed_inputs: str | None
    promotion: StoredPromotion | None
    rendered: str | None = None
    published: tuple[str, str] | None = None
    trouble: StoredIncident | None = None
    scored: StoredScored | None = None
    profiled: StoredProfiled | None = None
    career: StoredArena | None = None
    format: int = FORMAT
    held_artifacts: tuple[str, ...] | UnsetType = UNSET
    shared_workloads: tuple[str, ...] | UnsetType = UNSET


class StoredPlacement(Struct, frozen=True):
    name: str | None
    backend: str
    store_url: str | None
    namespace: str | None = None


def encode_state(state: ControllerState) -> bytes:
    incident, scored, profiled = state.incident, state.scored, state.profiled
    stored = StoredState(
        version=state.version,
        since=state.since,
        pin=store_pin(state.pin) if state.pin else None,
        previous_pin=store_pin(state.previous_pin) if state.previous_pin else None,
        previous_artifact=state.previous_artifact,
        failed_inputs=state.failed_inputs,
        promotion=store_promotion(state.promotion) if state.promotion else None,
        rendered=state.rendered,
        published=state.published,
        trouble=copy_as(StoredIncident, incident, service=incident.workload) if incident else None,
        scored=copy_as(StoredScored, scored, of=scored.contender) if scored else None,
        profiled=copy_as(StoredProfiled, profiled, of=profiled.contender) if profiled else None,
        career=copy_if_set(StoredArena, state.arena),
        held_artifacts=state.held_artifacts or UNSET,
        shared_workloads=state.shared_workloads or UNSET,
    )
    return to_json_file(stored)


def decode_state(data: bytes) -> ControllerState:
    """Raises `Unreadable`."""
    with decoding():
        stored = from_json(data, StoredState)
        incident, scored, profiled = stored.trouble, stored.scored, stored.profiled
        return ControllerState(
            version=stored.version,
            since=stored.since,
            pin=load_pin(stored.pin) if stored.pin else None,
            previous_pin=load_pin(stored.previous_pin) if stored.previous_pin else None,
            previous_artifact=stored.previous_artifact,
            failed_inputs=stored.failed_inputs,
            promotion=load_promotion(stored.promotion) if stored.promotion else None,
            rendered=stored.rendered,
            published=stored.published,
            incident=copy_as(Incident, incident, workload=incident.service) if incident else None,
            scored=copy_as(Scored, scored, contender=scored.of) if scored else None,
            profiled=copy_as(Profiled, profiled, contender=profiled.of) if profiled else None,
            arena=copy_if_set(ArenaState, stored.career),
            held_artifacts=stored.held_artifacts or (),
            shared_workloads=stored.shared_workloads or (),
        )


def encode_placement(placement: Placement) -> bytes:
    return to_json_file(copy_as(StoredPlacement, placement))


def decode_placement(data: bytes) -> Placement:
    """Raises `Unreadable`."""
    return copy_as(Placement, from_json(data, StoredPlacement))
