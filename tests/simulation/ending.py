"""Where a fleet must end once faults stop, worked out from its files and not by the policy under test."""

from collections import defaultdict

from reconciler.core.names import is_shared
from tests.controller.memory import HANGS
from tests.simulation.world import DOOMED, SETTINGS

MAX_PASSES = 150
_AWAITED = {
    "WaitingForRewardModel": lambda submission, settings: [submission.reward_model],
    "WaitingForScorer": lambda submission, settings: [settings.safety.scorer],
    "WaitingForBaseline": lambda submission, settings: [
        submission.gates.fidelity.baseline,
        submission.gates.eval.baseline,
    ],
}


def converge(sim):
    """Mends the settings, and then lifts in turn whatever a person would have to: suspend, the guard, a failure."""
    sim.calm()
    _mend_routes(sim)
    settings = sim.remote.tip.fleet.settings
    if settings is None or settings.suspend or SETTINGS not in sim.remote.tip.files:
        sim.configure(suspend=False, **{} if settings else {"safety": {"scorer": None}})
    if sim.remote.tip.fleet.settings.arena.retire.is_on:
        sim.configure(arena={"retire": {"after_days": None}})
    settle(sim)
    if suspended := [id for id, submission in _files(sim).items() if submission.suspend]:
        sim.edit(suspended, suspend=False)
        settle(sim)
    if any(record.reason == "PruneHeld" for record in sim.remote.status.records.values()):
        settle(sim, allow_prune=True)
    sim.ever_harmed = sim.harmed
    if struck := _check(sim):
        sim.harmed = set()
        sim.edit(struck, redeploy=99)
        settle(sim)
        _check(sim)
    _check_waking(sim)
    writes = sim.counts.total()
    sim.restart()
    assert _has_ended(sim, sim.step(seconds=86_400)), "a restart unsettled a converged fleet"
    assert sim.counts.total() == writes


def _mend_routes(sim):
    """A canary that has lost its file or its target has no end but a person's revert."""
    sim.step()
    for name, split in sim.backend.splits.items():
        if split and split.canary and name in sim.remote.tip.fleet.broken_routes:
            sim.route(name, None)


def settle(sim, allow_prune=False):
    idle = 0
    for _ in range(MAX_PASSES):
        decision = sim.step(seconds=min(5 * 8**idle, 7200), allow_prune=allow_prune)
        assert decision, "a pass failed with no fault"
        on_standby = any(entry.record.standby for entry in sim.remote.status.entries.values())
        if (
            _has_ended(sim, decision)
            and not on_standby
            and not _about_to_sleep(sim)
            and not any(entry.record.unhealthy for entry in _answering(sim))
        ):
            return
        idle = 0 if decision.actions or decision.entries or decision.routes else idle + 1
    raise AssertionError(f"never converged: {decision}")


def _about_to_sleep(sim):
    """The workloads that answer, though all their owners let them sleep and nobody calls.

    A suspended owner holds its workload as it is, also one whose lost address is not written again until it resumes.
    """
    entries, owners = sim.remote.status.entries, defaultdict(list)
    suspended = (entry.state.promotion for entry in entries.values() if entry.record.reason == "Suspended")
    held = {promotion.plan.name for promotion in suspended if promotion}
    for id, address in sim.backend.addresses.items():
        owners[address.promotion.plan.name].append((id, address.promotion.submission))
    return [
        name
        for name, service in sim.backend.workloads.items()
        if service.run.phase == "done" and owners[name] and name not in held
        if all(each.serving.may_sleep and id not in sim.traffic.called for id, each in owners[name])
        if not any(id in entries and entries[id].record.reason == "Suspended" for id, _ in owners[name])
    ]


