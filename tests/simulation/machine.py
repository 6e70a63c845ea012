"""Histories: what authors, operators and the world do to a fleet, in any order, with passes in between."""

import sys
from collections import Counter
from unittest.mock import patch

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test
from hypothesis.strategies import sampled_from

from reconciler.controller import controller
from reconciler.core.decide import decide
from reconciler.spec.defaults import overlay
from tests.controller.invariants import workloads_of
from tests.simulation.ending import converge, settle
from tests.simulation.world import CASES, DOOMED, SETTINGS, SYSTEMS, Simulation, path_of

STEPS = 12
# Mostly the same two, so that changes pile up on one submission.
IDS = sampled_from("aaaabbc")
PASSES = sampled_from([1, 0, 1, 2, 4])
EDITS = [
    *({"redeploy": count} for count in (1, 0, 2)),
    *({"quantization": recipe} for recipe in ("fp8", "none")),
    *({"model_repo": repo} for repo in ("acme/other", "acme/tiny", *DOOMED)),
    {"revision": "v2"},
    {"model_name": "Renamed"},
    {"profile": True},
    {"generation_params": {"temperature": 0.5}},
    *({"gates": {"stress": {"max_p50_seconds": limit}}} for limit in (0.1, None)),
    *({"gates": {"fidelity": {"baseline": id}}} for id in ("a", "b")),
    *({"serving": {"gpu_count": count}} for count in (2, 1)),
    *({"serving": {"max_replicas": count}} for count in (2, 1)),
    *({"serving": {"rollout": kind}} for kind in ("replace", "surge")),
    *({"serving": {"standby_seconds": seconds}} for seconds in (600, 20, 0)),
    {"gates": {"eval": {"cases": "set"}}},
    {"gates": {"eval": {"cases": "set", "baseline": "b"}}},
    *({"serving": {"share": share}} for share in (True, False)),
    *({"serving": {"replicas": count, "max_replicas": count or 1}} for count in (0, 1, 2)),
    *({"generation_params": {"max_input_tokens": count}} for count in (900, 1100)),
    *({"model_repo": repo} for repo in ("acme/lora-x8", "acme/lora-y8", "acme/lora-z64")),
]
# What a fleet's files have in common at first.
KINDS = [
    {},
    {"serving": {"share": True}},
    {"serving": {"replicas": 0, "idle_seconds": 30}},
    {"serving": {"share": True, "replicas": 0, "idle_seconds": 30}},
    {"model_repo": "acme/lora-x8"},
    {"model_repo": "acme/lora-x8", "serving": {"replicas": 0, "idle_seconds": 600}},
]
STATES = [*({"state": s} for s in ("inactive", "active", "torndown")), {"suspend": True}, {"suspend": False}]
SETTINGS_EDITS = [
    {"suspend": True},
    {"suspend": False},
    {"loop": {"max_rollouts": 1, "max_jobs": 1}},
    {"loop": {"retries": 0}},
    {"loop": {"drain_seconds": 12}},
    {"defaults": {"redeploy": 3}},
    {"models": {"publish_to": "ours"}},
    {"arena": {"retire": {"after_days": 0.0001, "teardown_after_days": 0.01, "keep_best": 0}}},
    {"arena": {"retire": {"after_days": 0.0001, "keep_best": 1}}},
]
TARGETS = ["b", "a", "b", "a", "c", {"a": 1, "b": 3}]
CANARIES = [
    None,
    *({"steps": [10, 50], "step_seconds": 8, "on_silence": then} for then in ("wait", "promote", "roll_back")),
]
JUDGE = "j"
NEEDS_A_JUDGE = [
    {"reward_model": JUDGE, "generation_params": {"best_of": 2}},
    {"gates": {"safety": {"min_score": 0.8}}},
    {},
]
SPELLS = [*SYSTEMS, "hub", "database", "slow", "stale fetch", "stale observe", "stale list", "silence", "counters"]
SPELLS += [f"dying {stage}" for stage in ("resolve", "pack", "deploy", "gate")]


