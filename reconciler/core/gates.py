"""What a gate is. The gates themselves stand in one list, in `reconciler/checks/gates/registry.py`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from threading import Event
from typing import ClassVar

from reconciler.core.digests import digest
from reconciler.core.operations import operate, report, timed
from reconciler.core.rollout.peers import (
    await_baseline,
    is_on_its_first_restart,
    is_own_baseline,
    is_restarting,
    keep_awake,
    ready_peer,
    waits_in_turn,
)
from reconciler.core.snapshot import Snapshot, Subject
from reconciler.core.types.artifact import Model
from reconciler.core.types.conditions import Gating, Measured, Ready, Revision
from reconciler.core.types.plans import Candidate, CheckPlan, CheckResult
from reconciler.core.types.refs import OperationRef
from reconciler.core.types.step import NOTHING, Step, Wait, found
from reconciler.spec.submission import Submission

_GATING = Ready(Gating(), "Gating", "Running its gates.")


class Gate(ABC):
    """Something that a new revision must pass before it takes traffic. `name` is the key of its figures."""

    name: ClassVar[str]

    @abstractmethod
    def applies(self, submission: Submission) -> bool: ...

    def applies_to(self, submission: Submission, model: Model) -> bool:
        """`applies`, for a gate that also goes by what the file's `model_repo` turned out to be."""
        return self.applies(submission)

    @abstractmethod
    def thresholds(self, submission: Submission) -> object:
        """The gate's settings in the submission's file. When they change, the running workload is gated again.

        None where the gate does not apply, so that adding a gate leaves the submissions that do not use it alone.
        """

    @abstractmethod
    def step(self, snapshot: Snapshot, subject: Subject, revision: Revision) -> Step:
        """Takes the gate a step on, with the revision's workload ready. A step with no `Ready` has passed."""

    def baseline(self, submission: Submission) -> str | None:
        """The submission that the gate compares this one with. Its own id stands for the revision that serves now."""
        return None

    def blocker(self, snapshot: Snapshot, submission: Submission) -> Ready | None:
        """What the gate lacks to be able to run. Until it has that, the revision takes no slot and no GPU."""
        return await_baseline(snapshot, submission, self.baseline(submission))

    def fleet_inputs(self, snapshot: Snapshot, revision: Revision) -> str | None:
        """A digest of what the verdict depends on outside the file. When it changes, a failed gate is tried again."""
        return None


class Check(Gate):
    """A gate that sends requests to the new workload from a thread of the controller."""

    @abstractmethod
    def run(self, candidate: Candidate, progress: Callable[[str], None], cancel: Event) -> CheckResult:
        """Blocks until there is a verdict, or until `cancel` is set."""

    def step(self, snapshot: Snapshot, subject: Subject, revision: Revision) -> Step:
        workload = snapshot.world.workloads[revision.workload.name]
        # A result counts only for the very process that gave it.
        process = workload.run.started, workload.run.ended, workload.run.attempt
        ref = OperationRef("gate", digest(subject.id, self.name, revision.gate_revision, process))
        task, baseline = snapshot.world.operations.get(ref), self.baseline(revision.submission)
        is_own, is_over = baseline == subject.id, task is not None and task.run.phase == "done"
        is_at_hand = is_own_baseline(subject, revision) if is_own else not waits_in_turn(snapshot, baseline, subject.id)
        compared = baseline if is_at_hand else None
        awake = NOTHING if is_over else keep_awake(snapshot, compared)
        if awake.ready:
            return awake
        is_coming_back = is_on_its_first_restart(snapshot, subject.id) if is_own else is_restarting(snapshot, baseline)
        if is_coming_back and not is_over:
            message = f"Waiting until its baseline, {baseline}, runs again."
            return found(Ready(Gating(), "WaitingForBaseline", message), wait=Wait(message, queued=not is_own))

        def plan() -> CheckPlan:
            server, peer = revision.workload, ready_peer(snapshot, compared, "generate")
            cases = snapshot.desired.evals.get(revision.submission.gates.eval.cases or "")
            base = server.owner if server.base_artifact else None
            candidate = Candidate(workload.url, revision.submission, server.model, peer, cases, base)
            return CheckPlan(ref, self.name, self.run, candidate)

        step = awake + report(subject, _GATING, operate(snapshot, subject, ref, plan, task))
        if task and isinstance(task.result, dict):
            step += found(Measured(self.name, task.result))
        return step + timed(snapshot, subject, "gate", task if task and task.run.ended is not None else None)
