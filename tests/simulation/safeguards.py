"""Six safeguards, and how to take each out. A simulation that passes without one proves nothing about it."""

from dataclasses import dataclass, replace
from unittest.mock import patch

from reconciler.controller.controller import Controller
from reconciler.core import subjects
from reconciler.core.budget.gpus import GpuLedger
from reconciler.core.rollout import revision, stages
from reconciler.core.snapshot import Snapshot
from reconciler.faults import Outage
from tests.controller.memory import MemoryStore
from tests.simulation.machine import simulate

MAX_HISTORIES = 2000


@dataclass(frozen=True)
class Safeguard:
    """`without` makes a context in which it is gone. The violation must then say `expected`."""

    without: object
    expected: str

    def violation(self, seed):
        """What the simulation finds without it, or None."""
        with self.without():
            try:
                simulate(MAX_HISTORIES, seed, shrink=False)
            except AssertionError as violation:
                return str(violation).splitlines()[0]
        return None

    def explains(self, violation):
        return self.expected in (violation or "")


def _no_gate():
    return patch.object(revision, "STAGES", tuple(stage for stage in revision.STAGES if stage is not stages.gate))


def _failed_read_taken_for_empty():
    observe = Controller._observe

    def forgiving(controller, platform):
        try:
            return observe(controller, platform)
        except Outage:
            return observe(controller, replace(platform, store=MemoryStore()))

    return patch.object(Controller, "_observe", forgiving)


def _no_pruning_guard():
    return patch.object(subjects, "PRUNE_GUARD_COUNT", 1000)


def _work_before_the_pin_is_committed():
    return patch.object(stages, "may_start", lambda subject, revision: True)


def _no_gpu_budget():
    return patch.object(GpuLedger, "take", lambda self, gpus: None)


def _no_hold_on_targets():
    return patch.object(Snapshot, "routes_by_target", {})


SAFEGUARDS = {
    "the gate before promotion": Safeguard(_no_gate, "promoted with no gate"),
    "a failed read stops the pass": Safeguard(_failed_read_taken_for_empty, "wrote after a failed read"),
    "the pruning guard": Safeguard(_no_pruning_guard, "pruned past the guard"),
    "the pin is committed before work": Safeguard(_work_before_the_pin_is_committed, "a pin before its commit"),
    "the GPU budget": Safeguard(_no_gpu_budget, "over the GPU budget"),
    "a route holds its targets": Safeguard(_no_hold_on_targets, "withdrew the target of a route"),
}
