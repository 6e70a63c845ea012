"""What `status` knows of a fleet: the records, checked against the newest commit and against what runs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from reconciler.backends.registry import DEFAULT_BACKEND, PROVIDERS, provider_for
from reconciler.cli.inspecting.tables import plain, some
from reconciler.cli.inspecting.workloads import WorkloadStatus, workloads_of
from reconciler.controller.state_directory import StateDirectory
from reconciler.core.placement import Placement
from reconciler.core.types.routes import RouteRecord
from reconciler.core.types.state import StoredStatus
from reconciler.git.status.branch import Status
from reconciler.spec.fleet import Fleet, route_ids
from reconciler.spec.ids import natural_key
from reconciler.spec.route import route_id
from reconciler.stored.v1.submission import version_of

Availability = Literal["serving", "unhealthy", "not running", "unknown", "asleep", "waking", "no room"]


@dataclass(frozen=True)
class Overview:
    """Submissions and routes, each in the order of their names.

    `availability` is by submission, for those that have a promoted revision. `unseen` are the ids whose latest commit
    the loop has not seen. `notes` say what the records alone would hide, and `legend` why a table says `unknown`.
    """

    entries: list[StoredStatus]
    routes: list[RouteRecord]
    workloads: Mapping[str, WorkloadStatus] = field(default_factory=dict)
    availability: Mapping[str, Availability] = field(default_factory=dict)
    unseen: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    legend: tuple[str, ...] = ()


def overview_of(
    status: Status,
    state_dir: StateDirectory | None,
    fleet: Fleet | None,
    id: str | None = None,
    *,
    only_routes: bool = False,
) -> Overview:
    """Of one id or of all. With no `state_dir` and no `fleet`, it tells only what the records say."""
    names = [] if only_routes and not id else [key for key in status.entries if id in (None, key)]
    entries = [status.entries[key] for key in sorted(names, key=natural_key)]
    routes = [status.routes[name] for name in sorted(status.routes, key=natural_key) if id in (None, route_id(name))]
    workloads = workloads_of(status, state_dir, id)
    stopped = _stopped(status, state_dir, entries) if state_dir else {}
    availability = {
        key: found
        for entry in entries
        if (found := _availability(entry, workloads.get(key := entry.record.submission_id), stopped.get(key)))
    }
    unseen = _unseen(status, fleet, id) if fleet else ()
    down = [key for key, each in stopped.items() if availability[key] == each]
    notes, legend = _notes(workloads, unseen, down, state_dir), _legend(down, state_dir)
    return Overview(entries, routes, workloads, availability, unseen, tuple(notes), tuple(legend))


def _availability(
    entry: StoredStatus, workload: WorkloadStatus | None, stopped: Availability | None
) -> Availability | None:
    if workload and (workload.state == "asleep" or workload.state == "waking" or workload.state == "no room"):
        return workload.state
    if entry.record.serving is None:
        return "not running" if entry.state.promotion else None
    if workload and workload.state == "unknown":
        return "unknown"
    return stopped or ("unhealthy" if entry.record.unhealthy else "serving")


def _stopped(status: Status, state_dir: StateDirectory, entries: list[StoredStatus]) -> dict[str, Availability]:
    """The submissions whose record says that they serve, and whose server the backend does not find."""
    backend = status.placement.backend if isinstance(status.placement, Placement) else DEFAULT_BACKEND
    servers = {entry.record.submission_id: entry.record.serving.name for entry in entries if entry.record.serving}
    down = provider_for(backend).not_running(state_dir, set(servers.values())) if backend in PROVIDERS else set()
    # A fleet that has never run from this state folder may run from another, or on another machine.
    return {id: "not running" if state_dir.live.exists() else "unknown" for id, name in servers.items() if name in down}


def _unseen(status: Status, fleet: Fleet, id: str | None) -> tuple[str, ...]:
    seen = {key: entry.state.version for key, entry in status.entries.items()}
    seen |= {route_id(name): route.version for name, route in status.routes.items()}
    ids = {id} if id else fleet.submissions.keys() | fleet.broken.keys() | seen.keys() | route_ids(fleet, ())
    return tuple(sorted((key for key in ids if seen.get(key) != version_of(fleet, key)), key=natural_key))


def _notes(
    workloads: Mapping[str, WorkloadStatus], unseen: tuple[str, ...], down: list[str], state_dir: StateDirectory | None
) -> Iterator[str]:
    if cause := next((each.message for each in workloads.values() if each.state == "unknown"), None):
        yield plain(f"note: cannot tell which workloads are asleep: {cause}")
    if unseen:
        yield f"note: the loop has not yet seen the latest commit of {some(unseen)}"
    if down and state_dir and state_dir.live.exists():
        yield f"note: not running now: {some(down)}. `reconciler sync` starts it again."


def _legend(down: list[str], state_dir: StateDirectory | None) -> Iterator[str]:
    if down and state_dir and state_dir.remote.path and not state_dir.live.exists():
        yield (
            f"note: nothing runs from the state folder {state_dir.path}. "
            "Unless the fleet uses another --state-dir, `reconciler sync` starts it again."
        )
