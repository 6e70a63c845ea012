"""The real controller in a world that is all in memory, and that can be made to misbehave."""

import json
from contextlib import suppress
from dataclasses import replace

from reconciler.backends.local.planner import LocalPlanner
from reconciler.faults import Failure, Outage, Terminal
from reconciler.spec.defaults import overlay
from reconciler.stored.v1.jobs import job_plan
from tests.controller.memory import HANGS
from tests.controller.rig import READS, WRITES, Killed, MemoryRig
from tests.simulation.repository import MemoryRemote, MemoryRepository

SETTINGS, CASES = "reconciler.yaml", "evals/set.csv"
DOWN = Outage("Down", "It is down.")
BROKEN = Failure("terminal", "Broken", "It cannot work.")
DIED = Failure("retry", "ServerDied", "It died.")
HUB_DOWN = Failure("outage", "HubUnavailable", "The Hub is down.")
# Models that never get past a stage, whatever else happens.
DOOMED = {
    "acme/missing": ("resolve", BROKEN),
    "acme/corrupt": ("pack", DIED),
    "acme/crashing": ("deploy", DIED),
    "acme/hanging": ("deploy", HANGS),
    "acme/lora-inert-8": ("gate", BROKEN),
}
SYSTEMS = {
    "git": {"fetch", "record"},
    "pushes": {"record"},
    "store": {"list", "delete"},
    "backend": (READS | WRITES) - {"fetch", "record", "list", "delete"},
    "backend writes": WRITES - {"record", "delete"},
}
_PLANS = {}


class ClusterPlanner(LocalPlanner):
    """As on Kubernetes, quantizing takes a GPU, and replica bounds count towards the budget and apply in place."""

    def pack_job(self, model, quantization, artifact):
        if artifact not in _PLANS:
            plan = super().pack_job(model, quantization, artifact)
            _PLANS[artifact] = job_plan(plan.ref, int(quantization != "none"), plan.manifest)
        return _PLANS[artifact]

    def workload(self, submission, pin, artifact, role="serving"):
        serving = submission.serving
        bounds = serving.replicas or 1, serving.max_replicas
        key = submission.id, submission.task, submission.context, serving.gpu_count, str(serving.args), bounds
        if (key := (*key, submission.redeploy, pin, artifact, role)) not in _PLANS:
            if len(_PLANS) > 20_000:
                _PLANS.clear()
            plan = super().workload(submission, pin, artifact, role)
            _PLANS[key] = replace(plan, gpus=plan.gpus * bounds[1], manifest=plan.manifest | {"replicas": list(bounds)})
        return _PLANS[key]

    def replicas(self, manifest):
        return manifest["replicas"]


class Simulation(MemoryRig):
    """A fault is a number of passes in `spells`. `harmed` are the stages that one has struck, so that they may fail."""

    def __init__(self, gpu_budget=None, **settings):
        self.spells, self.harmed, self.ever_harmed, self.sick = {}, set(), set(), set()
        self.lost_reply, self.passes, self._last_reads = None, 0, {}
        super().__init__(None, gpu_budget, **settings)
        self.gpu_budget = gpu_budget
        self.backend.planner = ClusterPlanner("test", self.store.uri, self.backend.planner.settings)
        self.tasks.resolve_fate = lambda plan: self._fate("resolve", plan.repo)
        self.backend.job_fate = lambda plan: self._fate(
            "pack" if plan.ref.artifact else "gate", plan.manifest["args"][1]
        )
        self.backend.workload_fate = lambda plan: self._fate("deploy", plan.pin.model.repo)
        self.tasks.gate_fate = lambda plan: self._fate("gate", plan.candidate.submission.model_repo)
        self.probes.answers = lambda name: name not in self.sick

    def write(self, files):
        return self.remote.commit(files)

    def values(self, path):
        """What a file says. A person who edits one that does not parse writes it anew."""
        with suppress(KeyError, ValueError):
            return json.loads((self.remote.tip.files if self.remote.tip else {})[path])
        return {"name": "test"} if path == SETTINGS else {"model_repo": "acme/tiny"}

    def edited(self, path, fields):
        return json.dumps(overlay(self.values(path), fields), sort_keys=True)

    def configure(self, **settings):
        return self.write({SETTINGS: self.edited(SETTINGS, settings)})

    def edit(self, ids, **fields):
        return self.write({path: self.edited(path, fields) for path in map(path_of, ids)})

    def route(self, name, fields):
        """`fields` may be the text of the file, or None to delete it."""
        return self.write({f"routes/{name}.yaml": json.dumps(fields) if isinstance(fields, dict) else fields})

    def revert(self):
        self.remote.revert()

    def step(self, passes=1, seconds=5, allow_prune=False):
        """Returns the last pass's decision, or None if it raised."""
        for _ in range(passes):
            self.passes += 1
            self.clock.now += seconds
            self.backend.tick()
            self.tasks.tick()
            self.probes.tick()
            self.traffic.requests = 0 if "silence" in self.spells else 1000
            self.traffic.gap = "A gateway is down." if "counters" in self.spells else None
            self.traffic.tick()
            self.faults = {name: DOWN for system in self.spells for name in SYSTEMS.get(system, ())}
            self.ratings.failing = "database" in self.spells
            self.remote.lagging = "stale fetch" in self.spells
            decision = self._survive(allow_prune)
            self._last_reads = {"observe": self.backend.observe(), "list": self.store.list()}
            self.spells = {name: left - 1 for name, left in self.spells.items() if left > 1}
        return decision if passes else None

    def calm(self):
        self.remote.mend()
        self.traffic.called = set()
        self.spells, self.sick, self.kill_after, self.lost_reply = {}, set(), None, None

    def perform(self, name, method, *arguments):
        # A stale read lags behind the world, but holds the controller's own writes, as every adapter's must.
        if f"stale {name}" in self.spells and name in self._last_reads:
            self.harmed.add("time")
            return super().perform(name, lambda: self._last_reads[name])
        result = super().perform(name, method, *arguments)
        if name in WRITES and self.counts.total() == self.lost_reply:
            raise Outage("NoReply", "It was done, but the reply was lost.")
        return result

    def _survive(self, allow_prune):
        try:
            return self.run_pass(allow_prune)
        except Killed:
            self.restart()
        except Outage:
            pass
        except Terminal as refusal:
            if refusal.reason != "InvalidSettings":
                raise
        return None

    def _fate(self, stage, repo):
        if DOOMED.get(repo, (None,))[0] == stage:
            return DOOMED[repo][1]
        if "hub" in self.spells and stage in ("resolve", "pack"):
            return HUB_DOWN
        if f"dying {stage}" in self.spells:
            self.harmed.add(stage)
            return DIED
        if "slow" in self.spells:
            self.harmed.add("time")
            return HANGS
        return None

    def _init_repository(self):
        self.remote = MemoryRemote()

    def _open_repository(self):
        return MemoryRepository(self.remote)


def path_of(id):
    return f"submissions/{id}.yaml"
