"""The view that every page polls."""

import time

from reconciler.backends.registry import provider_for
from reconciler.gateway.dashboard.views.rows import files_of
from reconciler.gateway.dashboard.views.text import View, natural, scrubbed, timestamp
from reconciler.gateway.routing.availability import availability, is_down
from reconciler.gateway.routing.table import RouteTable

SLOW_GIT_SECONDS = 15


def condition(table: RouteTable) -> View:
    """What every page shows: which fleet this is, and which of its sources cannot be believed.

    `down` has the `id`, `task` and `why` of each deployed model that does not answer. A sleeper is not down.
    `contenders` counts the models that a battle may pair.
    """
    settings, failing = table.settings, dict(table.failing)
    if (asked := table.git_asked_at) and time.time() - asked > SLOW_GIT_SECONDS:
        failing.setdefault("git", f"It has not answered for over {SLOW_GIT_SECONDS} s.")
    if (files := table.fleet) and files.settings is None:
        errors = (str(found) for found in files.findings if found.severity == "error" and "/" not in found.path)
        failing["settings"] = "\n".join(errors)
    table.readiness.await_first_round()
    generators = [id for id, target in table.targets.items() if target.submission.task == "generate"]
    down = _down(table)
    return {
        "name": settings.name,
        "backend": settings.backend,
        "location": provider_for(settings.backend).location,
        "suspended": settings.suspend,
        "failing": scrubbed(failing),
        "git_read_at": timestamp(table.git_read_at) if "git" in failing else None,
        "contenders": sum(not is_down(table, id) for id in generators),
        "down": down,
        "stopped": sum(not each.url and each.workload not in table.sleeps for each in table.targets.values()),
        "store_conversations": settings.arena.store_conversations,
        "min_battles": settings.arena.eligibility.min_battles,
    }


def _down(table: RouteTable) -> list[View]:
    """Leaves out those that are taken down on purpose, whose address goes a moment before their record says so."""
    tasks = {id: file.task for id, file in files_of(table).items() if file.state == "active"}
    tasks |= {id: target.submission.task for id, target in table.targets.items()}
    down = {id: found.why for id in tasks if (found := availability(table, id)) and found.state == "down"}
    return [{"id": id, "task": tasks[id], "why": down[id]} for id in sorted(down, key=natural)]
