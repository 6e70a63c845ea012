"""The status branch: reading its entries, and committing new ones."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache

from reconciler.core.placement import Placement
from reconciler.core.types.record import Record
from reconciler.core.types.routes import RouteRecord
from reconciler.core.types.state import Damage, StoredStatus
from reconciler.git.plumbing.blobs import BATCH, Blob
from reconciler.git.plumbing.mirror import Mirror, PushRejected, Refs
from reconciler.git.status.entries import decode_entry, decode_file, decode_route, record_path, route_path, state_path
from reconciler.git.status.history import commit_message, commit_timestamp, is_transition
from reconciler.git.status.overview import Overview
from reconciler.spec.settings import GitSettings
from reconciler.stored import Unreadable
from reconciler.stored.v1.record import encode_record
from reconciler.stored.v1.routes import encode_route_record
from reconciler.stored.v1.state import decode_placement, encode_placement, encode_state
from reconciler.stored.v1.yaml_text import dump_yaml

PUSH_TRIES = 8
MAX_RECORD_BYTES = 4 * 1024 * 1024
_ENTRY_PATH = re.compile(r"status/(?:([A-Za-z0-9_.~%-]+)\.yaml|loop/([A-Za-z0-9_.~%-]+)\.json)")
_ROUTE_PATH = re.compile(r"status/routes/([A-Za-z0-9_.~%-]+)\.yaml")
_PLACEMENT = "status/fleet.json"
_Files = tuple[str, Blob | None, Blob | None]  # an id, its record and its state


@dataclass(frozen=True)
class Status:
    """The status branch at one commit: the entries by id, where the fleet's things were, and the routes by name."""

    commit: str | None
    entries: Mapping[str, StoredStatus]
    placement: Placement | Damage | None
    routes: Mapping[str, RouteRecord] = field(default_factory=dict)

    @property
    def records(self) -> dict[str, Record]:
        """The record of each submission and the summary of each route, by id."""
        records = (*(entry.record for entry in self.entries.values()), *(each.summary for each in self.routes.values()))
        return {record.submission_id: record for record in records}


class StatusBranch:
    """Reads and writes the status branch through a mirror, and keeps what it has decoded."""

    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror
        self._status = Status(None, {}, None)
        self._parsed: dict[_Files, StoredStatus | None] = {}
        self._routes: dict[tuple[str, Blob], RouteRecord] = {}
        self._overview = Overview()

    def fetch(self, refs: Refs, branch: str) -> Status:
        advertised = refs.branches.get(branch)
        return self.read(advertised and self._mirror.fetch(f"refs/heads/{branch}", advertised))

    def commit(
        self,
        git: GitSettings,
        changed: Mapping[str, StoredStatus],
        placement: Placement,
        routes: Mapping[str, RouteRecord],
    ) -> Status:
        """Builds on the fetched tip and, if someone else pushed first, on theirs."""
        author = f"{git.author_name} <{git.author_email}>"
        moved: dict[bool, list[Record]] = {True: [], False: []}
        for id, entry in changed.items():
            old = self._status.entries.get(id)
            moved[is_transition(old.record if old else None, entry.record)].append(entry.record)
        message = commit_message(moved[True], moved[False], list(routes.values()))
        files: dict[str, bytes | None] = {_PLACEMENT: encode_placement(placement)}
        files |= {route_path(name): encode_route_record(record) for name, record in routes.items()}
        for id, entry in changed.items():
            files[record_path(id)] = encode_record(entry.record)
            files[state_path(id)] = encode_state(entry.state)
            if entry.rendered or not entry.state.rendered:  # an entry that was read back lacks its manifests
                files[f"status/rendered/{id}.yaml"] = dump_yaml(*entry.rendered) if entry.rendered else None
        for tries_left in reversed(range(PUSH_TRIES)):
            status = self._status
            files["status/README.md"] = self._overview.render(
                {**status.entries, **changed}, {**status.routes, **routes}
            ).encode()
            try:
                commit = self._mirror.push_commit(git.status_branch, status.commit, author, message, files)
                return self.read(commit, {files[record_path(id)]: entry.record for id, entry in changed.items()})
            except PushRejected:
                if not tries_left or self.fetch(self._mirror.refs(), git.status_branch).commit == status.commit:
                    raise
                has_routes = all(self._status.routes.get(name) == record for name, record in routes.items())
                if has_routes and all(self._status.entries.get(id) == entry for id, entry in changed.items()):
                    break  # the push went through, and its reply was lost
        return self._status

    def read(self, commit: str | None, written: Mapping[bytes | None, Record] | None = None) -> Status:
        """Decodes only the entries that differ from those of the last read.

        `written` are records by their YAML, which is slow to parse.
        """
        if commit == self._status.commit:
            return self._status
        tree = self._mirror.tree(commit, "status") if commit else {}
        ids = {match[1] or match[2] for path in tree if (match := _ENTRY_PATH.fullmatch(path))}
        files = [(id, tree.get(record_path(id)), tree.get(state_path(id))) for id in sorted(ids)]
        parsed = {each: self._parsed[each] for each in files if each in self._parsed}
        unread = [each for each in files if each not in parsed]
        timestamp = cache(lambda: commit_timestamp(self._mirror, commit or ""))
        for start in range(0, len(unread), BATCH):
            batch = unread[start : start + BATCH]
            data = self._contents(blob for _, *blobs in batch for blob in blobs)
            for id, record, state in batch:
                known = (written or {}).get(data.get(record))
                parsed[id, record, state] = decode_entry(id, known or data.get(record), data.get(state), timestamp)
        entries = {each[0]: entry for each in files if (entry := parsed[each])}
        routes, placement = self._read_routes(tree, timestamp), self._placement(tree.get(_PLACEMENT))
        self._status, self._parsed = Status(commit, entries, placement, routes), parsed
        return self._status

    def _read_routes(self, tree: Mapping[str, Blob], timestamp: Callable[[], str]) -> dict[str, RouteRecord]:
        files = [(match[1], blob) for path, blob in tree.items() if (match := _ROUTE_PATH.fullmatch(path))]
        unread = [blob for name, blob in files if (name, blob) not in self._routes]
        data = self._contents(unread) if unread else {}
        self._routes = {
            each: self._routes.get(each) or decode_route(each[0], data[each[1]], timestamp) for each in files
        }
        return {name: record for (name, _), record in self._routes.items()}

    def _placement(self, blob: Blob | None) -> Placement | Damage | None:
        placement = decode_file(_PLACEMENT, self._contents([blob])[blob], decode_placement) if blob else None
        if not isinstance(placement, Unreadable):
            return placement
        advice = "Revert the commit that changed it or, if reconciler.yaml still names the same places, delete it."
        return Damage("state", f"{_PLACEMENT} on the status branch cannot be read: {placement}. {advice}")

    def _contents(self, blobs: Iterable[Blob | None]) -> dict[Blob | None, bytes]:
        """A file that is too large is empty, and so cannot be decoded."""
        found = self._mirror.read(filter(None, blobs), MAX_RECORD_BYTES + 1)
        return {blob: data if len(data) <= MAX_RECORD_BYTES else b"" for blob, data in found.items()}
