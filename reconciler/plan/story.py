"""Tells the decisions of a forecast as the steps that `plan` shows for each submission and route."""

from collections import defaultdict
from dataclasses import dataclass

from reconciler.core.decide import Decision
from reconciler.core.names import is_shared
from reconciler.core.types.actions import (
    Action,
    ApplySplit,
    Delete,
    Promote,
    StartOperation,
    StartWorkload,
    UpdateWorkload,
)
from reconciler.core.types.artifact import Manifest
from reconciler.core.types.desired import Desired
from reconciler.core.types.plans import CheckPlan, WorkloadPlan
from reconciler.core.types.refs import AddressRef, ArtifactRef, OperationRef, RouteRef, WorkloadRef
from reconciler.core.types.routes import Split
from reconciler.core.types.world import Promotion, World
from reconciler.plan.ideal import IdealWorld, State
from reconciler.spec.route import in_words, route_id


@dataclass(frozen=True)
class Step:
    """One thing that the loop would do. `kind` is one stable word, and `text` says it to a person."""

    kind: str
    text: str


class Story:
    """Collects the `steps` by submission and by `route_id`, one decision after another."""

    def __init__(self, desired: Desired, start: State) -> None:
        self._desired, self._start = desired, start
        self.steps: dict[str, list[Step]] = {}
        self._packers: dict[str, str] = {}
        self._holders: defaultdict[str, set[str]] = defaultdict(set)
        for id in start.entries.keys() | start.world.addresses.keys():
            for key in filter(None, self._weights(id)):
                manifest = start.world.artifacts.get(key)
                for each in filter(None, (key, manifest.base if manifest else None)):
                    self._holders[each].add(id)
        self._asleep = {
            name
            for name, each in start.promoted.items()
            if name in start.world.sleeps or (each.may_sleep and name not in start.world.workloads)
        }
        self._woken: set[str] = set()
        # By shared workload, the submission that starts it, and the last that came to it or left it.
        self._starters: dict[str, str] = {}
        self._movers: dict[str, str] = {}

    def note(self, decision: Decision, ideal: IdealWorld) -> None:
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
        jobs = world.operations.keys() | {each.ref for each in decision.actions if isinstance(each, StartOperation)}
        for id, key, manifest in ideal.packing() if jobs else ():
            if OperationRef("pack", key) in jobs and self._packers.setdefault(key, id) == id:
                self._add(id, "pack", _packing(manifest))
        for action in decision.actions:
            self._action(action, ideal)

    def finish(self, end: State) -> None:
        """Tells what becomes of the shared and the sleeping workloads that submissions have left."""
        for name, workload in self._start.promoted.items():
            if not (workload.plan.sharing or name in self._asleep):
                continue
            staying = {each.submission.id for each in end.promoted[name].promotions} if name in end.promoted else set()
            left = {each.submission.id for each in workload.promotions} - staying
            last = max(left, key=lambda id: (self._has(id, "restart"), id)) if left and not staying else None
            for id in left:
                if id != last:
                    step = Step("leave", "leave the shared workload" + ", which goes on for the others" * bool(staying))
                elif workload.plan.sharing:
                    step = Step("stop", "stop the shared workload, as the last to leave it")
                else:
                    step = Step("stop", "give up the workload that is asleep")
                steps = self.steps.setdefault(id, [])
                steps.insert(next((at for at, each in enumerate(steps) if each.kind == "free"), len(steps)), step)

    def _action(self, action: Action, ideal: IdealWorld) -> None:
        world = ideal.world
        match action:
            case StartWorkload(plan) if plan.role == "profiling":
                self._add(plan.owner, "profile", "profile a temporary copy of the workload")
            case StartWorkload(plan) if plan.name in self._asleep or plan.name in world.sleeps:
                self._woken.add(plan.name)
            case StartWorkload(plan) if plan.sharing:
                if plan.name not in self._starters and (
                    starter := _first_at(plan.name, ideal, "Starting", "Restarting")
                ):
                    self._starters[plan.name] = starter
                    self._workload(starter, plan)
            case StartWorkload(plan):
                self._workload(plan.owner, plan)
            case UpdateWorkload(plan) if plan.sharing:
                cause = _first_at(plan.name, ideal, "Updating", only=True) or self._movers.get(plan.name)
                if cause := cause or _first_at(plan.name, ideal):
                    self._add(cause, "update", "update the shared workload in place")
            case UpdateWorkload(plan):
                self._add(plan.owner, "update", "update the workload in place")
            case StartOperation(CheckPlan(candidate=candidate), id):
                if name := next((name for name, each in world.workloads.items() if each.url == candidate.url), None):
                    self._arrival(id, name, world.workloads[name].owner)
                self._under_way(id, world)
                if self._start.promotion(id) and not self._has(id, "start", "restart", "join"):
                    self._add(id, "regate", "gate again on the running workload")
                else:
                    self._add(id, "gate", "run the gates")
            case Promote(promotion):
                self._departure(promotion.submission.id)
                self._arrival(promotion.submission.id, promotion.plan.name, promotion.plan.owner)
                self._promotion(promotion)
            case ApplySplit(split):
                self._split(split, world.splits.get(split.name))
            case Delete(RouteRef(name)):
                self._add(route_id(name), "withdraw", "remove the route")
            case Delete(AddressRef(id)):
                self._departure(id)
                self._add(id, "withdraw", "remove its address")
            case Delete(WorkloadRef(name)) if name in self._asleep or is_shared(world.workloads[name].owner):
                pass  # `finish` tells of it
            case Delete(WorkloadRef(name)) if name in world.sleeps and _first_at(name, ideal):
                pass  # it goes to sleep
            case Delete(WorkloadRef(name)) if world.workloads[name].role == "serving":
                id = world.workloads[name].owner
                self._add(id, "stop", "stop the old workload" if id in world.addresses else "stop the workload")
            case Delete(ArtifactRef(key)):
                for id in self._holders.get(key) or ("",):
                    self._add(id, "free", f"delete the weights {key}")

    def _arrival(self, id: str, name: str, owner: str) -> None:
        """A submission is gated or promoted on a workload, which it may be waking or joining."""
        if name in self._woken and name in self._asleep:
            self._add(id, "wake", "wake the workload")
        if not is_shared(owner):
            return
        self._movers[name], old = id, self._start.promotion(id)
        known = (old.plan.name, old.standby and old.standby.promotion.plan.name) if old else ()
        if name not in known and not self._has(id, "start", "restart", "join"):
            which = f"that {self._starters[name]} starts" if name in self._starters else name
            self._add(id, "join", f"join the shared workload {which}, and start none")

    def _departure(self, id: str) -> None:
        if old := self._start.promotion(id):
            self._movers[old.plan.name] = id

    def _promotion(self, new: Promotion) -> None:
        id, old = new.submission.id, self._start.promotion(new.submission.id)
        if self._has(id, "start", "restart", "join"):
            self._add(id, "promote", "send it traffic")
        elif old and old.plan.name != new.plan.name:
            self._add(id, "promote", "send its traffic back to the revision on standby")
        else:
            self._add(id, "promote", "update its address")
        if (
            new.standby
            and new.standby.promotion.plan.name != new.plan.name
            and not (old and old.standby == new.standby)
        ):
            seconds = new.submission.serving.standby_seconds
            self._add(id, "standby", f"keep the old workload on standby for {seconds:g} s, with its GPUs")

    def _split(self, new: Split, old: Split | None) -> None:
        id, route = route_id(new.name), self._desired.routes.get(new.name)
        if new.canary and route and (settings := route.canary):
            until = f"for {settings.step_seconds:g} s and {settings.min_requests:,} requests"
            self._add(id, "canary", f"try {new.canary.percent}% of the traffic on {in_words(new.canary.to)} {until}")
        elif old is None or old.weights != new.weights:
            self._add(id, "move", f"send all traffic to {in_words(new.weights)}")

    def _under_way(self, id: str, world: World) -> None:
        """A new workload that was started before the forecast began is still a part of the change."""
        if not self._has(id, "start", "restart", "join"):
            old = self._start.promotion(id)
            names = (name for name, workload in world.workloads.items() if workload.owner == id)
            if old is None or any(name != old.plan.name for name in names):
                self._add(id, "restart" if old else "start", "go on with the new workload that has been started")

    def _workload(self, id: str, plan: WorkloadPlan) -> None:
        key, workload = plan.artifact, "shared workload" if plan.sharing else "workload"
        current, previous = self._weights(id)
        if self._packers.get(key) != id:
            others = [self._packers[key]] if key in self._packers else sorted(self._holders[key])
            whose = f"the weights of {others[0]}" if others else "weights that are in the store"
            whose = "its weights" if key == current else "its previous weights" if key == previous else whose
            self._add(id, "reuse", f"reuse {whose}")
        old, submission = self._start.promotion(id), self._desired.submissions.get(id)
        was = old.plan.name if old else ""
        if was == plan.name or not (was in self._start.world.workloads or was in self._asleep):
            self._add(id, "start", f"start a {workload}")
        elif was in self._asleep:
            self._add(id, "restart", f"start a new {workload} while the old is asleep")
        elif submission and submission.serving.rollout == "replace" and self._start.promoted[was].owners == 1:
            self._add(id, "restart", f"start a new {workload} in place of the old, with downtime")
        else:
            self._add(id, "restart", f"start a new {workload} beside the old")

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


def _packing(manifest: Manifest) -> str:
    return (
        "pack its adapter" if manifest.base else f"pack {manifest.model.repo} (quantization: {manifest.quantization})"
    )


def _first_at(workload: str, ideal: IdealWorld, *reasons: str, only: bool = False) -> str | None:
    """The first submission that is on a workload or joins it, by preference or `only` one with one of `reasons`."""
    found = (
        (entry.record.reason not in reasons, id)
        for id, entry in ideal.entries.items()
        if workload in (*entry.state.shared_workloads, entry.state.promotion and entry.state.promotion.plan.name)
    )
    is_other, id = min(found, default=(True, None))
    return None if only and is_other else id
