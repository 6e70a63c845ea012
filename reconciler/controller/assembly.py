"""Wires up the controller for `sync` and `run`, and shuts its parts down in order however it ends."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from reconciler.backends.registry import provider_for
from reconciler.controller.controller import Controller
from reconciler.controller.leadership import Election
from reconciler.controller.notifier import Notifier
from reconciler.controller.observers.probes import ThreadProbes
from reconciler.controller.observers.ratings import ThreadRatings
from reconciler.controller.observers.tasks import ThreadTasks
from reconciler.controller.observers.traffic import ThreadTraffic
from reconciler.controller.platform import Platform, arena_of, connect
from reconciler.controller.runner import Observer, Runner, Signals
from reconciler.controller.state_directory import StateDirectory
from reconciler.spec.fleet import Fleet


@contextmanager
def open_loop(state_dir: StateDirectory, branch: str | None, observer: Observer) -> Iterator[Runner]:
    def claim_and_connect(fleet: Fleet) -> Platform:
        settings = repository.settings
        state_dir.claim(settings)
        records = (entry.record for entry in repository.status.entries.values())
        provider_for(settings.backend).adopt(state_dir, records, observer.warn)
        return connect(state_dir, fleet)

    def check_lock() -> None:
        if election.needs_state_dir:
            state_dir.check_lock()

    signals = Signals()
    with ExitStack() as stack:
        stack.enter_context(_stop_on_signals(signals))
        stack.enter_context(state_dir.lock())
        repository = stack.enter_context(closing(state_dir.open_repository(branch)))
        # Closed after the Lease is given up, so that a slow receiver does not delay the next leader.
        notifier = stack.enter_context(closing(Notifier(repository, state_dir.fleet_name, observer.warn)))
        tasks = ThreadTasks(signals.debouncer.wake)
        election = stack.enter_context(closing(Election(state_dir)))
        probes = stack.enter_context(closing(ThreadProbes(signals.wake)))
        arena = stack.enter_context(closing(arena_of(state_dir)))
        controller = Controller(
            repository,
            claim_and_connect,
            tasks,
            stopping=lambda: signals.stopped,
            wake=signals.debouncer.wake,
            leadership=election,
            probes=probes,
            ratings=ThreadRatings(arena, signals.wake, observer.warn),
            traffic=stack.enter_context(closing(ThreadTraffic(signals.wake))),
        )
        controller.status_writer.listeners += [observer.committed, notifier.committed]
        yield Runner(stack.enter_context(closing(controller)), signals, observer, notifier, check_lock)


@contextmanager
def _stop_on_signals(signals: Signals) -> Iterator[None]:
    """Handles SIGINT and SIGTERM. The first ends the loop between two actions; a second ends it at once, safely too."""

    def stop(number: int, frame: object) -> None:
        signals.stop()
        signal.signal(number, signal.SIG_DFL)

    before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
