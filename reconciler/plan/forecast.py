"""What the loop would do: `decide`, pass after pass, in a world where every job, service and gate succeeds."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from reconciler.core.decide import Decision, decide
from reconciler.core.digests import artifact_key, digest
from reconciler.core.rollout.retries import MAX_BACKOFF_SECONDS
from reconciler.core.types import actions
from reconciler.core.types.artifact import Manifest, Model
from reconciler.core.types.desired import Desired, StoredStatus
from reconciler.core.types.plans import Planner, WorkloadPlan
from reconciler.core.types.stress import Stress
from reconciler.core.types.world import Address, Job, Promotion, Run, Task, Workload, World
from reconciler.faults import Failure
from reconciler.spec.submission import Submission

# Slots change when work happens, not what happens. Real ones show who queues, and would then only cost passes.
PASSES_WITH_SLOTS = 5
# A large fleet that shares few spare GPUs needs passes by the thousand. This bounds passes times submissions.
MAX_WORK = 100_000
MIN_PASSES = 50

Resolve = Callable[[Submission], Model | Failure]
_REPORTS = {
    "score": '{"result": {"score": 1, "standard_error": 0, "samples": 0}}',
    "profile": '{"result": {"latencies": [], "best": null}}',
}
_PASSED = Stress(0, 0, {}, None, 1, 0, 0)


@dataclass(frozen=True)
class State:
    world: World = field(default_factory=World)
    entries: Mapping[str, StoredStatus] = field(default_factory=dict)

    def promotion(self, id: str) -> Promotion | None:
        address = self.world.addresses.get(id)
        return address.promotion if address else None


@dataclass(frozen=True)
class Step:
    """`kind` is one stable word, and `text` says it to a person."""

    kind: str
    text: str


@dataclass(frozen=True)
class Forecast:
    """`steps` are by id, and under "" those that are nobody's. `unfinished` still waited when the passes ran out."""

    before: State
    after: State
    steps: Mapping[str, list[Step]]
    unfinished: frozenset[str]


