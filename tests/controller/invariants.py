"""The design's invariants, asserted after every pass of every loop test, whatever the backend."""

from collections import Counter
from dataclasses import dataclass

from reconciler.core.digests import artifact_key
from reconciler.core.gates import Check
from reconciler.core.names import is_shared
from reconciler.core.types.refs import OperationRef
from reconciler.faults import Failure


@dataclass
class Pass:
    """`writes` are (method, arguments) on the backend, the store and git. `decision` is None if the pass raised."""

    fleet: object
    entries_before: dict
    entries: dict
    before: object
    after: object
    artifacts_before: dict
    artifacts: dict
    tasks: dict
    writes: list
    decision: object
    read_failed: bool
    released: object
    budget: int | None
    probes: dict
    gated: list
    arena: object
    gates: tuple
    routes_before: dict
    traffic: object = None

    def subjects(self, *methods):
        return {arguments[0] for method, arguments in self.writes if method in methods}

    def retired(self, submission):
        """By a commit that came before this pass."""
        verdict = _verdict(self.entries_before.get(submission.id))
        return verdict and verdict.redeploy >= submission.redeploy

    def promoted(self, live):
        return {id: address.promotion for id, address in live.addresses.items() if address.promotion}


class Checker:
    def __init__(self, foreign=lambda: None):
        self._foreign, self._foreign_before = foreign, foreign()
        self._gates, self._passed = {}, set()
        self._quiet = None

    def check(self, p):
        self._traffic_only_after_the_gate(p)
        self._a_failed_read_prunes_nothing(p)
        self._what_cannot_be_decoded_loses_nothing(p)
        self._only_our_own_is_changed(p)
        self._mass_deletion_waits(p)
        self._the_newest_version_is_worked_on(p)
        self._nothing_is_redone_or_leaked(p)
        self._a_converged_fleet_is_not_written_to(p)
        self._gpus_stay_within_the_budget(p)
        self._the_queue_for_gpus_is_served_in_order(p)
        self._every_wait_ends_or_is_blocked(p)
        self._a_route_keeps_targets_that_passed_their_gates(p)
        self._only_what_is_idle_sleeps(p)

    def _traffic_only_after_the_gate(self, p):
        self._passed |= {
            self._gates[key] for key, task in p.tasks.items() if key in self._gates and task.run.phase == "done"
        }
        names = {service.url: name for name, service in p.before.workloads.items()}
        for plan in p.gated:
            asked = plan.candidate
            self._gates[plan.ref] = _gated(plan.gate, names[asked.url], asked.model, asked.submission)
        for promotion in p.promoted(p.after).values():
            submission, plan = promotion.submission, promotion.plan
            for gate in p.gates:
                if isinstance(gate, Check) and gate.applies_to(submission, plan.pin.model):
                    assert _gated(gate.name, plan.name, plan.model, submission) in self._passed, "promoted with no gate"
        for promotion in (arguments[0] for method, arguments in p.writes if method == "promote"):
            if not _is_asleep(p, promotion):
                service = p.before.workloads[promotion.plan.name]
                assert service.run.phase == "done", "promoted a service that is not ready"
            if (old := p.promoted(p.before).get(promotion.submission.id)) and old.plan.pin.belongs_to(
                promotion.submission
            ):
                assert promotion.plan.pin == old.plan.pin, "shipped other weights for the same file"
        for id, promotion in p.promoted(p.before).items():
            submission = p.fleet.submissions.get(id)
            if id in p.fleet.broken or (submission and submission.state == "active" and not p.retired(submission)):
                assert id not in p.subjects("withdraw"), "withdrew a submission that is wanted"
                assert not {promotion.plan.artifact, promotion.plan.weights} & p.subjects("delete"), (
                    "deleted the promoted artifact"
                )
            if (reward := promotion.submission.reward_model) in p.promoted(p.before):
                assert reward not in p.subjects("withdraw"), "withdrew a reward model that is in use"
            service = p.before.workloads.get(promotion.plan.name)
            if (
                service
                and service.run.phase != "stopping"
                and not (submission and submission.serving.rollout == "replace")
            ):
                sick = promotion.plan.name in p.probes and p.probes[promotion.plan.name].failures
                dead = promotion.plan.sharing and service.run.phase != "done"
                assert (
                    sick or dead or _is_asleep(p, promotion) or promotion.plan.name not in p.subjects("delete_workload")
                ), "deleted the service that takes traffic"

    def _a_failed_read_prunes_nothing(self, p):
        if p.read_failed or p.fleet.settings is None:
            assert not p.writes, "wrote after a failed read"
        for _, (changed, *_) in (write for write in p.writes if write[0] == "record" and p.arena is None):
            for id, entry in changed.items():
                verdict = _verdict(entry)
                assert verdict in (None, _verdict(p.entries_before.get(id))), "retired with no word from the database"
        for id in p.fleet.broken.keys() & p.entries_before.keys():
            artifact = p.entries_before[id].record.artifact
            assert artifact is None or artifact.key not in p.subjects("delete"), "pruned for an invalid file"

    def _what_cannot_be_decoded_loses_nothing(self, p):
        written = {id: new for method, arguments in p.writes if method == "record" for id, new in arguments[0].items()}
        for id in _frozen(p.entries_before):
            assert id not in written, "overwrote a state that cannot be read"
            assert id not in p.subjects("withdraw"), "withdrew for a state that cannot be read"
            assert not p.subjects("delete"), "deleted weights that an unreadable state may protect"
        for id, entry in p.entries_before.items():
            submission, pin = p.fleet.submissions.get(id), entry.state.pin
            if entry.damage and pin and submission and pin.belongs_to(submission) and id in written:
                assert written[id].state.pin == pin, "forgot a pin for a damaged record"
                if submission.state != "torndown" and not p.retired(submission):
                    key = artifact_key(pin.model, submission.quantization, p.fleet.settings)
                    assert not (p.artifacts_before.get(key) and key in p.subjects("delete")), "pruned for a bad record"
        for key in p.subjects("delete"):
            assert not isinstance(p.artifacts_before.get(key), Failure), "deleted an artifact that cannot be read"

    def _only_our_own_is_changed(self, p):
        assert self._foreign() == self._foreign_before, "changed what is not ours"
        assert p.subjects("delete_workload") <= p.before.workloads.keys()
        assert p.subjects("withdraw") <= p.before.addresses.keys()

    def _mass_deletion_waits(self, p):
        live = p.before.addresses.keys() | {
            each.owner for each in p.before.workloads.values() if not is_shared(each.owner)
        }
        live |= {
            id for id, e in p.entries_before.items() if e.record.status in ("pending", "inactive") or e.record.artifact
        }
        fileless = live - p.fleet.submissions.keys() - p.fleet.broken.keys()
        if len(fileless) > 3 and len(fileless) > len(live) / 2 and not p.released:
            assert not fileless & p.subjects("withdraw"), "pruned past the guard"
            assert not {
                a.key for id in fileless if id in p.entries and (a := p.entries[id].record.artifact)
            } & p.subjects("delete")

    def _the_newest_version_is_worked_on(self, p):
        if p.decision is None or p.fleet.settings.suspend:
            return
        recorded = p.entries_before.keys() | p.entries.keys()  # a push builds on what the branch has become
        assert p.fleet.submissions.keys() | p.fleet.broken.keys() <= recorded, "a submission was passed over"
        promoted = {promotion.plan.name for promotion in p.promoted(p.before).values()}
        promoted |= {e.state.promotion.plan.name for e in p.entries_before.values() if e.state.promotion}
        staying = p.after.workloads.keys() - promoted - p.subjects("delete_workload")
        staying -= {promotion.superseded for promotion in p.promoted(p.before).values()}
        staying -= _on_standby(p).keys()
        staying = {name for name in staying if p.after.workloads[name].role == "serving"}
        staying = {name for name in staying if not is_shared(p.after.workloads[name].owner)}
        staying -= {
            name
            for name in staying
            if p.entries.get(id := p.after.workloads[name].owner) and p.entries[id].record.stage == "stop"
        }
        candidates = Counter(p.after.workloads[name].owner for name in staying)
        for id in (id for id, submission in p.fleet.submissions.items() if submission.suspend):
            del candidates[id]
        for id in _frozen(p.entries_before):
            del candidates[id]
        assert all(
            count == 1 for id, count in candidates.items() if id in p.promoted(p.before) or id not in p.before.addresses
        )

    def _nothing_is_redone_or_leaked(self, p):
        for method, (plan, *_) in p.writes:
            if method == "start_job" and plan.ref.kind == "pack":
                assert not p.artifacts_before.get(plan.ref.key), "packed what is already stored"
                pins = [entry.state.pin for entry in p.entries_before.values() if entry.state.pin]
                pins += [promotion.plan.pin for promotion in p.promoted(p.before).values()]
                commits = {model.commit for pin in pins for model in (pin.model, pin.model.whole)}
                assert any(commit in str(plan.manifest) for commit in commits), "worked on a pin before its commit"
            elif method == "start_workload" and plan.name in p.before.workloads:
                assert p.before.workloads[plan.name].run.phase == "failed", "restarted a service that runs"
        if p.decision and p.decision.converged and not _any_suspended(p.fleet) and not _frozen(p.entries):
            promotions = p.promoted(p.after).values()
            failing = {
                e.record.artifact.key for e in p.entries.values() if getattr(e.record.artifact, "publish_error", 0)
            }
            # A try that waits for GPUs keeps the last one's count, and what that had stored.
            queued = {
                key
                for e in p.entries.values()
                if (e.record.stage, e.record.reason) == ("pack", "OverGpuBudget")
                for key in _keys(p, e)
            }
            tried = {ref for ref, job in p.after.jobs.items() if ref.key in queued and job.run.phase == "failed"}
            assert p.after.jobs.keys() <= {OperationRef("publish", key) for key in failing} | tried, "leaked a job"
            assert not p.tasks
            if len(promotions) == len(p.after.addresses):
                kept = {x.plan.name for x in (*promotions, *_remembered(p.entries))}
                kept |= {e.record.standby.name for e in p.entries.values() if e.record.standby}
                assert p.after.workloads.keys() <= kept, "leaked a service"
            named = {key for x in promotions for key in (x.plan.artifact, x.previous_artifact)}
            named |= {plan.artifact for name, plan in _on_standby(p).items() if name in p.after.workloads}
            for entry in p.entries.values():
                if entry.record.status != "torndown":
                    named |= {entry.record.artifact and entry.record.artifact.key, entry.state.previous_artifact}
                    named |= set(entry.state.held_artifacts)
            named |= {key for key, found in p.artifacts.items() if isinstance(found, Failure)}
            named |= {getattr(p.artifacts.get(key), "base", None) for key in named}
            named |= {key for e in p.entries.values() if e.record.status != "torndown" for key in _keys(p, e)[1:]}
            assert p.after.sleeps.keys() <= {x.plan.name for x in (*promotions, *_remembered(p.entries))}, (
                "leaked a note"
            )
            assert p.artifacts.keys() <= named | queued, "leaked an artifact"

    def _a_converged_fleet_is_not_written_to(self, p):
        # With votes, or an age to reach, the time of a reading is news too.
        news = p.arena if p.fleet.settings.arena.retire.is_on or (p.arena and p.arena.standings) else None
        state = (p.fleet, p.entries_before, p.before, p.artifacts_before, p.released, p.probes, news, p.routes_before)
        usage = p.traffic.usage if p.traffic else {}
        state += ({name for name, each in usage.items() if each.waiting},)
        if state == self._quiet:
            assert not p.writes, "wrote to a converged fleet"
        # By the passing of time alone a failed push is tried again, an unhealthy service recovers, and a standby ends.
        unfinished = p.after.jobs or any(e.record.unhealthy or e.record.standby for e in p.entries.values())
        unfinished = unfinished or usage.keys() & p.after.workloads.keys()  # and what is idle goes to sleep
        self._quiet = state if p.decision and p.decision.converged and not unfinished else None

    def _gpus_stay_within_the_budget(self, p):
        if p.budget is not None:
            ended = {key for key, job in p.before.jobs.items() if job.run.phase in ("done", "failed")}
            idle = sum(job.gpus for key, job in p.after.jobs.items() if key in ended and job.run.phase == "stopping")
            assert _gpus(p.after) - idle <= max(p.budget, _gpus(p.before)), "over the GPU budget"

    def _the_queue_for_gpus_is_served_in_order(self, p):
        def waited_since(id):
            before, after = p.entries_before.get(id), p.entries.get(id)
            same_place = before and after and before.state.since == after.state.since
            return before.state.since if same_place and before.record.reason == "WaitingForGpus" else None

        for plan in (arguments[0] for method, arguments in p.writes if method == "start_workload"):
            id = plan.owner
            had_none = id not in p.before.addresses and plan.name not in p.before.workloads
            if (
                p.decision
                and had_none
                and not plan.sharing
                and (since := waited_since(id))
                and not p.entries[id].state.promotion
            ):
                waiting = (id for id, entry in p.entries.items() if entry.record.reason == "WaitingForGpus")
                assert all((waited_since(other) or since) >= since for other in waiting), "jumped the queue"

    def _every_wait_ends_or_is_blocked(self, p):
        """In a pass that changes nothing, each wait must be for something that time will end."""
        if p.decision is None or p.decision.actions or p.decision.entries or p.decision.routes:
            return
        waits = {id: wait for id, wait in p.decision.waiting.items() if id in p.entries}
        moving = {id for id, wait in waits.items() if not (wait.blocked or wait.queued)}
        for id in moving:
            assert _has_a_clock(p, id), f"{id} waits for nothing that will end: {waits[id]}"
        if any(wait.queued for wait in waits.values()):
            going = (thing for thing in (*p.before.jobs.values(), *p.before.workloads.values()) if thing.run.is_live)
            ahead = any(not wait.queued for wait in p.decision.waiting.values()) or any(going)
            assert ahead, f"queued behind nobody: {waits}"
        if any(p.entries[id].record.reason == "WaitingForRolloutSlot" for id in waits):
            live = {
                name: each for name, each in p.before.workloads.items() if each.run.is_live and not each.run.blocked
            }
            stopping = {name if is_shared(each.owner) else each.owner for name, each in live.items()}
            holders = {id for id, wait in waits.items() if not wait.blocked and _has_a_candidate(p, id)} | stopping
            assert len(holders) >= p.fleet.settings.loop.max_rollouts, "a blocked wait holds a rollout slot"

    def _a_route_keeps_targets_that_passed_their_gates(self, p):
        """Every promotion has passed its gates, by the first invariant. The world may delete one, but no pass may."""
        has_file = p.fleet.routes.keys() | p.fleet.broken_routes.keys()
        assert not p.subjects("delete_split") & has_file, "deleted a route that has a file"
        for split in filter(None, (*p.before.splits.values(), *p.after.splits.values())):
            assert not split.weights.keys() & p.subjects("withdraw"), "withdrew the target of a route"
        for new in (arguments[0] for method, arguments in p.writes if method == "apply_split"):
            old = p.before.splits.get(new.name) or getattr(p.routes_before.get(new.name), "split", None)
            assert new.weights, "left a route with no target"
            for id, share in new.weights.items():
                if old is None or (share > old.weights.get(id, 0) and id not in old.stable):
                    assert id in p.promoted(p.before), "gave traffic to what has not passed its gates"
            if old and new.name not in p.fleet.routes:
                assert new.stable == old.stable, "moved a route for an invalid file"

    def _only_what_is_idle_sleeps(self, p):
        """A workload that answers is let go only on counters that show no request, and with a note for the gateways."""
        owners = [x for x in p.promoted(p.before).values() if x.submission.id not in p.subjects("withdraw")]
        replacing = {id for id, each in p.fleet.submissions.items() if each.serving.rollout == "replace"}
        for name in p.subjects("delete_workload") & p.before.sleeps.keys():
            served = [x.submission for x in owners if x.plan.name == name and x.submission.id not in replacing]
            sick = name in p.probes and p.probes[name].failures
            if served and p.before.workloads[name].run.phase == "done" and not sick:
                usage = p.traffic.usage[name]
                assert all(each.serving.may_sleep for each in served), "put to sleep what must run"
                assert not any((p.traffic.gap, usage.open, usage.waiting)), "put to sleep with no evidence"


