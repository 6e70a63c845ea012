"""A fleet's git repository in memory. `test_contract.py` holds it to what the real one does."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from reconciler.core.placement import Placement
from reconciler.core.types.desired import Desired
from reconciler.faults import Terminal
from reconciler.git.status.branch import Status
from reconciler.git.status.entries import decode_entry
from reconciler.spec.fleet import File, route_ids
from reconciler.spec.loading.loader import load_fleet
from reconciler.spec.route import route_id
from reconciler.stored.v1.record import encode_record
from reconciler.stored.v1.state import encode_state
from reconciler.stored.v1.submission import version_of
from tests.controller.memory import commit_of

NO_STATUS = Status(None, {}, None)


@lru_cache(maxsize=4096)
def _load(files):
    return load_fleet(File(path, text.encode()) for path, text in files), {}


@dataclass(frozen=True, eq=False)
class Commit:
    name: str
    files: dict
    parent: "Commit | None"

    @cached_property
    def _loaded(self):
        return _load(frozenset(self.files.items()))

    @property
    def fleet(self):
        return self._loaded[0]

    def version(self, id):
        fleet, versions = self._loaded
        if id not in versions:
            versions[id] = version_of(fleet, id)
        return versions[id]

    def ancestry(self):
        commit = self
        while commit:
            yield commit
            commit = commit.parent

    def last_change(self, id):
        return next(c.name for c in self.ancestry() if not c.parent or c.parent.version(id) != self.version(id))


class MemoryRemote:
    """With `lagging`, a fetch reaches a replica that is one push behind on each branch."""

    def __init__(self):
        self.tip, self.status, self.lagging = None, NO_STATUS, False
        self._intact = {}
        self._pushes, self._tip_before, self._status_before = 0, None, NO_STATUS

    def commit(self, files, rewind=0):
        """None deletes a file. With `rewind` it is a force-push that drops so many commits."""
        history = list(self.tip.ancestry()) if self.tip else [None]
        parent = history[min(rewind, len(history) - 1)]
        merged = (parent.files if parent else {}) | files
        new = Commit(self._name(), {path: text for path, text in merged.items() if text is not None}, parent)
        self._tip_before, self.tip = self.tip or new, new
        return new.name

    def revert(self):
        return self.commit(dict.fromkeys(self.tip.files) | (self.tip.parent or self.tip).files)

    def push_status(self, changed, placement, routes=()):
        entries = {**self.status.entries, **{id: replace(entry, rendered=()) for id, entry in changed.items()}}
        self._status_before, self.status = (
            self.status,
            Status(self._name(), entries, placement, self.status.routes | dict(routes)),
        )
        return self.status

    def lose_status(self):
        self._status_before, self.status = self.status, NO_STATUS

    def damage(self, id, part):
        """Someone edits a record or a state by hand, so that it can no longer be decoded."""
        if (entry := self.status.entries.get(id)) and not entry.damage:
            files = {"record": encode_record(entry.record), "state": encode_state(entry.state)} | {part: b"<"}
            self._intact[id] = entry
            self.push_status(
                {id: decode_entry(id, *files.values(), lambda: entry.record.timestamp)}, self.status.placement
            )

    def mend(self):
        """Someone reverts the edits of the states, which the loop cannot write anew."""
        entries = self.status.entries
        if intact := {id: self._intact[id] for id, entry in entries.items() if entry.has_unreadable_state}:
            self.push_status(intact, self.status.placement)

    def refs(self):
        return (self._tip_before, self._status_before) if self.lagging else (self.tip, self.status)

    def _name(self):
        self._pushes += 1
        return commit_of(str(self._pushes))


class MemoryRepository:
    def __init__(self, remote):
        self._remote = remote

    def fetch(self, meanwhile=None):
        self._commit, self.status = self._remote.refs()
        self.tip, self.fleet = self._commit.name, self._commit.fleet

    @property
    def settings(self):
        if self.fleet.settings is None:
            raise Terminal("InvalidSettings", f"the settings at {self.tip[:12]} are invalid")
        return self.fleet.settings

    def desired(self, live, allow_prune):
        commit, fleet, settings, entries = self._commit, self.fleet, self.settings, self.status.entries
        ids = (
            fleet.submissions.keys()
            | fleet.broken.keys()
            | entries.keys()
            | live
            | route_ids(fleet, self.status.routes)
        )
        versions = {id: commit.version(id) for id in ids}
        sources = {
            id: e.record.source_commit for id, e in entries.items() if e.state.version == versions[id] and not e.damage
        }
        sources |= {
            route_id(name): r.source_commit
            for name, r in self.status.routes.items()
            if r.version == versions[route_id(name)]
        }
        sources |= {id: commit.last_change(id) for id in ids - sources.keys()}
        released = ids if allow_prune else ()
        if not allow_prune and (allow := settings.prune.allow):
            for allowed in (c for c in commit.ancestry() if c.name.startswith(allow)):
                released = {id for id in ids if allowed.version(id) == "absent"}
        return Desired.of(fleet, versions, sources, released)

    def record(self, changed, routes=()):
        self.status = self._remote.push_status(changed, Placement.of(self.settings), routes)

    def close(self):
        pass
