"""A backend, a store and tasks in memory, on a clock that only the test moves."""

import hashlib
import re
from dataclasses import asdict, replace
from threading import Event

import msgspec

from reconciler.backends import Live
from reconciler.backends.local.planner import LocalPlanner
from reconciler.checks.gates.fidelity import Fidelity
from reconciler.checks.gates.stress.verdict import Stress
from reconciler.core.types.artifact import ArtifactFile, Manifest, Model
from reconciler.core.types.measures import Latency, Profile, Safety
from reconciler.core.types.plans import ResolvePlan
from reconciler.core.types.routes import Counts, StepCounts, Traffic
from reconciler.core.types.sleep import Usage
from reconciler.core.types.world import Address, Operation, Probe, Reading, Run, Workload
from reconciler.faults import Failure
from reconciler.stored.v1.jobs import decode_report

STRESS = msgspec.to_builtins(Stress(5, 0, {"50": 0.5, "99": 0.9}, 0.5, 1, 4, 0))
FIDELITY = asdict(Fidelity(20.0, 1000))
LATENCY = Latency(5, 0.8, 6.0, 6.1, 6.5)
RESULTS = {"score": Safety(0.9, 0.03, 100), "profile": Profile((LATENCY,), LATENCY)}
HANGS = "hangs"
TOO_SLOW = Failure("terminal", "TooSlow", "p50 is over its limit.")


def commit_of(text):
    return hashlib.sha1(text.encode()).hexdigest()


def manifest_of(model, quantization="none"):
    return Manifest(model, quantization, (ArtifactFile("model.safetensors", 1000, "0" * 64),))


class Clock:
    now = 1_800_000_000.0

    def __call__(self):
        return self.now


class MemoryStore:
    def __init__(self):
        self.artifacts = {}

    def uri(self, key):
        return f"memory://{key}"

    def list(self):
        return dict(self.artifacts)

    def delete(self, key):
        self.artifacts.pop(key, None)


class MemoryBackend:
    """`job_fate` and `workload_fate` say how a plan's run ends: None for well, a Failure, or HANGS."""

    def __init__(self, store, clock):
        self.planner = LocalPlanner("test", store.uri)
        self.jobs, self.workloads, self.addresses, self.splits = {}, {}, {}, {}
        self.sleeps = {}
        self.job_fate = self.workload_fate = lambda plan: None
        self.report = lambda plan: {"result": RESULTS.get(plan.manifest["args"][0])}
        self._store, self._clock, self._plans = store, clock, {}

    def tick(self):
        for key, job in list(self.jobs.items()):
            run = self._end(job.run, self.job_fate, self._plans[key])
            self.jobs[key] = replace(job, run=run)
            if run != job.run:
                report = decode_report(msgspec.json.encode(self.report(self._plans[key])).decode())
                self.jobs[key] = replace(job, run=run, result=report.result, checkpoint=report.checkpoint)
            if job.run.phase == "running" and self._plans[key].manifest["kind"] == "PackJob":
                _, repo, *flags = self._plans[key].manifest["args"]
                commit, quantization = (flag.partition("=")[2] for flag in flags[:2])
                packed = manifest_of(Model(repo, commit, "LlamaForCausalLM", 8_030_000_000), quantization)
                base = next((flag.partition("=")[2] for flag in flags if flag.startswith("--adapter-of=")), None)
                packed = replace(packed, base=base)
                self._store.artifacts[key.artifact] = packed if run.phase == "done" else None
        for name, service in list(self.workloads.items()):
            if service.run.phase == "running":
                run = self._end(service.run, self.workload_fate, self._plans[name])
                self.workloads[name] = replace(service, run=run)
        for live in (self.jobs, self.workloads):
            for name in [name for name, thing in live.items() if thing.run.phase == "stopping"]:
                del live[name]

    def kill(self, name):
        died = Failure("retry", "ServerDied", "The server was killed.")
        service = self.workloads[name]
        self.workloads[name] = replace(
            service, run=replace(service.run, phase="failed", ended=self._clock(), failure=died)
        )

    def observe(self):
        return Live(dict(self.jobs), dict(self.workloads), dict(self.addresses), dict(self.splits), dict(self.sleeps))

    def start_job(self, plan, owner, attempt):
        self._plans[plan.ref], run = plan, Run("running", self._clock(), attempt=attempt)
        self.jobs[plan.ref] = Operation(run, owner, plan_digest=plan.digest, gpus=plan.gpus)

    def delete_job(self, ref):
        _stop(self.jobs, ref)

    def start_workload(self, plan, attempt):
        self._plans[plan.name] = plan
        run, url = Run("running", self._clock(), attempt=attempt), f"http://{plan.name}"
        self.workloads[plan.name] = Workload(
            run, plan.owner, plan.artifact, plan.pin, url, plan.manifest, plan.gpus, role=plan.role
        )

    def update_workload(self, plan):
        if plan.name in self.workloads:
            self.workloads[plan.name] = replace(self.workloads[plan.name], live=plan.manifest, gpus=plan.gpus)

    def delete_workload(self, name):
        _stop(self.workloads, name)

    def promote(self, promotion):
        self.addresses[promotion.submission.id] = Address(promotion)

    def withdraw(self, id):
        self.addresses.pop(id, None)

    def apply_split(self, split):
        self.splits[split.name] = split

    def delete_split(self, name):
        self.splits.pop(name, None)

    def note_sleep(self, sleep):
        self.sleeps[sleep.workload] = sleep

    def delete_sleep(self, workload):
        self.sleeps.pop(workload, None)

    def close(self):
        pass

    def _end(self, run, fate_of, plan):
        if run.phase != "running" or (fate := fate_of(plan)) == HANGS:
            return run
        return replace(run, phase="failed" if fate else "done", ended=self._clock(), failure=fate)