def _check_waking(sim):
    """A request wakes its own workload and no other, with no gate and no commit, or is told that there is no room."""
    records = sim.remote.status.records
    asleep = {
        id: each.promotion.plan
        for id, each in sim.live.addresses.items()
        if each.promotion.plan.name in sim.live.sleeps
    }
    if not asleep or any(record.status == "pending" for record in records.values()):
        return
    if not all(records[id].serving.url for id in asleep):
        return  # a record that was lost while it slept learns its server's URL by a commit
    id, running, before = min(asleep), set(sim.live.workloads), (sim.gates, sim.counts["record"])
    sim.traffic.called, name = {id}, asleep[id].name
    settle(sim)
    if note := sim.live.sleeps.get(name):
        most = max(plan.gpus for plan in asleep.values() if plan.name == name)
        assert note.state == "no room", f"not woken: {note}"
        assert _reserved(sim) + most > sim.gpu_budget, f"refused GPUs that are free: {note}"
    else:
        assert sim.live.workloads.keys() == running | {name}, "woke another"
    sim.traffic.called = set()
    settle(sim)
    assert (sim.gates, sim.counts["record"]) == before, "sleeping or waking took a gate or a commit"


def _has_ended(sim, decision):
    """A canary whose target has failed an update stays watched. `_check_routes` sees to it that one has."""
    records = sim.remote.status.records
    watched = {id for id, wait in decision.waiting.items() if wait.blocked and records[id].reason == "WaitingForTarget"}
    return decision.waiting.keys() == watched and not (decision.actions or decision.entries or decision.routes)


def _answering(sim):
    """Those that the monitor must find well again."""
    for entry in sim.remote.status.entries.values():
        service = entry.state.promotion and sim.backend.workloads.get(entry.state.promotion.plan.name)
        if service and service.run.phase == "done" and entry.record.reason != "Suspended":
            yield entry


def _files(sim):
    return sim.remote.tip.fleet.submissions


def _check(sim):
    """Returns the ids that are retired, that a fault has failed, or whose server it has used up the retries of."""
    fleet, live, entries = sim.remote.tip.fleet, sim.live, sim.remote.status.entries
    assert fleet.submissions.keys() | fleet.broken.keys() | live.addresses.keys() <= entries.keys(), "lost a record"
    struck = []
    for id, entry in sorted(entries.items()):
        record, submission = entry.record, fleet.submissions.get(id)
        promotion = live.addresses[id].promotion if id in live.addresses else None
        own = promotion.plan.name if promotion else None
        services = {name for name, service in live.workloads.items() if service.owner == id or name == own}
        retired = entry.state.arena and entry.state.arena.retired
        if id in fleet.broken:
            assert (record.status, record.stage) == ("failed", "validate"), f"an invalid file passed: {record}"
        elif record.reason == "InUse":
            users = (address.promotion.submission.reward_model for address in live.addresses.values())
            targets = (target for split in live.splits.values() if split for target in split.weights)
            assert id in (*users, *targets), f"kept for nobody: {record}"
        elif submission is None or submission.state != "active" or retired:
            state = submission.state if submission else "torndown"
            if submission and retired and state != "torndown":
                assert submission.redeploy <= retired.redeploy, f"not revived: {record}"
                state = retired.state
                struck.append(id)
            unresolved = state == "inactive" and (record.status, record.stage) == ("failed", "resolve")
            assert record.status == state or unresolved, f"not {state}: {record}"
            assert not any((services, id in live.addresses, record.serving)), f"left running: {record}"
            assert state == "inactive" or not record.artifact, f"kept weights: {record}"
        elif record.status == "deployed":
            assert not _doom(submission), f"deployed what cannot work: {record}"
            assert promotion.submission == submission, f"serves another version: {record}"
            assert record.serving, f"deployed and not serving: {record}"
        elif record.reason in _AWAITED:
            peers = set(filter(None, _AWAITED[record.reason](submission, fleet.settings))) - {id}
            assert not all(entries[peer].record.serving for peer in peers), f"waits for a peer that serves: {record}"
        elif record.status == "pending":
            assert record.reason == "OverGpuBudget", f"left pending: {record}"
            need = (submission.serving.gpu_count or 1) * submission.serving.max_replicas
            assert _reserved(sim) + need > sim.gpu_budget, f"refused GPUs that are free: {record}"
        elif record.reason == "NoRoomToWake":
            assert sim.gpu_budget is not None, f"no room without a budget: {record}"
        elif (record.stage, record.reason) != _doom(submission):
            late = record.reason == "DeadlineExceeded" and "time" in sim.harmed
            # A stale listing may show a finished artifact as unfinished for so long that it is collected.
            late |= record.reason == "NoArtifact" and "time" in sim.harmed
            assert record.status == "failed", f"not active: {record}"
            assert late or record.stage in sim.harmed, f"failed for no fault: {record}"
            struck.append(id)
        if promotion:
            _check_promoted(sim, record, promotion, services)
    _check_routes(sim)
    _check_sharing(sim)
    return struck