class Fleet(RuleBasedStateMachine):
    """The rig checks the invariants after every pass, and each history ends with the check of convergence."""

    totals = sim = None

    @initialize(
        ids=sampled_from(["a", "a", "ab", "ab", "abc", "abcd"]),
        spare_gpus=sampled_from([None, 0, 1, 2, -1]),
        rollout=sampled_from(["surge", "replace"]),
        passes=sampled_from([None, None, 1, 4]),
        standby=sampled_from([0, 0, 600]),
        routed=sampled_from([False, True, True]),
        kind=sampled_from([{}, *KINDS]),
    )
    def start(self, ids, spare_gpus, rollout, passes, standby, routed, kind):
        self.sim = Simulation(None if spare_gpus is None else max(len(ids) + spare_gpus, 1))
        self.sim.write({CASES: "input,target\nHi,Hello\n", "routes/r.yaml": "to: a" if routed else None})
        self.sim.edit(ids, **overlay(kind, {"serving": {"rollout": rollout, "standby_seconds": standby}}))
        self.sim.step(passes) if passes else settle(self.sim)

    @rule(id=IDS, fields=sampled_from(EDITS), passes=PASSES)
    def edit(self, id, fields, passes):
        self.sim.edit(id, **fields)
        self.sim.step(passes)

    @rule(id=IDS, fields=sampled_from(EDITS), passes=PASSES)
    def release(self, id, fields, passes):
        """An edit that always needs a new service."""
        redeploy = self.sim.values(path_of(id)).get("redeploy", 0) + 1
        self.sim.edit(id, **{"redeploy": redeploy} | fields)
        self.sim.step(passes)

    @rule(id=IDS, fields=sampled_from(STATES), passes=PASSES)
    def change_state(self, id, fields, passes):
        self.sim.edit(id, **fields)
        self.sim.step(passes)

    @rule(id=IDS, fields=sampled_from(NEEDS_A_JUDGE), judge=sampled_from([{}, *STATES]), passes=PASSES)
    def bring_in_a_judge(self, id, fields, judge, passes):
        """A classifier that is the fleet's scorer, and perhaps a reward model."""
        self.sim.edit(JUDGE, model_repo="acme/judge", task="classify", **judge)
        self.sim.configure(safety={"scorer": JUDGE})
        self.sim.edit(id, **fields)
        self.sim.step(passes)

    @rule(
        name=sampled_from("rrrs"),
        to=sampled_from(TARGETS),
        canary=sampled_from(CANARIES),
        faulty=sampled_from(["", "", "a", "b"]),
        passes=sampled_from([2, 0, 1, 4, 8]),
    )
    def move_route(self, name, to, canary, faulty, passes):
        self.sim.route(name, {"to": to} | ({"canary": canary} if canary else {}))
        self.sim.traffic.faulty = set(faulty)
        self.sim.step(passes)

    @rule(
        how=sampled_from(["delete", "break", "loses its address", "address is damaged", "cases change"]), passes=PASSES
    )
    def mistreat_route(self, how, passes):
        if how == "cases change":
            self.sim.write({CASES: f"input,target\nHi,{self.sim.passes}\n"})
        elif how in ("delete", "break"):
            self.sim.route("r", None if how == "delete" else "to: [")
        elif self.sim.backend.splits.pop("r", None) and how == "address is damaged":
            self.sim.backend.splits["r"] = None
        self.sim.step(passes)

    @rule(id=IDS, part=sampled_from(["record", "record", "state", None]), passes=PASSES)
    def damage_or_mend_status(self, id, part, passes):
        self.sim.remote.damage(id, part) if part else self.sim.remote.mend()
        self.sim.step(passes)

    @rule(id=IDS, how=sampled_from(["delete", "break", "rename", "delete all"]), passes=PASSES)
    def mistreat_file(self, id, how, passes):
        files, path = self.sim.remote.tip.files, path_of(id)
        changes = {
            "delete": {path: None},
            "break": {path: "model_repo: ["},
            "rename": {path: None, path_of("c" if id == "b" else "b"): files.get(path)},
            "delete all": dict.fromkeys(files.keys() - {SETTINGS}),
        }
        self.sim.write(changes[how])
        self.sim.step(passes)

    @rule(dropped=sampled_from([0, 0, 1, 3]), passes=PASSES)
    def revert_or_force_push(self, dropped, passes):
        self.sim.remote.commit({}, rewind=dropped) if dropped else self.sim.revert()
        self.sim.step(passes)

    @rule(change=sampled_from([*SETTINGS_EDITS, "invalid", "allow prune"]), passes=PASSES)
    def change_settings(self, change, passes):
        if change == "invalid":
            self.sim.write({SETTINGS: "name: ["})
            self.sim.step()
            self.sim.revert()
        else:
            self.sim.configure(**{"prune": {"allow": self.sim.remote.tip.name}} if change == "allow prune" else change)
        self.sim.step(passes)

    @rule(how=sampled_from(["kill_after", "lost_reply"]), effects=sampled_from(range(1, 9)))
    def interrupt(self, how, effects):
        setattr(self.sim, how, self.sim.counts.total() + effects)

    @rule(spell=sampled_from(SPELLS), lasting=sampled_from([1, 2, 4, 8]))
    def misbehave(self, spell, lasting):
        self.sim.spells[spell] = lasting

    @rule(ids=sampled_from(["a", "", "b", "ab", "abc"]), passes=sampled_from([2, 1, 4, 8]))
    def call(self, ids, passes):
        """Clients come and go."""
        self.sim.traffic.called = set(ids)
        self.sim.step(passes)

    @rule(id=IDS, how=sampled_from(["dies", "is sick", "is deleted", "loses its address"]), passes=PASSES)
    def harm_service(self, id, how, passes):
        backend, entry = self.sim.backend, self.sim.remote.status.entries.get(id)
        owned = workloads_of(backend, entry) if entry else {}
        names = [name for name, each in owned.items() if each.run.phase != "stopping"]
        if how == "loses its address":
            backend.withdraw(id)
            backend.sleeps.clear()
        elif names:
            self.sim.harmed.add("deploy")
            {"dies": backend.kill, "is sick": self.sim.sick.add, "is deleted": backend.delete_workload}[how](names[-1])
        self.sim.step(passes)

    @rule(what=sampled_from(["restart", "the status branch is lost", "the Hub moves", "an hour"]), passes=PASSES)
    def happen(self, what, passes):
        if what == "restart":
            self.sim.restart()
        elif what == "the status branch is lost":
            self.sim.remote.lose_status()
        elif what == "the Hub moves":
            self.sim.tasks.branches["acme/tiny"] = f"moved {len(self.sim.tasks.branches.get('acme/tiny', ''))}"
        else:
            self.sim.clock.now += 3600
        self.sim.step(passes)

    def teardown(self):
        # Hypothesis also comes here from a history that has already failed, or that it has abandoned.
        if self.sim and sys.exc_info()[0] is None:
            converge(self.sim)
            self.totals.update(histories=1, passes=self.sim.passes, effects=self.sim.counts.total())
            self.totals.update(splits=self.sim.counts["apply_split"], notes=self.sim.counts["note_sleep"])
            plans = [each.promotion.plan for each in self.sim.backend.addresses.values() if each.promotion]
            self.totals.update(shared=len(plans) > len({plan.name for plan in plans}))
            self.totals.update(adapters=any(plan.base_artifact for plan in plans))


def decide_both_ways(*arguments, **named):
    """The cache is the last argument."""
    decision = decide(*arguments, **named)
    if arguments[-1].steps:
        assert decision == decide(*arguments[:-1], **named), "the cache changed a decision"
    return decision


def simulate(histories, number, shrink=True):
    """Runs at least so many histories from the seed `number` and returns the totals, or raises at a violation."""
    Fleet.totals = Counter()
    phases = [Phase.generate, *[Phase.shrink] * shrink]
    while (left := histories - Fleet.totals["histories"]) > 0:
        # In batches, since Hypothesis keeps a tree of all that it has tried.
        options = settings(
            max_examples=min(left, 500),
            stateful_step_count=STEPS,
            phases=phases,
            deadline=None,
            database=None,
            derandomize=False,
            report_multiple_bugs=False,
            suppress_health_check=list(HealthCheck),
        )
        with patch.object(controller, "decide", decide_both_ways):
            run_state_machine_as_test(seed(f"{number}/{left}")(lambda: Fleet()), settings=options)
    return Fleet.totals
