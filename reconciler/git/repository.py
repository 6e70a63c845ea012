"""The fleet's repository as the loop sees it: what is asked for, what is recorded, and a way to record more."""

from collections.abc import Callable, Mapping, Set
from pathlib import Path
from typing import TypeVar

from reconciler.core.placement import Placement
from reconciler.core.types.desired import Desired
from reconciler.core.types.routes import RouteRecord
from reconciler.core.types.state import StoredStatus
from reconciler.faults import Outage, Terminal
from reconciler.git.plumbing.mirror import Mirror
from reconciler.git.plumbing.remote import Remote
from reconciler.git.source.branch import Source
from reconciler.git.source.changes import last_changes
from reconciler.git.status.branch import Status, StatusBranch
from reconciler.git.status.history import Transition, commit_at, transitions
from reconciler.spec.fleet import Fleet, route_ids
from reconciler.spec.route import route_id
from reconciler.spec.settings import Settings
from reconciler.spec.submission import Submission
from reconciler.stored.v1.submission import version_of

T = TypeVar("T")


class Repository:
    """Everything here describes the last `fetch`, which must come first."""

    tip: str
    status: Status

    def __init__(self, path: Path, remote: Remote, branch: str | None = None) -> None:
        self._mirror = Mirror(path, remote)
        self._source = Source(self._mirror, branch)
        self._branch = StatusBranch(self._mirror)
        self._versions: tuple[str, dict[str, str]] = ("", {})
        self._digests: dict[str, tuple[Submission, str]] = {}
        self._changed_at: dict[str, str] = {}
        self._allowed: set[str] | None = None

    def close(self) -> None:
        self._mirror.close()

    def fetch(self, meanwhile: Callable[[], None] | None = None) -> None:
        """`meanwhile` is called while the remote is slow to answer at all. It still sees the last fetch."""
        self.tip, self.status = self._mending(lambda: self._fetch(meanwhile))

    @property
    def fleet(self) -> Fleet:
        return self._mending(lambda: self._source.fleet(self.tip))

    @property
    def settings(self) -> Settings:
        if (settings := self.fleet.settings) is None:
            errors = [str(f) for f in self.fleet.findings if f.severity == "error" and "/" not in f.path]
            advice = "Nothing is changed until the settings are mended and committed."
            raise Terminal(
                "InvalidSettings", "\n".join([f"the settings at {self.tip[:12]} are invalid", *errors, advice])
            )
        return settings

    def desired(self, live: Set[str], allow_prune: bool) -> Desired:
        fleet, settings, entries, routes = self.fleet, self.settings, self.status.entries, self.status.routes
        if self._versions[0] != self.tip:
            allow = settings.prune.allow
            self._allowed = self._mending(lambda: self._source.ids_at(allow, self.tip)) if allow else None
            self._versions, self._changed_at = (self.tip, self._versions_of(fleet)), {}
        versions = self._versions[1]
        ids = fleet.submissions.keys() | fleet.broken.keys() | entries.keys() | live | route_ids(fleet, routes)
        versions |= {id: version_of(fleet, id) for id in ids - versions.keys()}
        unchanged = {
            id: e.record.source_commit for id, e in entries.items() if e.state.version == versions[id] and not e.damage
        }
        unchanged |= {id: r.source_commit for name, r in routes.items() if r.version == versions[id := route_id(name)]}
        unknown = ids - unchanged.keys() - self._changed_at.keys()
        self._changed_at |= self._mending(lambda: last_changes(self._mirror, self._source, self.tip, unknown))
        released = ids if allow_prune else ids - self._allowed if self._allowed is not None else set()
        return Desired.of(fleet, versions, self._changed_at | unchanged, released)

    def record(self, changed: Mapping[str, StoredStatus], routes: Mapping[str, RouteRecord] | None = None) -> None:
        settings, placement = self.settings, Placement.of(self.settings)
        self.status = self._mending(lambda: self._branch.commit(settings.git, changed, placement, routes or {}))

    def history(
        self, id: str | None = None, since: float | None = None, until: float | None = None
    ) -> list[Transition]:
        commit = self.status.commit
        return self._mending(lambda: transitions(self._mirror, commit, id, since, until)) if commit else []

    def status_at(self, seconds: float) -> Status:
        tip, mirror = self.status.commit, self._mirror
        return self._mending(lambda: StatusBranch(mirror).read(tip and commit_at(mirror, tip, seconds)))

    def _versions_of(self, fleet: Fleet) -> dict[str, str]:
        """The loader gives the same object for a file that has not changed, so a push digests only what it changed."""
        digests = {}
        for id, submission in fleet.submissions.items():
            known = self._digests.get(id)
            digests[id] = known if known and known[0] is submission else (submission, version_of(fleet, id))
        self._digests = digests
        return {id: version for id, (_, version) in digests.items()}

    def _fetch(self, meanwhile: Callable[[], None] | None) -> tuple[str, Status]:
        refs = self._mirror.refs(meanwhile)
        tip = self._source.tip(refs)
        return tip, self._branch.fetch(refs, self._source.settings(tip).git.status_branch)

    def _mending(self, work: Callable[[], T]) -> T:
        """The mirror is only a cache, so damage to it costs a fetch and nothing more."""
        try:
            return work()
        except Outage:
            if not self._mirror.mend():
                raise
        return work()
