"""Runs the release's `decide` beside this one on every pass of the simulation, and counts where they differ.

python -m tests.simulation.differential HISTORIES SEED
"""

import importlib
import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import msgspec

from reconciler.core.decide import decide
from reconciler.core.digests import digest
from reconciler.core.types import actions
from reconciler.core.types.plans import CheckPlan, JobPlan
from reconciler.core.types.refs import AddressRef, ArtifactRef, OperationRef, WorkloadRef
from reconciler.core.types.world import Attempt
from reconciler.stored.v1.jobs import job_key
from reconciler.stored.v1.promotion import store_pin, store_plan, store_promotion
from reconciler.stored.v1.record import store_record
from reconciler.stored.v1.state import encode_state
from tests.controller.memory import FIDELITY, STRESS
from tests.simulation import machine

RELEASE = "adefae8"
# By our reference to a task: the release's key for it, and the gate's name.
KEYS = {}
PEERS = ("WaitingForBaseline", "WaitingForScorer", "WaitingForRewardModel")
plain = lambda value: msgspec.json.decode(msgspec.json.encode(value))  # noqa: E731


def load_release(folder):
    """Every public name of the release's core, imported as the package `released`."""
    subprocess.run(f"git archive {RELEASE} reconciler | tar -x -C {folder}", shell=True, check=True)
    package = Path(folder, "reconciler").rename(Path(folder, "released"))
    (package / "schemas").unlink()
    (package / "schemas").symlink_to(Path("schemas").resolve())
    for path in package.rglob("*.py"):
        path.write_text(re.sub(r"\b(from|import) reconciler\b", r"\1 released", path.read_text()))
    sys.path.insert(0, folder)
    names = {}
    modules = [f"core.{path.stem}" for path in (package / "core").glob("[a-z]*.py")]
    for module in (
        *modules,
        "spec.fleet",
        "spec.measures",
        "spec.record",
        "spec.artifact",
        "spec.stress",
        "spec.settings",
        "spec.submission",
        "backends.local.planner",
    ):
        names |= vars(importlib.import_module(f"released.{module}"))
    return SimpleNamespace(**names)


