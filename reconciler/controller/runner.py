"""When passes happen: until the fleet has converged, or for ever."""

import threading
import time
import traceback
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Protocol

from reconciler.controller.controller import Controller
from reconciler.controller.debouncer import Debouncer
from reconciler.controller.endpoints.health import Health
from reconciler.controller.notifier import Notifier
from reconciler.core.decide import Decision
from reconciler.core.types.step import Wait
from reconciler.faults import CannotRun, Fault, Outage, Retry, Terminal
from reconciler.notify import Change

ACTED_SECONDS = 0.05
# After a fault. It bounds how long a controller that stands by takes to notice that it may lead.
MAX_PAUSE_SECONDS = 5
# Without --timeout, `sync` sits out this many failed tries of an outage and then reports it.
PATIENCE = 3
# And it waits this long for what is blocked, such as a pod that no node can take.
BLOCKED_SECONDS = 30
_RESUME = "Run sync again to go on."
_SUSPENDED = "reconciler.yaml says suspend: true, so nothing is changed"


class Observer(Protocol):
    """Tells a person, or a log, what the loop does."""

    def committed(self, changes: Sequence[Change]) -> None: ...

    def passed(self, decision: Decision) -> None: ...

    def failed(self, fault: Fault | OSError) -> None: ...

    def warn(self, warning: str) -> None: ...

    def note(self, note: str) -> None: ...


class Meter(Protocol):
    """Counts passes and faults for the metrics."""

    def passed(self, seconds: float) -> None: ...

    def failed(self, fault: Fault | OSError) -> None: ...


@dataclass
class Signals:
    """How other threads and signal handlers reach the loop. Sources of many wake-ups go through the `debouncer`."""

    stopped: bool = False
    _woken: threading.Event = field(default_factory=threading.Event)
    _hinted: bool = False

    def __post_init__(self) -> None:
        self.debouncer = Debouncer(self.wake)

    def hint(self) -> None:
        """Git may have changed."""
        self._hinted = True
        self.wake()

    def take_hint(self) -> bool:
        if hinted := self._hinted:
            self._hinted = False
        return hinted

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        self.stopped = True  # no lock: a signal handler may run while this thread holds it

    def sleep(self, seconds: float, *, wakeable: bool = True) -> None:
        end, woken = time.monotonic() + seconds, self._woken if wakeable else threading.Event()
        while not self.stopped and (left := end - time.monotonic()) > 0 and not woken.wait(min(left, 0.2)):
            pass
        self._woken.clear()


