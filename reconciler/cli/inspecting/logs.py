"""Finds the logs that concern a submission, says what each server is to it, and prints them."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace

from reconciler.backends import Backend
from reconciler.backends.logs import Line, Log, Position, Source
from reconciler.backends.registry import provider_for
from reconciler.cli.inspecting.following import poll
from reconciler.cli.inspecting.tables import plain
from reconciler.cli.inspecting.workloads import workloads_of
from reconciler.controller.platform import connect
from reconciler.controller.state_directory import StateDirectory
from reconciler.core.digests import artifact_key, base_key
from reconciler.core.names import shared_owner
from reconciler.core.types.state import StoredStatus
from reconciler.git.repository import Repository
from reconciler.git.status.branch import Status
from reconciler.spec.fleet import Fleet


def print_logs(
    id: str, state_dir: StateDirectory, repository: Repository, printer: "LogPrinter", *, follow: bool
) -> None:
    """It stays with the backend of the settings that it began with."""
    settings = repository.settings
    platform = connect(state_dir, repository.fleet)

    def look() -> None:
        if not (is_first := not printer.has_begun):
            repository.fetch()
        status, fleet = repository.status, replace(repository.fleet, settings=repository.fleet.settings or settings)
        workload = workloads_of(status, state_dir, id).get(id)
        sleep = workload.state if workload and workload.sleeps else None
        found = logs_of(platform.backend, status.entries[id], fleet) if id in status.entries else []
        printer.print(found, roles_of([log.source for log in found], id, status, sleep) if found else {})
        if is_first and not found:
            why = " Its server is asleep." if sleep else ""
            way_on = "Waiting for one." if follow else f"`reconciler status {id}` shows its record."
            print(f"No job or server of {id} has a log here.{why} {way_on}", file=sys.stderr)

    with closing(platform.backend):
        if not follow:
            look()
            return
        if platform.follow:
            platform.follow(lambda: None)  # the pods then come from a watch, and not from a list for each look
        poll(look, is_remote=state_dir.remote.path is None or not provider_for(settings.backend).shares_disk)


def logs_of(backend: Backend, entry: StoredStatus, fleet: Fleet) -> list[Log]:
    """Its own logs, and those of its base's pack job and of its shared server. The fleet's settings must be valid."""
    assert fleet.settings is not None
    record, pin, promotion = entry.record, entry.state.pin, entry.state.promotion
    id, key, found = record.submission_id, None, list[Log]()
    if pin and record.quantization:
        key = artifact_key(pin.model, record.quantization, fleet.settings)
        if base := base_key(pin.model, record.quantization, fleet.settings):
            found += backend.logs(id, base)
    found += backend.logs(id, key)

    # The servers of one model have one owner in the backend. A rollout that failed leaves no name to pick one by.
    wanted: dict[str, str | None] = {}
    if promotion and promotion.plan.sharing:
        wanted[promotion.plan.owner] = promotion.plan.name
    shares = pin and (pin.model.base or (id in fleet.submissions and fleet.submissions[id].serving.share))
    if pin and shares and record.status != "deployed":
        wanted[shared_owner(pin.model.whole.repo)] = None
    for owner, name in wanted.items():
        found += (log for log in backend.logs(owner, None) if name in (None, log.source.workload))
    return list({log.source.title: log for log in found}.values())


def roles_of(sources: Sequence[Source], id: str, status: Status, sleep: str | None) -> dict[str, str]:
    """What each server is to the submission, by its log's title. `sleep` is the promoted workload's sleep state."""
    entry = status.entries[id]
    promoted = {each.state.promotion.plan.name for each in status.entries.values() if each.state.promotion}
    own = entry.state.promotion.plan.name if entry.state.promotion else None
    standby = entry.record.standby.name if entry.record.standby else None
    servers = [source for source in sources if source.workload]
    candidate = _candidate([each for each in servers if each.workload not in (*promoted, standby)], entry)

    def role(server: Source) -> str:
        if server.workload == own:
            return sleep or ("live" if server.ready else "not ready" if server.exists else "not running")
        if server.workload == standby:
            return "standby"
        if server.workload == candidate:
            return "failed candidate" if entry.record.status == "failed" else "candidate"
        return "live for other submissions" if server.workload in promoted else "old"

    return {server.title: role(server) for server in servers}


def _candidate(servers: Sequence[Source], entry: StoredStatus) -> str | None:
    """The workload that the rollout has started, or failed on: the newest since the last promotion."""
    record, promotion = entry.record, entry.state.promotion
    if record.stage not in ("deploy", "gate", "promote"):
        return None
    since, superseded = (promotion.at, promotion.superseded) if promotion else (0.0, None)
    newer = (
        each
        for each in servers
        if each.since > since and (each.exists or (record.status == "failed" and each.workload != superseded))
    )
    newest = max(newer, key=lambda each: each.since, default=None)
    return newest.workload if newest else None


class LogPrinter:
    """Prints logs as `tail` does several files: at first the end of each, and from then on what is new."""

    def __init__(self, tail: int, *, timestamps: bool) -> None:
        self._tail, self._timestamps = tail, timestamps
        self.has_begun = False
        self._positions: dict[str, Position] = {}
        self._headings: dict[str, str] = {}
        self._current: str | None = None

    def print(self, logs: Sequence[Log], roles: Mapping[str, str]) -> None:
        """A heading is also printed with no line under it, if the log is new or its server's role has changed."""
        for log in logs:
            title = log.source.title
            position = self._positions.get(title, Position() if self.has_begun else None)
            lines, self._positions[title] = log.tail(self._tail) if position is None else log.after(position)
            heading = f"==> {title} ({roles[title]}) <==" if title in roles else f"==> {title} <=="
            if heading != self._headings.get(title) or (lines and heading != self._current):
                print(plain(heading if self._current is None else f"\n{heading}"))
                self._current = self._headings[title] = heading
            if lines:
                print(plain("\n".join(map(self._shown, lines))))
        self.has_begun = True

    def _shown(self, line: Line) -> str:
        if not self._timestamps:
            return line.text
        stamp = line.at.isoformat(timespec="milliseconds").replace("+00:00", "Z") if line.at else "-"
        return f"{stamp:24} {line.text}"
