"""The gateway's route table: the fleet and its records from git, and targets, splits and sleeps from the backend."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

import msgspec

from reconciler.backends.addresses import Addresses, Target
from reconciler.backends.local import files
from reconciler.backends.registry import PROVIDERS, provider_for
from reconciler.controller.platform import arena_of, store_of
from reconciler.controller.state_directory import StateDirectory
from reconciler.core.arena.retirement import BY_AGE, BY_BATTLES
from reconciler.core.digests import digest
from reconciler.core.placement import Placement
from reconciler.core.types.routes import RouteRecord, Split
from reconciler.core.types.sleep import Sleep
from reconciler.core.types.state import StoredStatus
from reconciler.faults import CannotRun, Fault, Outage
from reconciler.gateway.errors import Refusal
from reconciler.gateway.routing.readiness import Readiness, Server
from reconciler.git.plumbing.mirror import Mirror
from reconciler.git.source.branch import Source
from reconciler.git.status.branch import StatusBranch
from reconciler.git.status.history import Transition, transitions
from reconciler.redaction import redact
from reconciler.spec.fleet import MAX_FILE_BYTES, Fleet
from reconciler.spec.loading.wording import quoted
from reconciler.spec.settings import Settings
from reconciler.spec.submission import Submission
from reconciler.stored.v1.submission import version_of

GIT_SECONDS = 30
HURRIED_GIT_SECONDS = 2
RETRY_SECONDS = 0.5
CATCH_UP_SECONDS = 3
log = logging.getLogger(__name__)


class RouteTable:
    """The targets and the records, each kept current by a thread. A failed read leaves them as they were.

    `git_read_at` is when git last answered, and `git_asked_at` when the read that is under way began.
    """

    def __init__(self, state_dir: StateDirectory, branch: str | None) -> None:
        self._state_dir, self.state_path = state_dir, state_dir.path
        self.arena = arena_of(state_dir)
        cache = state_dir.path / "cache" / f"gateway-{digest(str(state_dir.remote))[:10]}.git"
        self._remembered = cache.with_suffix(".json")
        self._mirror = Mirror(cache, state_dir.remote)
        self._source = Source(self._mirror, branch)
        self._status = StatusBranch(self._mirror)
        self._status_commit: str | None = None
        self._closed, self._hurried = threading.Event(), threading.Event()
        self.fleet: Fleet | None = None
        self.entries: Mapping[str, StoredStatus] = {}
        self.route_records: Mapping[str, RouteRecord] = {}
        self.git_read_at: float | None = None
        self.git_asked_at: float | None = None
        self.failing: dict[str, str] = {}
        self.readiness = Readiness(lambda: set(filter(None, map(self.server_of, self.targets.values()))))
        self._versions: dict[str, tuple[Submission, str]] = {}
        self._addressed: set[str] = set()
        self._gone_at: dict[str, float] = {}
        self._git_as_of, self._woken, self._noting = 0.0, threading.Event(), threading.Lock()
        try:
            self._follow_git()
        except (Outage, CannotRun) as error:
            can_go_on = isinstance(error, Outage) or self.fleet is not None
            if not can_go_on or (remembered := files.read(self._remembered, Settings)) is None:
                raise
            log.warning("%s; going by the settings that were read last", redact(str(error)))
            self.settings, self.failing["git"] = remembered, str(error)
        self._placed, self._addresses = self.settings, self._open(self.settings)
        self._note_targets()
        for follower in (
            ("git", self._follow_git, self._rest_from_git),
            ("addresses", self._follow_addresses, self._rest_from_addresses),
        ):
            threading.Thread(target=self._repeat, args=follower, daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        self._hurried.set()
        self._woken.set()
        self.readiness.close()
        self._addresses.close()
        self._mirror.close()
        self.arena.close()

    @property
    def targets(self) -> Mapping[str, Target]:
        return self._addresses.targets

    @property
    def splits(self) -> Mapping[str, Split]:
        return self._addresses.splits

    @property
    def sleeps(self) -> Mapping[str, Sleep]:
        return self._addresses.sleeps

    def knows(self, id: str) -> bool:
        return id in self.targets or (
            self.fleet is not None and (id in self.fleet.submissions or id in self.fleet.broken)
        )

    async def serving(self, id: str) -> Target:
        """`target`, after a fresh read of git if the target has gone since the last one, since only git says why."""
        if id not in self.targets:
            self._note_targets()
            deadline = time.monotonic() + CATCH_UP_SECONDS
            while (
                self._gone_at.get(id, 0) > self._git_as_of and "git" not in self.failing and time.monotonic() < deadline
            ):
                self._hurried.set()
                self._woken.set()
                await asyncio.sleep(0.02)
        return self.target(id)

    def target(self, id: str) -> Target:
        if target := self.targets.get(id):
            return target
        submission = self.fleet and self.fleet.submissions.get(id)
        if submission and submission.state != "active":
            message = f'The model "{id}" is {submission.state}. Set state: active in its file to serve it again.'
            raise Refusal(404, "model_inactive", message, "model")
        record = entry.record if (entry := self.entries.get(id)) else None
        if submission and record and record.reason in (BY_BATTLES, BY_AGE, "Retiring"):
            message = f'The arena retired the model "{id}" ({record.reason}). Raise redeploy in its file to revive it.'
            raise Refusal(404, "model_inactive", message, "model")
        if submission or (self.fleet and id in self.fleet.broken):
            message = f'The model "{id}" is not serving. `reconciler status {id}` says why.'
            raise Refusal(503, "model_not_serving", message, "model")
        if self.fleet and (id in self.fleet.routes or id in self.fleet.broken_routes):
            message = f'The route "{id}" has no target yet. `reconciler status {id}` says why.'
            raise Refusal(503, "model_not_serving", message, "model")
        message = f"The model {quoted(id)} does not exist. GET /v1/models lists those that serve."
        raise Refusal(404, "model_not_found", message, "model")

    def server_of(self, target: Target) -> Server | None:
        """The server to probe for a target, or None if it is asleep or not started."""
        sleep = self.sleeps.get(target.workload)
        if target.url is None or (sleep and sleep.state != "waking"):
            return None
        return Server(target.workload, target.url, is_waking=sleep is not None)

    def refresh(self, id: str) -> None:
        with suppress(Fault, OSError):  # the thread that follows them reports it
            self._addresses.recheck(id)

    def hurry(self) -> None:
        """Brings the next read of git forward and probes the servers, because someone is looking at the dashboard."""
        self._hurried.set()
        self.readiness.watch()

    def is_unseen(self, id: str, version: str | None) -> bool:
        """Whether the file of a submission or a route has changed since the loop recorded `version` of it."""
        if (fleet := self.fleet) is None or fleet.settings is None or not version:
            return False
        if (file := fleet.submissions.get(id)) is None:
            return version != version_of(fleet, id)
        # The loader gives the same object for a file that has not changed, so a commit digests only what it changed.
        if (known := self._versions.get(id)) is None or known[0] is not file:
            known = self._versions[id] = file, version_of(fleet, id)
        return version != known[1]

    def history(self, id: str) -> list[Transition]:
        commit = self._status_commit
        return transitions(self._mirror, commit, id, None, None) if commit else []

    def artifact_uri(self, key: str) -> str:
        return store_of(self._state_dir, self._placed).uri(key)

    def _fetch(self) -> None:
        tip = self._source.tip(refs := self._mirror.refs())
        self.fleet, settings = self._source.fleet(tip), self._source.settings(tip)
        branch = settings.git.status_branch
        commit = self._mirror.fetch(f"refs/heads/{branch}", refs.branches[branch]) if branch in refs.branches else None
        self.settings = self._as_placed(settings, commit)
        if self.settings != files.read(self._remembered, Settings):
            files.write(self._remembered, self.settings)
        # Last, so that the records of a newer loop, which cannot be read, do not keep requests from being routed.
        status = self._status.read(commit)
        self._status_commit, self.entries, self.route_records = commit, status.entries, status.routes

    def _as_placed(self, settings: Settings, commit: str | None) -> Settings:
        """The settings with the placement on record, since the loop refuses to move a fleet while anything is live."""
        path = "status/fleet.json"
        if not commit or not (blob := self._mirror.tree(commit, path).get(path)):
            return settings
        try:
            at = msgspec.json.decode(self._mirror.read([blob], MAX_FILE_BYTES)[blob], type=Placement)
        except msgspec.DecodeError:
            return settings
        if at.backend not in PROVIDERS:
            return settings
        cluster = replace(settings.kubernetes, namespace=at.namespace or settings.kubernetes.namespace)
        store = replace(settings.store, url=at.store_url)
        return replace(settings, name=at.name, backend=at.backend, store=store, kubernetes=cluster)

    def _open(self, settings: Settings) -> Addresses:
        addresses = provider_for(settings.backend).addresses(self._state_dir, settings)
        addresses.read()
        return addresses

    def _follow_git(self) -> None:
        self.git_asked_at, began = time.time(), time.monotonic()
        try:
            self._fetch()
        except Outage:
            self._mirror.mend()
            raise
        finally:
            self.git_asked_at = None
        self.git_read_at, self._git_as_of = time.time(), began

    def _rest_from_git(self) -> None:
        self._woken.wait(HURRIED_GIT_SECONDS)
        self._hurried.wait(GIT_SECONDS - HURRIED_GIT_SECONDS)
        self._hurried.clear()
        self._woken.clear()

    def _follow_addresses(self) -> None:
        if Placement.of(settings := self.settings) != Placement.of(self._placed):
            left, self._addresses, self._placed = self._addresses, self._open(settings), settings
            left.close()
        self._note_targets()
        self._addresses.follow()

    def _note_targets(self) -> None:
        with self._noting:
            if (routed := set(self.targets)) != self._addressed:
                self._gone_at |= dict.fromkeys(self._addressed - routed, time.monotonic())
                self._addressed = routed

    def _rest_from_addresses(self) -> None:
        self._closed.wait(RETRY_SECONDS * ("addresses" in self.failing))

    def _repeat(self, name: str, step: Callable[[], None], rest: Callable[[], None]) -> None:
        rest()
        while not self._closed.is_set():
            try:
                step()
            except Exception as error:  # a thread that died would leave the targets frozen, and nobody told
                expected = isinstance(error, Fault | CannotRun | OSError)
                if self.failing.get(name) != str(error) and not self._closed.is_set():
                    log.warning("%s; serving what was read last", redact(str(error)), exc_info=not expected)
                self.failing[name] = str(error)
            else:
                if self.failing.pop(name, None):
                    log.info("reading %s works again", name)
            rest()