class Differential:
    def __init__(self, old):
        self.old, self.counts, self.examples = old, Counter(), {}
        self._converted = {}

        class Planner(old.LocalPlanner):
            def job(self, model, quantization, artifact):
                return replace(super().job(model, quantization, artifact), gpus=int(quantization != "none"))

            def service(self, submission, pin, artifact):
                plan, replicas = super().service(submission, pin, artifact), submission.serving.max_replicas
                return replace(plan, gpus=plan.gpus * replicas, manifest=plan.manifest | {"replicas": replicas})

        self._planner = Planner("test", "memory://{}".format)

    def __call__(self, desired, world, entries, now, planner, gates, budget, cache):
        new = decide(desired, world, entries, now, planner, gates, budget, cache)
        self.counts["passes"] += 1
        if any(entry.damage for entry in entries.values()):
            self.counts["not compared: damaged status, which the release reads as empty"] += 1
            return new
        old = self.old.decide(
            self._desired(desired), self._world(world), self._entries(entries), now, self._planner, budget
        )
        ours, theirs = self._our_view(new, world), self._their_view(old)
        for id in new.entries.keys() | old.entries.keys():
            if entry := new.entries.get(id) or entries.get(id):
                ours |= _fields(id, store_record(entry.record), json.loads(encode_state(entry.state)))
            if entry := old.entries.get(id) or self._entries(entries).get(id):
                theirs |= _fields(id, entry.record, plain(entry.memory))
        if ours == theirs:
            self.counts["equal"] += 1
        else:
            case = SimpleNamespace(
                desired=desired, world=world, entries=entries, new=new, old=old, ours=ours, theirs=theirs
            )
            name = explain(case)
            self.counts[name] += 1
            self.examples.setdefault(name, case)
        return new

    def _as(self, kind, value, store=lambda value: value):
        if len(self._converted) > 50_000:
            self._converted.clear()
        if (key := (kind, id(value))) not in self._converted:
            stored = store(value)
            data = stored if isinstance(stored, bytes) else msgspec.json.encode(stored)
            self._converted[key] = msgspec.json.decode(data, type=kind), value
        return self._converted[key][0]

    def _desired(self, desired):
        old = self.old
        return old.Desired(
            self._as(old.Settings, desired.settings),
            {id: self._as(old.Submission, each) for id, each in desired.submissions.items()},
            {id: self._as(tuple[old.Finding, ...], each) for id, each in desired.broken.items()},
            *(desired.versions, desired.source_commits, desired.released),
        )

    def _entries(self, entries):
        old = self.old
        return {
            id: old.Entry(self._as(old.Record, e.record, store_record), self._as(old.Memory, e.state, encode_state))
            for id, e in entries.items()
        }

    def _world(self, world, tasks=True):
        old = self.old

        def service(each):
            pin = msgspec.convert(plain(store_pin(each.pin, each.role)), old.Pin)
            return old.Service(
                self._as(old.Run, each.run), each.owner, each.artifact, pin, each.url, each.live, each.gpus
            )

        def job(each):
            report = json.dumps({"result": each.result, "checkpoint": each.checkpoint})
            return old.Job(self._as(old.Run, each.run), each.plan_digest, each.gpus, report)

        return old.World(
            {job_key(ref): job(each) for ref, each in world.operations.items() if not ref.is_task},
            {name: service(each) for name, each in world.workloads.items()},
            {
                id: old.Address(self._as(old.Promotion, a.promotion, store_promotion))
                for id, a in world.addresses.items()
            },
            {key: each and self._as(old.Manifest, each) for key, each in world.artifacts.items()},
            self._tasks(world) if tasks else {},
            {},
            {name: self._as(old.Probe, each) for name, each in world.probes.items()},
            world.arena and old.Reading(world.arena.at, {}),
        )

    def _tasks(self, world):
        """The release has one task for all of a revision's checks."""
        old, tasks = self.old, {}
        for ref, task in sorted(world.operations.items(), key=lambda item: KEYS.get(item[0], ("", ""))[1]):
            if not ref.is_task:
                continue
            (key, gate), run = KEYS[ref], self._as(old.Run, task.run)
            if gate == "":
                tasks[key] = old.Task(run, task.result and self._as(old.Model, task.result))
            elif gate == "fidelity":
                figures = task.result and self._as(old.Fidelity, FIDELITY)
                run = replace(run, phase="running", ended=None) if run.phase == "done" else run
                tasks[key] = old.Task(run, None, figures if run.phase == "failed" else None)
            else:
                figures = self._as(old.Fidelity, FIDELITY) if key in tasks and task.result else None
                tasks[key] = old.Task(run, task.result and self._as(old.Stress, STRESS), figures)
        return tasks

    def _our_view(self, decision, world):
        view = set()
        for action in decision.actions:
            match action:
                case actions.StartOperation(JobPlan() as plan, _, attempt):
                    view.add(("StartJob", job_key(plan.ref), plan.digest, str(plain(attempt))))
                case actions.StartOperation(CheckPlan() as plan, _, attempt):
                    is_second = plan.gate == "stress" and plan.candidate.submission.task == "generate"
                    if not (is_second and plan.ref not in world.operations):
                        view.add(("StartGate", KEYS[plan.ref][0], str(plain(attempt))))
                case actions.StartOperation(plan, _, attempt):
                    view.add(("StartResolve", KEYS[plan.ref][0], str(plain(attempt))))
                case actions.StartWorkload(plan, attempt):
                    view.add(("StartService", plan.name, _text(store_plan(plan)), str(plain(attempt))))
                case actions.UpdateWorkload(plan):
                    view.add(("UpdateService", plan.name, _text(store_plan(plan))))
                case actions.RestartWorkload(ref):
                    view.add(("RestartService", ref.name))
                case actions.Promote(promotion):
                    view.add(("Promote", promotion.submission.id, _text(store_promotion(promotion))))
                case actions.Delete(AddressRef(id)):
                    view.add(("Withdraw", id))
                case actions.Delete(WorkloadRef(name)):
                    view.add(("DeleteService", name))
                case actions.Delete(ArtifactRef(key)):
                    view.add(("DeleteArtifact", key))
                case actions.Delete(OperationRef() as ref):
                    view.add(("DropTask", KEYS[ref][0]) if ref.is_task else ("DeleteJob", job_key(ref)))
        return view

    def _their_view(self, decision):
        view = set()
        for action in decision.actions:
            name = type(action).__name__
            rest = [self.old.digest(action.plan)] if name == "StartJob" else []
            rest += [_text(action.plan)] if name in ("StartService", "UpdateService") else []
            rest += [_text(action.promotion)] if name == "Promote" else []
            rest += [str(plain(action.attempt))] if name.startswith("Start") else []
            view.add((name, action.subject, *rest))
        return view


def _text(value):
    """Less the gate stage's seconds, which the one task that stands for two here cannot give."""
    return re.sub(r'(, )?"gate": [\d.]+', "", json.dumps(plain(value), sort_keys=True)).replace("{, ", "{")


def _fields(id, record, state):
    parts = (("record", plain(record)), ("state", state))
    return {(f"{part}.{name}", id, _text(value)) for part, values in parts for name, value in values.items()}


def _gate_key(id, gate, revision, process):
    key = digest(id, gate, revision, process)
    KEYS[OperationRef("gate", key)] = f"gate/{id}/{digest(revision, *process)}", gate
    return key


def _resolve_key(id, inputs):
    key = digest(id, inputs)
    KEYS[OperationRef("resolve", key)] = f"resolve/{id}/{digest(*inputs)}", ""
    return key


