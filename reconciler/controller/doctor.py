"""The checks of `doctor`: git, the settings, the store, the database and the backend. They leave nothing behind."""

import tempfile
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from pathlib import Path

from reconciler.arena.access import DATABASE_URL, NoDatabase
from reconciler.backends.preflight import Check, Verdict, checked
from reconciler.backends.registry import provider_for
from reconciler.controller.platform import arena_of, store_of
from reconciler.controller.state_directory import StateDirectory
from reconciler.core.arena.retirement import lost_battles
from reconciler.core.placement import refuse_to_orphan
from reconciler.core.types.state import StoredStatus
from reconciler.core.types.world import Reading
from reconciler.faults import CannotRun, Fault, Terminal
from reconciler.git.access import try_push, try_signing
from reconciler.git.repository import Repository
from reconciler.git.source.signatures import ALLOWED_SIGNERS, SIGNING_KEY, named_file
from reconciler.git.status.branch import Status
from reconciler.spec.fleet import SETTINGS_PATH, Fleet
from reconciler.spec.loading.folder import read_folder
from reconciler.spec.loading.loader import load_fleet
from reconciler.spec.settings import Settings


def examine(state_dir: StateDirectory, branch: str | None) -> Iterator[Check]:
    with tempfile.TemporaryDirectory(prefix="reconciler-doctor-") as scratch:
        fleet, entries = yield from _repository(state_dir, branch, Path(scratch, "mirror.git"))
    if fleet is None or (settings := fleet.settings) is None:
        for name in ("store", "backend"):
            yield Check(name, "skipped", "it takes the settings to know where that is")
        return
    yield checked("store", lambda: ("ok", store_of(state_dir, settings).check()))
    yield checked("database", lambda: _database(state_dir, settings, entries))
    yield from provider_for(settings.backend).preflight(fleet)


def _repository(
    state_dir: StateDirectory, branch: str | None, mirror: Path
) -> Generator[Check, None, tuple[Fleet | None, Mapping[str, StoredStatus]]]:
    """Checks git and the settings. Returns the fleet and its records, or the work tree's fleet if git is unreadable."""
    with closing(Repository(mirror, state_dir.remote, branch)) as repository:
        try:
            repository.fetch()
            fleet = repository.fleet
        except (Fault, CannotRun) as fault:
            unreachable = isinstance(fault, Fault) and fault.reason == "GitUnreachable"
            advice = " Check the address, and the token or the key and known hosts." * unreachable
            yield Check("git read", "fail", f"{str(fault).rstrip('.')}.{advice}")
            yield Check("git push", "skipped", "the repository must be readable first")
            return (yield from _work_tree(state_dir.directory)), {}
    yield Check("git read", "ok", f"{state_dir.remote} is at {repository.tip[:12]}")
    if signers := named_file(ALLOWED_SIGNERS):  # or the fetch would have failed
        yield Check("git signers", "ok", f"a key in {signers} vouches for {repository.tip[:12]}")
    if key := named_file(SIGNING_KEY):
        yield checked("git signing", lambda: _signing(mirror, key, repository.tip))
    yield checked("git push", lambda: _push(state_dir, mirror, repository, fleet))
    yield Check("settings", *_settings(fleet, f"at {repository.tip[:12]}", repository.status))
    return fleet, repository.status.entries


def _work_tree(directory: Path) -> Generator[Check, None, Fleet | None]:
    if not (directory / SETTINGS_PATH).exists():
        yield Check("settings", "skipped", "git gave none. Run this in a clone to check the rest.")
        return None
    fleet = load_fleet(read_folder(directory))
    yield Check("settings", *_settings(fleet, "in the work tree", Status(None, {}, None)))
    return fleet


def _push(state_dir: StateDirectory, mirror: Path, repository: Repository, fleet: Fleet) -> Verdict:
    branch = fleet.settings.git.status_branch if fleet.settings else None
    if branch is None:
        return "skipped", "it takes the settings to know the status branch"
    try_push(mirror, state_dir.remote, repository.status.commit or repository.tip, branch)
    return "ok", f'a dry run of a push to the branch "{branch}" is accepted'


def _signing(mirror: Path, key: Path, commit: str) -> Verdict:
    try_signing(mirror, key, commit)
    return "ok", f"status commits are signed with {key}"


def _settings(fleet: Fleet, where: str, status: Status) -> Verdict:
    if fleet.settings is None:
        errors = "; ".join(str(f) for f in fleet.findings if f.severity == "error" and "/" not in f.path)
        return "fail", f"invalid {where}: {errors}. Mend and commit them."
    try:
        refuse_to_orphan(fleet.settings, status.placement, status.entries)
    except Terminal as refusal:
        return "warn", refusal.message
    if fleet.broken:
        count = f"{len(fleet.broken)} submission{'s are' if len(fleet.broken) > 1 else ' is'}"
        return "warn", f"valid {where}, but {count} not. Run `reconciler validate`."
    return "ok", f"valid {where}, for the {fleet.settings.backend} backend"


def _database(state_dir: StateDirectory, settings: Settings, entries: Mapping[str, StoredStatus]) -> Verdict:
    with closing(arena_of(state_dir)) as arena:
        try:
            place = arena.place(settings)
        except NoDatabase as missing:
            return "fail" if settings.arena.retire.is_on else "skipped", missing.message
        if isinstance(place, Path) and not provider_for(settings.backend).shares_disk:
            return "skipped", f"pods see no file of this machine. To check theirs, set {DATABASE_URL}."
        found = f"the first battle will make {place}"
        if not arena.is_unused(settings):
            with arena.database(settings) as database:
                database.check()
                found = f"{database.name} can be read"
        if any(entry.record.num_battles for entry in entries.values()):
            standings = {row.submission_id: row for row in arena.standings(settings, entries)}
            if lost := lost_battles(settings, entries, Reading(0, standings)):
                return "warn", f"{lost}."
        return "ok", found