def _stop(live, name):
    if name in live:
        live[name] = replace(live[name], run=replace(live[name].run, phase="stopping"))


class MemoryTasks:
    """`branches` holds where each repo's branches are. `resolve_fate` and `gate_fate` say how a plan's run ends.

    The stress gate fails if its p50 limit is below STRESS's. A gate that sends no requests is really run.
    A repo such as acme/lora-x8 is an adapter of that rank, by default for acme/tiny.
    """

    def __init__(self, clock):
        self.branches = {}
        self.resolve_fate = self.gate_fate = lambda plan: None
        self._clock, self._tasks, self._plans = clock, {}, {}

    def tick(self):
        for ref, task in self._tasks.items():
            result, fate = self._work(self._plans[ref]) if task.run.phase == "running" else (None, HANGS)
            if fate != HANGS:
                run = replace(task.run, phase="failed" if fate else "done", ended=self._clock(), failure=fate)
                self._tasks[ref] = replace(task, run=run, result=result)

    def observe(self):
        return dict(self._tasks)

    def start(self, plan, owner, attempt, folders):
        self._tasks[plan.ref] = Operation(Run("running", self._clock(), attempt=attempt), owner)
        self._plans[plan.ref] = plan

    def drop(self, ref):
        self._tasks.pop(ref, None)

    def _model(self, repo, revision):
        commit = commit_of(self.branches.get(repo, "first") + (revision or ""))
        return Model(repo, commit, "LlamaForCausalLM", 8_030_000_000)

    def _work(self, plan):
        if isinstance(plan, ResolvePlan):
            model, fate = self._model(plan.repo, plan.revision), self.resolve_fate(plan)
            if adapter := re.fullmatch(r"acme/lora.*?(\d+)", plan.repo):
                base = self._model(plan.base_repo or "acme/tiny", plan.base_revision)
                model = replace(model, rank=int(adapter[1]), base=base)
            return None if fate else model, fate
        if plan.gate == "adapter":
            return None, self.gate_fate(plan)
        if plan.gate == "stress":
            too_slow = (plan.candidate.submission.gates.stress.max_p50_seconds or 1) < STRESS["percentiles"]["50"]
            return STRESS, self.gate_fate(plan) or (TOO_SLOW if too_slow else None)
        if plan.gate == "fidelity":
            return FIDELITY, self.gate_fate(plan)
        if plan.gate == "eval":
            return {"cases": 1, "passed": 1, "score": 1.0, "summary": "It passed 1 of 1 cases."}, self.gate_fate(plan)
        verdict = plan.run(plan.candidate, lambda progress: None, Event())
        return verdict.figures, verdict.failure


class MemoryProbes:
    """Each tick is a request to every service that is followed. `answers` says how it goes, by the service's name."""

    def __init__(self, clock):
        self.answers = lambda name: True
        self._clock, self._targets, self.tallies, self.seen = clock, {}, {}, {}

    def tick(self):
        for name in self._targets:
            last = self.tallies.get(name, Probe(0))
            good = Probe(0, last.good_since or self._clock())
            self.tallies[name] = good if self.answers(name) else Probe(last.failures + 1, None, "HTTP 500")

    def follow(self, targets, settings):
        before, self._targets = self._targets, {name: target.ready_at for name, target in targets.items()}
        self.tallies = {name: t for name, t in self.tallies.items() if self._targets.get(name, ()) == before.get(name)}
        self.seen = dict(self.tallies)
        return self.seen


class MemoryRatings:
    """Reads `standings(settings, entries)` within the pass, unless it is `failing`."""

    awaited = failing = False

    def __init__(self, clock):
        self._clock, self.standings, self.seen = clock, lambda settings, entries: (), None

    def follow(self, settings, entries):
        rows = {row.submission_id: row for row in self.standings(settings, entries)}
        self.seen = None if self.failing else Reading(self._clock(), rows)
        return self.seen


class MemoryTraffic:
    """Each tick, a route with a canary gets `requests`. A `faulty` target fails one in five of its share.

    The submissions in `called` have a client. It is held while their workload has a note, and answered otherwise.
    """

    def __init__(self, backend, clock):
        self.requests, self.faulty, self.gap = 1000, set(), None
        self._backend, self._clock, self._steps = backend, clock, {}
        self.called, self._last, self._began, self.seen = set(), {}, clock(), None

    def tick(self):
        def more(counts, blend, percent):
            requests = self.requests * percent // 100
            errors = counts.errors + requests // 5 * bool(self.faulty & blend.keys())
            return Counts(counts.requests + requests, errors, 0, errors, 0)

        for split in filter(None, self._backend.splits.values()):
            if canary := split.canary:
                old = self._steps.get(canary.step_id, StepCounts(canary.percent))
                sides = (
                    more(old.canary, canary.to, canary.percent),
                    more(old.stable, split.stable, 100 - canary.percent),
                )
                self._steps[canary.step_id] = StepCounts(canary.percent, *sides)

    def follow(self, steps, discover, sleepers=frozenset()):
        counts = {step: self._steps[step] for step in steps if step in self._steps}
        promotions = (address.promotion for id, address in self._backend.addresses.items() if id in self.called)
        called = {promotion.plan.name for promotion in promotions if promotion}
        self._last |= dict.fromkeys(called, self._clock())
        held = called & self._backend.sleeps.keys()
        usage = {
            name: Usage(self._last.get(name, self._began), int(name in called - held), int(name in held))
            for name in sleepers
        }
        self.seen = Traffic(self._clock(), counts, self.gap, usage) if steps or sleepers else None
        return self.seen
