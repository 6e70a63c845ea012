"""The artifacts that a pass would delete, found and deleted without the rest of the pass."""

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing

from reconciler.checks.gates.registry import GATES
from reconciler.controller.leadership import Election
from reconciler.controller.platform import Platform, connect
from reconciler.controller.state_directory import StateDirectory
from reconciler.core.decide import decide
from reconciler.core.placement import refuse_to_orphan
from reconciler.core.subjects import live_ids
from reconciler.core.types.actions import Delete
from reconciler.core.types.artifact import Manifest
from reconciler.core.types.refs import ArtifactRef
from reconciler.faults import CannotRun, Outage
from reconciler.git.repository import Repository
from reconciler.spec.settings import Settings

Orphan = tuple[str, Manifest | None]
log = logging.getLogger(__name__)


def find_orphans(state_dir: StateDirectory, repository: Repository) -> list[Orphan]:
    """Takes no lock and writes nothing, so it may run beside a loop."""
    _settings(repository)
    platform = connect(state_dir, repository.fleet)
    with closing(platform.backend):
        return _orphans(repository, platform)


def delete_orphans(state_dir: StateDirectory, repository: Repository) -> Iterator[Orphan]:
    """Gives each once it is gone. It leads the fleet meanwhile, as a loop would."""
    with ExitStack() as stack:
        stack.enter_context(state_dir.lock())
        election = stack.enter_context(closing(Election(state_dir)))
        _lead(election, _settings(repository))
        repository.fetch()  # the last leader may have written since
        _lead(election, settings := _settings(repository))
        state_dir.claim(settings)
        platform = connect(state_dir, repository.fleet)
        stack.enter_context(closing(platform.backend))
        for key, manifest in _orphans(repository, platform):
            if not election.held:
                raise Outage("NotLeader", "the Lease was lost, so the rest is not deleted. Run this again.")
            platform.store.delete(key)
            yield key, manifest


def _settings(repository: Repository) -> Settings:
    settings, status = repository.settings, repository.status
    if settings.suspend:
        raise CannotRun("the fleet is suspended, so nothing counts as an orphan. Take suspend out of reconciler.yaml.")
    refuse_to_orphan(settings, status.placement, status.entries)
    return settings


def _lead(election: Election, settings: Settings) -> None:
    while True:
        try:
            election.claim(settings)
            return
        except Outage as outage:
            if outage.reason == "NotLeader":
                raise CannotRun(f"{outage.message}. It deletes orphans by itself; --dry-run works beside it.") from None
            if outage.reason != "LeaseHeld":  # which within seconds is renewed, or runs out
                raise
        time.sleep(1)


def _orphans(repository: Repository, platform: Platform) -> list[Orphan]:
    world, entries = platform.observe(), repository.status.entries
    desired = repository.desired(live_ids(world, entries), False)
    planner, routes = platform.backend.planner, repository.status.routes
    decision = decide(desired, world, entries, time.time(), planner, GATES, platform.gpu_budget, route_records=routes)
    for warning in decision.warnings:
        log.warning(warning)
    refs = (action.ref for action in decision.actions if isinstance(action, Delete))
    return [(ref.key, world.artifacts[ref.key]) for ref in refs if isinstance(ref, ArtifactRef)]
