"""Gathers what a forecast of the work tree starts from: a base commit or what is live, and the models."""

import re
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import msgspec

from reconciler.controller.platform import connect
from reconciler.controller.state_directory import StateDirectory
from reconciler.core.arena.retirement import retirements
from reconciler.core.placement import refuse_merge_that_orphans, refuse_to_orphan
from reconciler.core.subjects import PRUNE_GUARD_COUNT, live_ids
from reconciler.core.types.artifact import Manifest
from reconciler.core.types.desired import Desired
from reconciler.core.types.plans import Planner
from reconciler.core.types.state import StoredStatus
from reconciler.core.types.world import World
from reconciler.faults import Terminal
from reconciler.git.clone.base import Base
from reconciler.git.clone.snapshot import is_in_history, last_seen_status
from reconciler.hub import locate_folders
from reconciler.plan.forecast import Forecast, forecast
from reconciler.plan.ideal import State, manifests_of
from reconciler.plan.models import Models
from reconciler.plan.rendering import Renderer
from reconciler.sizing.fit import candidates
from reconciler.spec.fleet import SETTINGS_PATH, Fleet, route_ids
from reconciler.spec.ids import ids_of, route_name, set_name
from reconciler.spec.loading.folder import read_folder
from reconciler.spec.loading.loader import load_fleet, submission_id
from reconciler.spec.settings import Settings
from reconciler.spec.submission import Submission
from reconciler.stored.v1.submission import version_of


@dataclass
class Outlook:
    """`forecast` is None if the loop would refuse the whole fleet. `unknown` says by id why the Hub could not tell."""

    fleet: Fleet
    base: Fleet | None = None
    base_commit: str | None = None
    planner: Planner | None = None
    forecast: Forecast | None = None
    unknown: Mapping[str, str] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def against_base(root: Path, ref: str) -> Outlook:
    files, commit = read_folder(root), Base.open(root, ref)
    fleet, base = load_fleet(files), load_fleet(commit.files)
    outlook = _begin(fleet)
    outlook.base_commit = commit.commit
    if fleet.settings is None:
        return outlook
    if base.settings is None:
        outlook.notes.append("The settings of the base are invalid, so its submissions are read with the new ones.")
        kept = (file for file in commit.files if "/" in file.path)
        base = load_fleet([*kept, *(file for file in files if file.path == SETTINGS_PATH)])
    assert base.settings is not None
    outlook.base, inherited = base, {str(each) for each in base.findings if set_name(each.path)}
    outlook.errors = [error for error in outlook.errors if error not in inherited]
    if (rules := fleet.settings.arena.retire).is_on and rules != base.settings.arena.retire:
        outlook.notes.append("arena.retire changes. Whom it retires depends on the votes, which a plan does not read.")
    old, renderer = Renderer(base, root), Renderer(fleet, root)
    if renderer.made_up:
        outlook.notes.append(f"{SETTINGS_PATH} is not set for Kubernetes, so the manifests use {renderer.made_up}.")
    # A planner keeps what it has rendered, which is most of the work.
    alike = (base.settings, base.templates) == (fleet.settings, fleet.templates)
    outlook.planner = old.planner if alike else renderer.planner

    folders = locate_folders(root, fleet.settings.models.folders)
    status = last_seen_status(root, base.settings.git.status_branch)
    recorded = status.entries
    if _refused(outlook, partial(refuse_merge_that_orphans, fleet.settings, base, status.placement, recorded)):
        return outlook
    models = Models(recorded, folders)
    models.ask(affected := list(_affected(base, fleet)))
    models.ask(_possible_neighbours(base, affected, models))
    now, budget = time.time(), _budget(fleet.settings)
    if alike and budget is None:
        base, fleet = _without_bystanders(base, fleet, models)
    assert base.settings is not None
    start = _only_the_retired(base, recorded)
    start = forecast(_desired(base, start), start, old.planner, models.known, now, _budget(base.settings)).after
    outlook.forecast = forecast(_desired(fleet, start, root), start, outlook.planner, models.known, now, budget)
    outlook.unknown = models.unknown
    if budget is not None and (assumed := _assumed(fleet, outlook.forecast.after)):
        outlook.notes.append(f"The GPU budget counts {assumed} unexamined model(s) at the default GPUs.")
    return outlook


def against_live(root: Path, state_dir: StateDirectory) -> Outlook:
    """Only reads, so it takes no lock and no Lease."""
    fleet = load_fleet(read_folder(root))
    outlook = _begin(fleet)
    if fleet.settings is None:
        return outlook
    status = last_seen_status(state_dir.remote.path or root, fleet.settings.git.status_branch)
    if _refused(outlook, partial(refuse_to_orphan, fleet.settings, status.placement, status.entries)):
        return outlook
    if fleet.settings.arena.retire.is_on:
        outlook.notes.append("arena.retire is on. Whom it retires depends on the votes, which a plan does not read.")
    platform = connect(state_dir, fleet)
    with closing(platform.backend) as backend:
        start = State(platform.observe(), status.entries, status.routes)
    models, outlook.planner = Models({}, list(platform.folders)), backend.planner
    desired = _desired(fleet, start, root)
    outlook.forecast = forecast(desired, start, backend.planner, models.asked, time.time(), platform.gpu_budget)
    outlook.unknown = models.unknown
    return outlook


