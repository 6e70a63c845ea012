"""A forecast as the facts that `plan` prints: each change with its causes and its diff, and the GPUs."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from reconciler.core.sharing.planning import shared_workload
from reconciler.core.sharing.servers import server_of
from reconciler.core.types.world import Promotion
from reconciler.faults import Terminal
from reconciler.plan.diffs import manifest_diff
from reconciler.plan.forecast import Forecast
from reconciler.plan.gpus import Gpus, Prices, gpu_changes
from reconciler.plan.ideal import State
from reconciler.plan.outlook import Outlook
from reconciler.plan.savings import Saving, savings
from reconciler.plan.story import Step
from reconciler.sizing.fit import choose_gpus
from reconciler.sizing.memory import Capacity
from reconciler.spec.fleet import SETTINGS_PATH, TEMPLATES_FOLDER
from reconciler.spec.route import in_words, route_id, route_of

_HEADLINES = {
    "restart": "restart",
    "start": "start",
    "join": "join",
    "regate": "gate again",
    "update": "update",
    "promote": "update",
}
TROUBLE = ("invalid", "fail", "over budget", "hold", "queue")


@dataclass(frozen=True)
class Share:
    """A submission's even part of the workload that it runs on, at `replicas` and awake. `base` is an adapter's."""

    workload: str
    owners: int
    may_sleep: bool
    base: str | None
    gpus: dict[str, float]
    cost_per_day: float | None


@dataclass(frozen=True)
class Change:
    """`status`, `reason` and `message` are those of the record afterwards. `gpus` are those of one replica."""

    id: str
    action: str
    steps: list[Step]
    why: list[str]
    status: str
    reason: str
    message: str
    gpus: dict[str, int]
    gpus_unknown: str | None
    diff: str
    capacity: Capacity | None = None
    share: Share | None = None


@dataclass(frozen=True)
class Report:
    ok: bool
    base: str | None
    changes: list[Change]
    unchanged: int
    gpus: list[Gpus]
    errors: list[str]
    notes: list[str]
    savings: list[Saving] = field(default_factory=list)


def report(outlook: Outlook) -> Report:
    forecast, fleet, notes = outlook.forecast, outlook.fleet, list(outlook.notes)
    if forecast is None:
        return Report(False, outlook.base_commit, [], 0, [], outlook.errors, notes)
    changes = [_change(outlook, forecast, id) for id in forecast.after.entries if _is_news(outlook, forecast, id)]
    changes += (
        _route_change(outlook, forecast, name) for name in forecast.after.routes if _route_has_news(forecast, name)
    )
    changes.sort(key=lambda change: (change.action not in TROUBLE, change.id))
    if strays := forecast.steps.get(""):
        notes.append(f"It would also delete {len(strays)} artifact(s) that no submission names.")
    if forecast.unfinished:
        notes.append(f"The forecast ends with {len(forecast.unfinished)} still queued. The figures leave them out.")
    ok = not outlook.errors and not any(_fails_anew(outlook, forecast, change) for change in changes)
    unchanged = len(fleet.submissions.keys() - {change.id for change in changes})
    gpus, saved = gpu_changes(forecast.before, forecast.after, _prices(outlook)), _savings(outlook, forecast, changes)
    return Report(ok, outlook.base_commit, changes, unchanged, gpus, outlook.errors, notes, saved)


def _prices(outlook: Outlook) -> Prices:
    return Prices([fleet.settings for fleet in (outlook.fleet, outlook.base) if fleet and fleet.settings])


def _savings(outlook: Outlook, forecast: Forecast, changes: list[Change]) -> list[Saving]:
    """Against a base, only those of the models that the change touches, since the forecast may lack the others."""
    assert outlook.planner is not None
    promotions = filter(None, (forecast.after.promotion(change.id) for change in changes))
    touched = {promotion.submission.model_repo for promotion in promotions}
    found = savings(forecast.after, outlook.planner.settings, _prices(outlook))
    return sorted((each for each in found if not outlook.base or each.model_repo in touched), key=lambda each: each.ids)


def _fails_anew(outlook: Outlook, forecast: Forecast, change: Change) -> bool:
    """Whether something fails, unless it does so on the base branch too and the change leaves it alone."""

    def cause_in(state: State) -> object:
        if route := state.routes.get(route_of(change.id) or ""):
            return route.reason, route.version
        return (entry.record.reason, entry.state.version) if (entry := state.entries.get(change.id)) else None

    return change.status == "failed" and not (outlook.base and cause_in(forecast.before) == cause_in(forecast.after))


def _route_has_news(forecast: Forecast, name: str) -> bool:
    old, new = forecast.before.routes.get(name), forecast.after.routes[name]
    if old is None or route_id(name) in forecast.steps or new.reason in ("InvalidRoute", "PruneHeld"):
        return True
    return (old.status, old.reason, old.version) != (new.status, new.reason, new.version)


def _route_change(outlook: Outlook, forecast: Forecast, name: str) -> Change:
    old, new, steps = (
        forecast.before.routes.get(name),
        forecast.after.routes[name],
        forecast.steps.get(route_id(name), []),
    )
    actions = {"failed": "fail", "pending": "queue", "torndown": "delete", "deployed": "move" if steps else "record"}
    action = {"InvalidRoute": "invalid", "PruneHeld": "hold", "InUse": "hold"}.get(new.reason, actions[new.status])
    if new.to is None:
        why = "its file is invalid" if name in outlook.fleet.broken_routes else "its file is gone"
    elif old is None or old.status == "torndown":
        why = "its file is new"
    elif old.to and old.to != new.to:
        why = f"to: {in_words(old.to)} -> {in_words(new.to)}"
    else:
        why = "its file changed" if old.version != new.version else f"it was {old.status} ({old.reason})"
    # The record of a canary that ended has the forecast's made-up figures.
    message = (
        f"Its traffic goes to {in_words(new.split.weights)}." if new.split and new.reason == "Promoted" else new.message
    )
    return Change(route_id(name), action, steps, [why], new.status, new.reason, message, {}, None, "")


def _is_news(outlook: Outlook, forecast: Forecast, id: str) -> bool:
    old, new = forecast.before.entries.get(id), forecast.after.entries[id]
    if id in forecast.steps or id in outlook.fleet.broken or new.record.reason == "PruneHeld":
        return True
    if old is None:
        return new.record.status != "deployed"
    was, now = ((each.record.status, each.record.reason, each.state.version) for each in (old, new))
    return was != now or (new.record.status == "failed" and old.record.message != new.record.message)


def _change(outlook: Outlook, forecast: Forecast, id: str) -> Change:
    record, steps = forecast.after.entries[id].record, forecast.steps.get(id, [])
    new = forecast.after.promotion(id)
    kinds = {step.kind for step in steps}
    if record.status == "failed":
        action = "invalid" if record.stage == "validate" else "fail"
    elif record.reason in ("PruneHeld", "InUse"):
        action = "hold"
    elif record.status == "pending":
        action = "over budget" if record.reason == "OverGpuBudget" else "queue"
    elif record.status == "deployed":
        action = next((headline for kind, headline in _HEADLINES.items() if kind in kinds), "record")
    else:
        action = "record" if not steps else "stop" if record.status == "inactive" else "delete"
    message = record.message + " The revision before keeps serving." * bool(new and record.status == "failed")
    why = list(_causes(outlook, forecast, id))
    gpus = record.gpu_counts if record.status in ("deployed", "pending") else {}
    unknown = outlook.unknown.get(id)
    capacity = _capacity(outlook, new) if new and record.status == "deployed" else None
    share = _share(outlook, forecast.after, new) if new and record.status == "deployed" else None
    diff = manifest_diff(forecast, id, kinds)
    return Change(id, action, steps, why, record.status, record.reason, message, gpus, unknown, diff, capacity, share)


def _share(outlook: Outlook, state: State, promotion: Promotion) -> Share:
    workload, base = state.promoted[promotion.plan.name], promotion.plan.pin.model.base
    cost = _prices(outlook).per_day(workload.share)
    repo = base.repo if base else None
    return Share(promotion.plan.name, workload.owners, workload.may_sleep, repo, workload.share, cost)


def _capacity(outlook: Outlook, promotion: Promotion) -> Capacity | None:
    settings, server, model = outlook.fleet.settings, promotion.submission, promotion.plan.pin.model
    assert settings is not None
    if sharing := promotion.plan.sharing:
        server = server_of(server, model, sharing.capacity, settings)
    memory = choose_gpus(server, model.whole.shape, settings).memory
    return memory.capacity if memory and promotion.plan.gpu_counts else None


def _causes(outlook: Outlook, forecast: Forecast, id: str) -> Iterator[str]:
    fleet, base = outlook.fleet, outlook.base
    entry, promotion = forecast.before.entries.get(id), forecast.before.promotion(id)
    old = (base.submissions.get(id) if base else None) or (promotion.submission if promotion else None)
    new = fleet.submissions.get(id)
    if new is None:
        yield "its file is invalid" if id in fleet.broken else "its file is gone"
        return
    if old is None and (entry is None or entry.record.reason == "FileDeleted"):
        yield "its file is new"
        return
    causes = list(_differences(old, new)) if old else []
    if not old and entry and entry.state.version != forecast.after.entries[id].state.version:
        causes.append("its file changed")
    if promotion and new.state == "active" and _renders_otherwise(outlook, promotion):
        causes += _fleet_changes(outlook, "kubernetes.") or ["the settings or the templates changed"]
    if not causes and _moves_within_its_pool(promotion, forecast.after.promotion(id)):
        causes.append("another submission needs a larger shared workload")
    if (arena := forecast.after.entries[id].state.arena) and arena.retired:
        causes.append(f"it is retired, and stays so until redeploy is {arena.retired.redeploy + 1}")
    if not causes and entry and entry.record.status != "deployed":
        causes = [f"it was {entry.record.status} ({entry.record.reason})", *_fleet_changes(outlook)]
    yield from causes or _fleet_changes(outlook) or ["what is live differs from its file"]


def _moves_within_its_pool(old: Promotion | None, new: Promotion | None) -> bool:
    was, now = (each.plan.sharing if each else None for each in (old, new))
    return bool(was and now and was.pool == now.pool and was.capacity != now.capacity)


def _renders_otherwise(outlook: Outlook, promotion: Promotion) -> bool:
    """Whether even the file as it was promoted would give other manifests now."""
    assert outlook.planner is not None
    old = promotion.plan
    with suppress(Terminal):
        given = promotion.submission, old.pin, old.artifact
        new = shared_workload(outlook.planner, *given, old.sharing) if old.sharing else outlook.planner.workload(*given)
        return new.documents != old.documents
    return True


def _fleet_changes(outlook: Outlook, section: str = "") -> list[str]:
    base, fleet = outlook.base, outlook.fleet
    if base is None:
        return []
    names = sorted(base.templates.keys() | fleet.templates.keys())
    return [
        *(f"{SETTINGS_PATH}: {c}" for c in _differences(base.settings, fleet.settings) if c.startswith(section)),
        *(f"{TEMPLATES_FOLDER}/{n} changed" for n in names if base.templates.get(n) != fleet.templates.get(n)),
    ]


def _differences(old: object, new: object, path: str = "") -> Iterator[str]:
    old, new = msgspec.to_builtins((old, new))
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _differences(old.get(key), new.get(key), f"{path}.{key}" if path else key)
    elif path == "gates.eval.digest":
        yield from ["its cases changed"] if old and new and old != new else ()
    elif old != new:
        was, now = ("unset" if each is None else json.dumps(each, ensure_ascii=False) for each in (old, new))
        yield f"{path}: {was} -> {now}"