def _remembered(entries):
    return [entry.state.promotion for entry in entries.values() if entry.state.promotion]


def _is_asleep(p, promotion):
    """Whether it passed its gates earlier, and its workload has a note or may sleep and is gone."""
    name, id = promotion.plan.name, promotion.submission.id
    old = p.promoted(p.before).get(id) or (id in p.entries_before and p.entries_before[id].state.promotion)
    is_gone = name not in p.before.workloads or p.before.workloads[name].run.phase == "stopping"
    is_down = name in p.before.sleeps or (is_gone and promotion.submission.serving.may_sleep)
    return bool(old) and old.gate_revision == promotion.gate_revision and is_down


def _keys(p, entry):
    """The artifact that its pin leads to, and an adapter's base."""
    pin, quantization = entry.state.pin, entry.record.quantization
    models = filter(None, (pin.model, pin.model.base)) if pin and quantization else ()
    return [artifact_key(model, quantization, p.fleet.settings) for model in models]


def workloads_of(live, entry):
    """Its own, and the shared ones that it is promoted on, joining or leaving."""
    id = entry.record.submission_id
    promotion = (id in live.addresses and live.addresses[id].promotion) or entry.state.promotion
    shared = {*entry.state.shared_workloads, *((promotion.plan.name, promotion.superseded) if promotion else ())}
    return {name: each for name, each in live.workloads.items() if each.owner == id or name in shared}