def _record(case, id):
    entry = case.new.entries.get(id) or case.entries.get(id)
    return entry.record if entry else SimpleNamespace(reason="", status="", stage="", message="")


def _held(case):
    entries = (*case.entries.values(), *case.new.entries.values())
    return {key for entry in entries for key in entry.state.held_artifacts}


def _about(each):
    """The submission that an action or a field is about, where its name tells."""
    return each[1].split("/")[1] if "/" in each[1] else each[1].partition("-")[0]


def _their_reason(case, id):
    entry = case.old.entries.get(id) or case.entries.get(id)
    return entry and entry.record.reason


def _is_between_gates(case, id):
    first = (task for ref, task in case.world.operations.items() if ref.is_task and KEYS[ref][1] == "fidelity")
    passed = [task for task in first if task.owner == id and task.run.phase == "done"]
    overdue = _their_reason(case, id) == "DeadlineExceeded"
    return any(overdue or task.run.attempt != Attempt() for task in passed) and _record(case, id).stage == "gate"


def _shares_a_new_job(case, id):
    weights = lambda record: (record.revision, record.quantization)  # noqa: E731
    packing = [_record(case, other) for other in case.desired.submissions if _record(case, other).reason == "Packing"]
    packs = _record(case, id) in packing and list(map(weights, packing)).count(weights(_record(case, id))) > 1
    waits = _their_reason(case, id) in ("WaitingForJobSlot", "WaitingForGpus", "OverGpuBudget")
    return packs and waits and _record(case, id).stage == "pack"


def _has_a_peer_with_no_address(case, id):
    submission = case.desired.submissions.get(id)
    peers = (submission.reward_model, submission.gates.fidelity.baseline) if submission else ()
    return any(
        peer in case.entries and case.entries[peer].state.promotion and peer not in case.world.addresses
        for peer in (*peers, case.desired.settings.safety.scorer)
    )


# Each says whether it accounts for one action or field, which only we have (`ours`) or only the release has.
DIFFERENCES = {
    "a pending record shows the gates that have passed": lambda case, each, ours: (
        each[0] in ("record.fidelity", "record.stress")
        and (_record(case, each[1]).status, _record(case, each[1]).stage) == ("pending", "gate")
    ),
    "artifacts that a lost record may have named are held": lambda case, each, ours: (
        each[0] == "state.held_artifacts" or (not ours and each[0] == "DeleteArtifact" and each[1] in _held(case))
    ),
    "a wait for a suspended peer says so": lambda case, each, ours: (
        each[0] == "record.message" and _record(case, each[1]).reason in PEERS
    ),
    "a peer that is down is waited for with no workload": lambda case, each, ours: (
        _record(case, _about(each)).reason in ("WaitingForBaseline", "WaitingForScorer")
    ),
    "each gate has its own deadline and tries": lambda case, each, ours: _is_between_gates(case, _about(each)),
    "a job that several need is claimed once": lambda case, each, ours: _shares_a_new_job(case, _about(each)),
    "a peer whose address is being mended is not waited for": lambda case, each, ours: _has_a_peer_with_no_address(
        case, _about(each)
    ),
}


def explain(case):
    ours, theirs, found = case.ours - case.theirs, case.theirs - case.ours, []
    for name, covers in DIFFERENCES.items():
        left = (
            {each for each in ours if not covers(case, each, True)},
            {each for each in theirs if not covers(case, each, False)},
        )
        found += [name] * (left != (ours, theirs))
        ours, theirs = left
    if not (ours or theirs):
        return "; ".join(found)
    case.ours, case.theirs = ours, theirs
    reasons = lambda view: sorted({each[2] for each in view if each[0] == "record.reason"})  # noqa: E731
    names = lambda view: sorted({each[0] for each in view})  # noqa: E731
    if reasons(ours) or reasons(theirs):
        return f"UNEXPLAINED reason {reasons(ours)} / {reasons(theirs)}"
    return f"UNEXPLAINED {names(ours)} / {names(theirs)}"


def main(histories, seed):
    with tempfile.TemporaryDirectory() as folder:
        compare = Differential(load_release(folder))
        with (
            patch.object(machine, "decide_both_ways", compare),
            patch("reconciler.core.gates.digest", _gate_key),
            patch("reconciler.core.rollout.pinning.digest", _resolve_key),
        ):
            try:
                print(dict(machine.simulate(int(histories), seed, shrink=False)))
            finally:
                for name, count in compare.counts.most_common():
                    print(f"{count:9,} {name}")
                    if name.startswith("UNEXPLAINED"):
                        case = compare.examples[name]
                        print("   ours:  ", str(sorted(each[:3] for each in case.ours - case.theirs))[:700])
                        print("   theirs:", str(sorted(each[:3] for each in case.theirs - case.ours))[:700])


if __name__ == "__main__":
    main(*sys.argv[1:])