def _begin(fleet: Fleet) -> Outlook:
    """The errors of a submission's or a route's file come with its change, unless there is no forecast at all."""
    errors = [finding for finding in fleet.findings if finding.severity == "error"]
    if fleet.settings:
        errors = [
            e
            for e in errors
            if submission_id(e.path) not in fleet.broken and route_name(e.path) not in fleet.broken_routes
        ]
    shown = list(map(str, errors))
    notes = [] if fleet.settings else ["The loop changes nothing until the settings are mended."]
    return Outlook(fleet, errors=shown, notes=notes)


def _only_the_retired(base: Fleet, recorded: Mapping[str, StoredStatus]) -> State:
    """Their files do not tell that they are stopped."""
    assert base.settings is not None
    entries = {id: recorded[id] for id in retirements(base.submissions, recorded)}
    kept: dict[str, Manifest] = {}
    for entry in entries.values():
        if entry.record.artifact and entry.state.pin:
            *bases, (_, own) = manifests_of(
                entry.state.pin.model, entry.record.quantization or "none", base.settings
            ).items()
            kept |= dict(bases) | {entry.record.artifact.key: own}
    return State(World(artifacts=kept), entries)


def _budget(settings: Settings) -> int | None:
    return settings.cluster.gpu_budget if settings.cluster else None


def _refused(outlook: Outlook, check: Callable[[], None]) -> bool:
    """Whether the loop would refuse the settings. If so, that is added to the outlook's errors."""
    try:
        check()
    except Terminal as refusal:
        outlook.errors.append(f"The loop would change nothing: {refusal.message}")
        return True
    return False


def _desired(fleet: Fleet, start: State, root: Path | None = None) -> Desired:
    assert fleet.settings is not None
    ids = fleet.submissions.keys() | fleet.broken.keys() | start.entries.keys() | live_ids(start.world, start.entries)
    ids |= route_ids(fleet, start.routes)
    released: set[str] = set()
    if root and (allow := fleet.settings.prune.allow) and is_in_history(root, allow):
        released = ids - ids_of([file.path for file in Base.open(root, allow).files])
    versions = {id: version_of(fleet, id) for id in ids}
    commits = dict.fromkeys(ids, "")
    return Desired.of(fleet, versions, commits, released)


def _without_bystanders(base: Fleet, fleet: Fleet, models: Models) -> tuple[Fleet, Fleet]:
    """With no budget, submissions meet only in shared weights, references, routes and the prune guard."""
    if len(base.submissions.keys() - fleet.submissions.keys()) > PRUNE_GUARD_COUNT:
        return base, fleet
    every = [*base.submissions.values(), *fleet.submissions.values()]
    changed = {each.id for each in every if base.submissions.get(each.id) != fleet.submissions.get(each.id)}
    repos = {models.whole_repo(each) for each in every if each.id in changed}
    kept = changed | {each.id for each in every if models.whole_repo(each) in repos or changed & _words(each)}
    kept = kept.union(*(route.to for side in (base, fleet) for route in side.routes.values()))
    kept = kept.union(_words(fleet.settings), *(_words(each) for each in every if each.id in kept))
    old, new = ({id: each for id, each in side.submissions.items() if id in kept} for side in (base, fleet))
    return replace(base, submissions=old), replace(fleet, submissions=new)


def _words(value: object) -> set[str]:
    """Any of them may be the id of a submission."""
    return set(re.findall(r'"([\w-]+)"(?!:)', msgspec.json.encode(value).decode()))


def _affected(base: Fleet, fleet: Fleet) -> Iterable[Submission]:
    """Both versions of what changed, and all that runs if the GPUs or the limits on a model did."""
    assert base.settings is not None
    assert fleet.settings is not None

    def choice(settings: Settings) -> object:
        """A price matters only beside another."""
        kinds = settings.kubernetes.gpus
        compared = kinds if len(kinds) > 1 else tuple(replace(kind, price_per_hour=None) for kind in kinds)
        return compared, settings.limits.max_gpus, settings.limits.max_parameters

    other_gpus = choice(base.settings) != choice(fleet.settings)
    for id in sorted(base.submissions.keys() | fleet.submissions.keys()):
        versions = base.submissions.get(id), fleet.submissions.get(id)
        if other_gpus or versions[0] != versions[1]:
            yield from (each for each in versions if each and each.state == "active")


def _possible_neighbours(base: Fleet, affected: Iterable[Submission], models: Models) -> Iterable[Submission]:
    """The files that may be adapters of the same base as an affected adapter. Only their models can tell."""
    bases = {repo for each in affected if (repo := models.whole_repo(each)) != each.model_repo}
    files = base.submissions.values() if bases else ()
    return [each for each in files if each.state == "active" and each.base_repo in (None, *bases)]


def _assumed(fleet: Fleet, state: State) -> int:
    """How many workloads have GPUs that were chosen with no look at their model."""
    assert fleet.settings is not None
    promotions = (workload.promotions[0] for workload in state.promoted.values())
    return sum(
        not p.plan.pin.model.whole.shape and len(candidates(p.submission, fleet.settings)) > 1 for p in promotions
    )