def _on_standby(p):
    promotions = (
        *p.promoted(p.before).values(),
        *p.promoted(p.after).values(),
        *(e.state.promotion for e in p.entries_before.values()),
    )
    return {x.standby.promotion.plan.name: x.standby.promotion.plan for x in promotions if x and x.standby}


def _has_a_clock(p, id):
    """Whether it has something that runs towards a deadline, backs off, drains or is stopping."""
    entry = p.entries[id]
    workloads, keys = workloads_of(p.before, entry).values(), _keys(p, entry)
    operations = [each for ref, each in (p.tasks | p.before.jobs).items() if each.owner == id or ref.key in keys]
    if any(each.run.phase != "done" and not each.run.blocked for each in (*workloads, *operations)):
        return True
    promotion = p.promoted(p.before).get(id) or entry.state.promotion
    drains = entry.record.stage == "stop" or (promotion and promotion.superseded in p.before.workloads)
    # The test sees a task of the real controller later than the pass did.
    return bool(drains and workloads) or any(task.owner == id for task in p.tasks.values())


def _has_a_candidate(p, id):
    promotion = p.promoted(p.before).get(id) or p.entries[id].state.promotion
    names = workloads_of(p.before, p.entries[id]).keys()
    return bool(names - {promotion and promotion.plan.name}) or any(task.owner == id for task in p.tasks.values())


def _frozen(entries):
    return {id for id, entry in entries.items() if entry.has_unreadable_state}


def _verdict(entry):
    return entry.state.arena.retired if entry and entry.state.arena else None


def _any_suspended(fleet):
    return fleet.settings.suspend or any(submission.suspend for submission in fleet.submissions.values())


def _gated(gate, service, model, submission):
    return gate, service, model, submission.id, submission.generation_params, submission.formatter, submission.gates


def _gpus(live):
    jobs = [job for job in live.jobs.values() if job.run.phase in ("running", "stopping")]
    return sum(thing.gpus for thing in (*jobs, *live.workloads.values()))
