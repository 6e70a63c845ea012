"""The controller as `run` and `sync` use it: it records through the ledger, and can repair while git is down."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import cast

from reconciler.controller.controller import Controller
from reconciler.controller.platform import Platform
from reconciler.controller.status_writer import StatusWriter
from reconciler.core.decide import Decision
from reconciler.core.types import actions
from reconciler.core.types.world import World
from reconciler.faults import Fault


@dataclass
class UnattendedController(Controller):
    """Its `repository` must be a `StatusWriter`. `world` is what the last pass saw."""

    world: World = field(default_factory=World)
    _led: bool = False
    _unrecorded_restarts: Counter[str] = field(default_factory=Counter)

    @property
    def ledger(self) -> StatusWriter:
        return cast(StatusWriter, self.repository)

    @property
    def leading(self) -> bool:
        return self._led and self.leadership.held

    def run_pass(self, *, allow_prune: bool = False) -> Decision:
        self.ledger.written = {}
        decision = super().run_pass(allow_prune=allow_prune)
        self._unrecorded_restarts.clear()
        return replace(decision, entries=self.ledger.written)

    def repair(self) -> None:
        """A pass from the last good fetch that only keeps what is promoted alive.

        Not after a break in leadership, since another loop may have committed in the meantime.
        """
        if not self._led:
            return
        self.ledger.read_only = True
        try:
            super().run_pass()
        finally:
            self.ledger.read_only = False

    def _lead(self) -> None:
        self._led = False
        super()._lead()
        self._led = True

    def _observe(self, platform: Platform) -> World:
        self.world = super()._observe(platform)
        return self.world

    def _act(self, platform: Platform, todo: Iterable[actions.Action]) -> Fault | None:
        return super()._act(platform, tuple(self._repairs(todo)) if self.ledger.read_only else todo)

    def _repairs(self, todo: Iterable[actions.Action]) -> Iterator[actions.Action]:
        entries = self.repository.status.entries
        promotions = {id: entry.state.promotion for id, entry in entries.items() if entry.state.promotion}
        promotions |= {id: address.promotion for id, address in self.world.addresses.items() if address.promotion}
        plans = {promotion.plan.name: promotion.plan for promotion in promotions.values()}
        for action in todo:
            match action:
                case actions.StartWorkload() | actions.UpdateWorkload() if action.plan == plans.get(action.subject):
                    yield action
                case actions.Promote() if action.promotion == promotions.get(action.subject):
                    yield action
                case actions.DeleteWorkload() if self.world.workloads[action.subject].is_copy:
                    yield action  # a repair waits until it is gone
                case actions.RestartWorkload() if action.subject in plans:
                    entry = entries.get(plans[action.subject].submission_id)
                    trouble = entry.state.trouble if entry else None
                    recorded = trouble.restarts if trouble and trouble.service == action.subject else 0
                    if recorded + self._unrecorded_restarts[action.subject] < self.repository.settings.monitor.restarts:
                        self._unrecorded_restarts[action.subject] += 1
                        yield action
