"""What a stage returns."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

from reconciler.core.types.actions import Action
from reconciler.core.types.claims import Claim
from reconciler.core.types.conditions import Condition, Measured, Ready, Resolved, Stalled, Timed
from reconciler.core.types.plans import Document
from reconciler.core.types.record import Stage
from reconciler.core.types.refs import ArtifactRef, Ref
from reconciler.faults import Failure

C = TypeVar("C", bound=Condition)


@dataclass(frozen=True)
class Wait:
    """Why another pass is needed.

    `outages` counts the failed tries of an outage that is being sat out. A `blocked` wait is for something that the
    controller cannot bring about, such as a node. A `queued` wait ends when others give up a slot or GPUs.
    """

    progress: str = ""
    outages: int = 0
    blocked: bool = False
    queued: bool = False


@dataclass(frozen=True)
class Step:
    """What one or more stages found out about a submission, and what they ask for. Steps add up with `+`.

    `needs` are the things that must go on existing: whatever no step needs is pruned. `claims` are the slots and GPUs
    that the actions take.
    """

    conditions: tuple[Condition, ...] = ()
    actions: tuple[Action, ...] = ()
    needs: frozenset[Ref] = frozenset()
    claims: tuple[Claim, ...] = ()
    wait: Wait | None = None

    def __add__(self, later: "Step") -> "Step":
        if later is NOTHING:
            return self
        return Step(
            self.conditions + later.conditions,
            self.actions + later.actions,
            self.needs | later.needs,
            self.claims + later.claims,
            self.wait or later.wait,
        )

    def get(self, kind: type[C]) -> C | None:
        """The latest condition of a kind."""
        for condition in reversed(self.conditions):
            if isinstance(condition, kind):
                return condition
        return None

    def all(self, kind: type[C]) -> list[C]:
        return [condition for condition in self.conditions if isinstance(condition, kind)]

    @property
    def ready(self) -> Ready | None:
        """Where the rollout stands. A stage leaves this out once the submission is past it."""
        return self.get(Ready)

    @property
    def is_stalled(self) -> bool:
        return self.ready is not None and isinstance(self.ready.rollout, Stalled)

    @property
    def resolved(self) -> Resolved | None:
        return self.get(Resolved)

    @property
    def figures(self) -> dict[str, Document]:
        """The figures of each gate, by its name."""
        return {each.gate: each.figures for each in self.all(Measured)}

    @property
    def timings(self) -> dict[str, float]:
        """The seconds of each stage that ended in this pass."""
        timed = self.all(Timed)
        return {a.stage: round(sum(b.seconds for b in timed if b.stage == a.stage), 1) for a in timed}

    def in_background(self, doing: str) -> "Step":
        """The step of work that no rollout waits for. It has no say in the record's status."""
        if self.ready is None:
            return self
        wait = self.wait and replace(self.wait, progress=f"{doing}: {self.wait.progress or self.ready.message}")
        return replace(self.without(Ready), wait=wait)

    def without(self, kind: type[Condition]) -> "Step":
        return replace(self, conditions=tuple(each for each in self.conditions if not isinstance(each, kind)))


NOTHING = Step()


def found(*conditions: Condition, wait: Wait | None = None) -> Step:
    return Step(conditions, wait=wait)


def needing(*refs: Ref) -> Step:
    return Step(needs=frozenset(refs))


def needing_artifacts(keys: Iterable[str | None]) -> Step:
    return Step(needs=frozenset(ArtifactRef(key) for key in keys if key))


def stalled(stage: Stage, failure: Failure) -> Step:
    return found(Ready(Stalled(stage), failure.reason, failure.message))
