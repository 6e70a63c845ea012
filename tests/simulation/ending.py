"""Where a fleet must end once faults stop, worked out from its files and not by the policy under test."""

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
            and not any(entry.record.unhealthy for entry in _answering(sim))
        ):
            return
        idle = 0 if decision.actions or decision.entries or decision.routes else idle + 1
    raise AssertionError(f"never converged: {decision}")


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
        services = {name for name, service in live.workloads.items() if service.owner == id}
        promotion = live.addresses[id].promotion if id in live.addresses else None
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


def _check_promoted(sim, record, promotion, services):
    assert services == {promotion.plan.name}, f"the promoted service is gone, or not alone: {record}"
    assert sim.store.artifacts.get(promotion.plan.artifact), f"the promoted weights are gone: {record}"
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