@dataclass
class Runner:
    """Fetches git and runs passes. `check_lock` raises once this controller may no longer change the fleet."""

    controller: Controller
    signals: Signals
    observer: Observer
    notifier: Notifier
    check_lock: Callable[[], None] = lambda: None
    health: Health = field(default_factory=Health)
    meter: Meter | None = None
    _fetch_at: float = 0.0
    _poll_seconds: float = 5.0
    _warned: tuple[str, ...] = ()

    def sync(self, timeout: float | None, allow_prune: bool) -> None:
        """Returns when nothing is waiting but what is blocked, or when told to stop."""
        end, failures, pinned_to = time.monotonic() + (timeout or 0), 0, None
        decision, moved_at = None, time.monotonic()
        while not self.signals.stopped:
            try:
                fetch = self._fetch()
                # --allow-prune is a word on the commit that the person saw, not on one that lands later.
                pinned_to = pinned_to or self.controller.repository.tip
                decision = self._pass(allow_prune and pinned_to == self.controller.repository.tip)
                failures = 0
            except Outage as outage:
                failures += 1
                gave_up = (decision is None or failures > PATIENCE) if timeout is None else time.monotonic() > end
                # The Lease of a controller that died runs out within seconds.
                if outage.reason != "LeaseHeld" and gave_up:
                    raise
                self._failed(outage, failures)
                continue
            if decision.converged:
                if fetch:
                    return
                self._fetch_at = 0.0
                continue
            waits = decision.waiting
            if timeout is not None and time.monotonic() > end:
                raise Terminal(
                    "Timeout", f"still waiting for {', '.join(waits) or 'the clean-up'} after {timeout:g} s. {_RESUME}"
                )
            if decision.actions or not _are_stalled(waits.values()) or timeout is not None:
                moved_at = time.monotonic()
            elif out := next((id for id, wait in waits.items() if wait.outages), None):
                raise Outage("Outage", f"{out}: {waits[out].progress}\n{_RESUME}")
            elif time.monotonic() - moved_at > BLOCKED_SECONDS:
                return
            self._rest(decision)

    def run(self) -> None:
        failures, suspended = 0, False
        while not self.signals.stopped:
            try:
                self._fetch_or_repair()
                decision = self._pass(allow_prune=False)
                if suspended != self.controller.repository.settings.suspend:
                    suspended = not suspended
                    self.observer.note(_SUSPENDED if suspended else "the fleet is no longer suspended")
                self._rest(decision)
                failures = 0
            except CannotRun:
                raise
            except Exception as error:
                failures += 1
                self._failed(error if isinstance(error, Fault | OSError) else _internal(error), failures)

    def _fetch_or_repair(self) -> None:
        """A remote that hangs is down too: requests are held for sleepers, and cannot wait for git's time-out."""
        try:
            self._fetch(meanwhile=self._repair)
        except Fault:
            self._repair()
            raise

    def _repair(self) -> None:
        with suppress(Fault):  # the fault to report is git's
            self.check_lock()
            self.controller.repair()

    def _fetch(self, meanwhile: Callable[[], None] | None = None) -> bool:
        self.check_lock()
        if due := self.signals.take_hint() or time.monotonic() >= self._fetch_at:
            self.controller.fetch(meanwhile)
            self._poll_seconds = self.controller.repository.settings.loop.poll_seconds
            self._fetch_at = time.monotonic() + self._poll_seconds
        return due

    def _pass(self, allow_prune: bool) -> Decision:
        if any(task.run.started is None for task in self.controller.tasks.observe().values()):
            self.signals.debouncer.rest()  # tasks are queueing, and they share the interpreter with the passes
        start = time.monotonic()
        with self.signals.debouncer.passing():
            decision = self.controller.run_pass(allow_prune=allow_prune)
        for warning in decision.warnings:
            if warning not in self._warned:
                self.observer.warn(warning)
        self._warned = decision.warnings
        if self.meter:
            self.meter.passed(time.monotonic() - start)
        self.health.passed()
        self.observer.passed(decision)
        return decision

    def _rest(self, decision: Decision) -> None:
        if decision.converged:
            self._sleep(self._fetch_at - time.monotonic())
        else:
            self._sleep(ACTED_SECONDS if decision.changes_anything else self.controller.busy_seconds)

    def _failed(self, fault: Fault | OSError, failures: int) -> None:
        if self.meter:
            self.meter.failed(fault)
        self.health.failed(fault)
        self.observer.failed(fault)
        self._fetch_at = 0.0
        self._sleep(min(2.0 ** min(failures - 1, 10), self._poll_seconds, MAX_PAUSE_SECONDS), wakeable=False)

    def _sleep(self, seconds: float, *, wakeable: bool = True) -> None:
        self.health.resting(seconds)
        self.signals.sleep(seconds, wakeable=wakeable)


def _are_stalled(waits: Collection[Wait]) -> bool:
    """Whether no wait will end by itself. One that is only queued ends when another does."""
    own = [wait for wait in waits if not wait.queued]
    return bool(own) and all(wait.blocked or wait.outages >= PATIENCE for wait in own)


def _internal(error: Exception) -> Fault:
    trace = "".join(traceback.format_exception(error)).rstrip()
    return Retry("InternalError", f"reconciler failed, and tries again. Please report this.\n{trace}")