def forecast(
    desired: Desired, start: State, planner: Planner, resolve: Resolve, now: float, gpu_budget: int | None = None
) -> Forecast:
    count = len(desired.versions) + 1
    loop = replace(desired.settings.loop, max_jobs=2 * count, max_rollouts=2 * count)
    unqueued = replace(desired, settings=replace(desired.settings, loop=loop))
    ideal, story = _Ideal(desired, start, resolve), _Story(desired, start)
    for number in range(max(MIN_PASSES, MAX_WORK // count)):
        asked = desired if number < PASSES_WITH_SLOTS and start != State() else unqueued
        decision = decide(asked, ideal.world, ideal.entries, now, planner, gpu_budget)
        ideal.entries |= decision.entries
        story.note(decision, ideal)
        for action in decision.actions:
            ideal.apply(action, now)
        if not ideal.finish_runs(now) and decision.converged:
            break
        now += MAX_BACKOFF_SECONDS
    return Forecast(start, State(ideal.world, ideal.entries), story.steps, frozenset(decision.waiting))


def _task_owner(key: str) -> str:
    """The key of a task is kind/id/digest."""
    return key.split("/")[1]


class _Ideal:
    """Stands in for the backend, the store, the tasks and the status branch."""

    def __init__(self, desired: Desired, start: State, resolve: Resolve) -> None:
        self._desired, self._resolve = desired, resolve
        self.entries, world = dict(start.entries), start.world
        self._jobs, self._services, self._addresses = dict(world.jobs), dict(world.workloads), dict(world.addresses)
        self._artifacts, self._tasks = dict(world.artifacts), dict(world.tasks)
        self.world = World(self._jobs, self._services, self._addresses, self._artifacts, self._tasks)

    def packing(self) -> Iterator[tuple[str, str, Manifest]]:
        """Who is at the pack stage, with the key and the manifest that it waits for."""
        for id, entry in self.entries.items():
            submission, pin = self._desired.submissions.get(id), entry.state.pin
            if submission and pin and (entry.record.status, entry.record.stage) == ("pending", "pack"):
                quantization = submission.quantization
                key = artifact_key(pin.model, quantization, self._desired.settings)
                yield id, key, Manifest(pin.model, quantization, ())

    def apply(self, action: actions.Action, now: float) -> None:
        subject, done = action.subject, Run("done", now, now)
        match action:
            case actions.StartResolve():
                found = self._resolve(self._desired.submissions[_task_owner(subject)])
                if isinstance(found, Model):
                    self._tasks[subject] = Task(done, found)
                else:
                    self._tasks[subject] = Task(Run("failed", now, now, action.attempt, found))
            case actions.StartJob():
                self._jobs[subject] = Job(Run("running", now), digest(action.plan), action.plan.gpus)
            case actions.StartWorkload(plan=plan) | actions.UpdateWorkload(plan=plan):
                old = self._services.get(subject) if isinstance(action, actions.UpdateWorkload) else None
                run = old.run if old else done
                self._services[subject] = Workload(
                    run, plan.submission_id, plan.artifact, plan.pin, "", plan.manifest, plan.gpus
                )
            case actions.StartGate():
                self._tasks[subject] = Task(done, _PASSED)
            case actions.Promote():
                self._addresses[subject] = Address(action.promotion, None, action.promotion.plan.address)
            case actions.Withdraw():
                self._addresses.pop(subject, None)
            case actions.DropTask():
                self._tasks.pop(subject, None)
            case actions.DeleteJob():
                self._jobs.pop(subject, None)
            case actions.DeleteWorkload() | actions.RestartWorkload():
                self._services.pop(subject, None)
            case actions.DeleteArtifact():
                self._artifacts.pop(subject, None)
            case _:
                raise NotImplementedError(f"the forecast does not know what {type(action).__name__} does")

    def finish_runs(self, now: float) -> bool:
        """Lets whatever is under way end well, and says whether anything was."""
        jobs = {key: job for key, job in self._jobs.items() if job.run.phase in ("running", "stopping")}
        services = {name: s for name, s in self._services.items() if s.run.phase in ("running", "stopping")}
        wanted = {key: manifest for _, key, manifest in self.packing()} if jobs else {}
        for key, job in jobs.items():
            if job.run.phase == "running" and key in wanted:
                self._jobs[key], self._artifacts[key] = replace(job, run=Run("done", now, now)), wanted[key]
            elif job.run.phase == "running" and (auxiliary_job := key.partition("-")[2]):
                self._jobs[key] = replace(job, run=Run("done", now, now), report=_REPORTS.get(auxiliary_job, ""))
            else:
                del self._jobs[key]
        for name, service in services.items():
            if service.run.phase == "running":
                self._services[name] = replace(service, run=Run("done", now, now))
            else:
                del self._services[name]
        return bool(jobs or services)


class _Story:
    """Tells each decision as steps of the submissions that it is for."""

    def __init__(self, desired: Desired, start: State) -> None:
        self._desired, self._start = desired, start
        self.steps: dict[str, list[Step]] = {}
        self._packers: dict[str, str] = {}
        self._holders: defaultdict[str, set[str]] = defaultdict(set)
        for id in start.entries.keys() | start.world.addresses.keys():
            for key in filter(None, self._weights(id)):
                self._holders[key].add(id)

    def note(self, decision: Decision, ideal: _Ideal) -> None:
        world = ideal.world
        for id, entry in decision.entries.items():
            if entry.record.reason.startswith("WaitingFor"):
                self._add(id, "queue", entry.record.message.removesuffix(".").replace("Waiting", "wait", 1))
            if entry.state.scored and entry.state.scored != (
                id in self._start.entries and self._start.entries[id].state.scored
            ):
                self._add(id, "score", "score the safety of its replies")
            new, old = entry.record.artifact, id in self._start.entries and self._start.entries[id].record.artifact
            if new and new.published and not (old and (old.key, old.published) == (new.key, new.published)):
                self._add(id, "publish", f"publish the weights as {new.published}")
        jobs = world.jobs.keys() | {each.subject for each in decision.actions if isinstance(each, actions.StartJob)}
        for id, key, manifest in ideal.packing() if jobs else ():
            if key in jobs and self._packers.setdefault(key, id) == id:
                self._add(id, "pack", f"pack {manifest.model.repo} (quantization: {manifest.quantization})")
        for action in decision.actions:
            self._action(action, world)

    def _action(self, action: actions.Action, world: World) -> None:
        subject = action.subject
        match action:
            case actions.StartWorkload(plan=plan) if plan.pin.redeploy < 0:
                self._add(plan.submission_id, "profile", "profile a temporary copy of the service")
            case actions.DeleteWorkload() if world.workloads[subject].is_copy:
                pass
            case actions.StartWorkload():
                self._service(action.plan)
            case actions.UpdateWorkload():
                self._add(action.plan.submission_id, "update", "update the service in place")
            case actions.StartGate():
                id = _task_owner(subject)
                self._under_way(id, world)
                if self._start.promotion(id) and not self._has(id, "start", "restart"):
                    self._add(id, "regate", "gate again on the running service")
                else:
                    self._add(id, "gate", "run the gates")
            case actions.Promote():
                started = self._has(subject, "start", "restart")
                self._add(subject, "promote", "send it traffic" if started else "update its address")
            case actions.Withdraw():
                self._add(subject, "withdraw", "remove its address")
            case actions.DeleteWorkload():
                id = world.workloads[subject].submission_id
                self._add(id, "stop", "stop the old service" if id in world.addresses else "stop the service")
            case actions.DeleteArtifact():
                for id in self._holders.get(subject) or ("",):
                    self._add(id, "free", f"delete the weights {subject}")

    def _under_way(self, id: str, world: World) -> None:
        """A new service that was started before the forecast began is still a part of the change."""
        if not self._has(id, "start", "restart"):
            old = self._start.promotion(id)
            names = (name for name, service in world.workloads.items() if service.submission_id == id)
            if old is None or any(name != old.plan.name for name in names):
                self._add(id, "restart" if old else "start", "go on with the new service that has been started")

    def _service(self, plan: WorkloadPlan) -> None:
        id, key = plan.submission_id, plan.artifact
        current, previous = self._weights(id)
        if self._packers.get(key) != id:
            others = [self._packers[key]] if key in self._packers else sorted(self._holders[key])
            whose = f"the weights of {others[0]}" if others else "weights that are in the store"
            whose = "its weights" if key == current else "its previous weights" if key == previous else whose
            self._add(id, "reuse", f"reuse {whose}")
        old, submission = self._start.promotion(id), self._desired.submissions.get(id)
        if old is None or old.plan.name == plan.name or old.plan.name not in self._start.world.workloads:
            self._add(id, "start", "start a service")
        elif submission and submission.serving.rollout == "replace":
            self._add(id, "restart", "start a new service in place of the old, with downtime")
        else:
            self._add(id, "restart", "start a new service beside the old")

    def _weights(self, id: str) -> tuple[str | None, str | None]:
        """The current and the previous artifact at the start."""
        if promotion := self._start.promotion(id):
            return promotion.plan.artifact, promotion.previous_artifact
        if entry := self._start.entries.get(id):
            return entry.record.artifact.key if entry.record.artifact else None, entry.state.previous_artifact
        return None, None

    def _has(self, id: str, *kinds: str) -> bool:
        return any(step.kind in kinds for step in self.steps.get(id, ()))

    def _add(self, id: str, kind: str, text: str) -> None:
        if (step := Step(kind, text)) not in self.steps.setdefault(id, []):
            self.steps[id].append(step)
