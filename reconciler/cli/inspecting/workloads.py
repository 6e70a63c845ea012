"""What `status` adds to a record: the workload that the submission shares, an adapter's base, and whether it sleeps."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from reconciler.backends.registry import PROVIDERS, provider_for
from reconciler.controller.state_directory import StateDirectory
from reconciler.core.placement import Placement
from reconciler.core.sharing.costs import PromotedWorkload, promoted_workloads
from reconciler.core.types.record import timestamp_of
from reconciler.core.types.sleep import Sleep, SleepState
from reconciler.faults import Fault, Outage
from reconciler.git.status.branch import Status
from reconciler.redaction import redact
from reconciler.spec.defaults import build_settings


@dataclass(frozen=True)
class WorkloadStatus:
    """The workload that takes a submission's traffic. `shared_with` counts its other owners.

    `state` is None if no owner lets it sleep. `message` says why it has no room, what it waits for, or why its state
    is unknown.
    """

    name: str
    shared_with: int
    base_repo: str | None = None
    base_revision: str | None = None
    state: SleepState | Literal["awake", "unknown"] | None = None
    since: str | None = None
    message: str | None = None

    @property
    def sleeps(self) -> bool:
        return self.state in ("asleep", "waking", "no room")


def workloads_of(
    status: Status, state_dir: StateDirectory | None, only: str | None = None
) -> dict[str, WorkloadStatus]:
    """By submission, for those that share or may sleep. Without a `state_dir`, it tells only what git has."""
    promoted = promoted_workloads(entry.state.promotion for entry in status.entries.values())
    if only:
        promoted = {name: each for name, each in promoted.items() if only in (p.submission.id for p in each.promotions)}
    sleepers = {
        name: each for name, each in promoted.items() if any(p.submission.serving.may_sleep for p in each.promotions)
    }
    states = _states(status, state_dir, sleepers) if state_dir and sleepers else {}
    found = {}
    for name, workload in promoted.items():
        for promotion in workload.promotions if workload.plan.sharing or name in sleepers else ():
            base = promotion.plan.pin.model.base
            found[promotion.submission.id] = replace(
                states.get(name) or WorkloadStatus(name, 0),
                shared_with=workload.owners - 1,
                base_repo=base.repo if base else None,
                base_revision=base.commit if base else None,
            )
    return found


def _states(
    status: Status, state_dir: StateDirectory, workloads: Mapping[str, PromotedWorkload]
) -> dict[str, WorkloadStatus]:
    try:
        notes, down = _ask_backend(status, state_dir, [name for name, each in workloads.items() if each.may_sleep])
    except (Fault, OSError) as error:
        return {name: WorkloadStatus(name, 0, state="unknown", message=redact(str(error))) for name in workloads}
    found = {}
    for name in workloads:
        if note := notes.get(name):
            since = timestamp_of(note.since) if note.since else None
            found[name] = WorkloadStatus(name, 0, state=note.state, since=since, message=redact(note.message) or None)
        else:  # as for the loop, one that may sleep and is gone is asleep
            found[name] = WorkloadStatus(name, 0, state="asleep" if name in down else "awake")
    return found


def _ask_backend(status: Status, state_dir: StateDirectory, names: list[str]) -> tuple[Mapping[str, Sleep], set[str]]:
    """The notes, and which of `names` do not run. It asks where the records say, whatever the settings say by now."""
    at = status.placement
    if not isinstance(at, Placement) or at.backend not in PROVIDERS:
        raise Outage("StatusUnreadable", "status/fleet.json does not name a backend that this version knows")
    provider, settings = provider_for(at.backend), build_settings({})
    if provider.shares_disk and not state_dir.live.exists():
        raise FileNotFoundError(f"nothing runs from the state folder {state_dir.path}")
    cluster = replace(settings.kubernetes, namespace=at.namespace or settings.kubernetes.namespace)
    settings = replace(settings, name=at.name, backend=at.backend, kubernetes=cluster)
    return provider.sleeps(state_dir, settings), provider.not_running(state_dir, names)