def _check_routes(sim):
    fleet, splits, status = sim.remote.tip.fleet, sim.live.splits, sim.remote.status
    assert fleet.routes.keys() | fleet.broken_routes.keys() | splits.keys() <= status.routes.keys(), "lost a record"
    for name, record in status.routes.items():
        route, split = fleet.routes.get(name), splits.get(name)
        assert record.split == split, f"the record names another split: {record}"
        if name in fleet.broken_routes:
            assert record.reason == "InvalidRoute", f"an invalid route passed: {record}"
        elif route is None:
            assert (record.status, name in splits) == ("torndown", False), f"a deleted route is left: {record}"
        elif record.status == "deployed":
            assert split.weights == route.to, f"not where its file says: {record}"
        elif record.reason == "WaitingForTarget":
            targets = [status.entries[id].record for id in route.to]
            waits = (each.reason not in ("Deployed", "Recovered") or not each.serving for each in targets)
            assert any(waits), f"waits for targets that are deployed: {record}"
        else:
            assert record.reason in ("RolledBack", "TooLittleTraffic"), f"stuck: {record}"
            assert split.canary is None, f"a canary that failed has traffic: {record}"


def _check_sharing(sim):
    """Deployed submissions with equal weights and GPUs that share are on one workload, with their highest bounds."""
    records, pools, bounds = sim.remote.status.records, defaultdict(set), defaultdict(list)
    for id, address in sim.live.addresses.items():
        file, plan = address.promotion.submission, address.promotion.plan
        bounds[plan.name].append((file.serving.replicas or 1, file.serving.max_replicas))
        if (file.serving.share or plan.base_artifact) and records[id].reason == "Deployed":
            pools[plan.weights, file.task, file.serving.gpu_count or 1, bool(plan.base_artifact)].add(plan.name)
    assert all(len(names) == 1 for names in pools.values()), f"equal submissions are apart: {pools}"
    for name, service in sim.live.workloads.items():
        if is_shared(service.owner):
            assert service.live["replicas"] == list(map(max, zip(*bounds[name], strict=True))), "wrong bounds"


def _check_promoted(sim, record, promotion, services):
    for key in (promotion.plan.artifact, promotion.plan.weights):
        assert sim.store.artifacts.get(key), f"the promoted weights are gone: {record}"
    if promotion.plan.name in sim.live.sleeps:
        assert promotion.submission.serving.may_sleep, f"asleep, though it must run: {record}"
        assert (services, record.serving.name) == (set(), promotion.plan.name), f"asleep and running: {record}"
        return
    if (
        not services
        and sim.gpu_budget is not None
        and any(is_shared(each.owner) for each in sim.live.workloads.values())
    ):
        # `rollout: replace` gave its GPUs to a shared workload, which others have stayed on.
        assert _reserved(sim) + promotion.plan.gpus > sim.gpu_budget, f"not started again: {record}"
        return
    assert services == {promotion.plan.name}, f"the promoted service is gone, or not alone: {record}"
    if sim.backend.workloads[promotion.plan.name].run.phase == "done":
        assert record.serving.name == promotion.plan.name, f"the record names another service: {record}"
    else:
        assert sim.ever_harmed & {"deploy", "time"}, f"the promoted service stays down: {record}"


def _reserved(sim):
    return sum(service.gpus for service in sim.backend.workloads.values())


def _doom(submission):
    if submission.model_repo in DOOMED:
        stage, fate = DOOMED[submission.model_repo]
        return stage, "DeadlineExceeded" if fate == HANGS else fate.reason
    return ("gate", "TooSlow") if (submission.gates.stress.max_p50_seconds or 1) < 0.5 else None
