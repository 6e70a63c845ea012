"""Puts a loop together, and takes it apart cleanly however it ends."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import cast

from reconciler.arena.access import Arena
from reconciler.backends.local.backend import clear_leftovers
from reconciler.controller.leadership import Election
from reconciler.controller.notifier import Notifier
from reconciler.controller.observers.probes import ThreadProbes
from reconciler.controller.observers.ratings import ThreadRatings
from reconciler.controller.observers.tasks import ThreadTasks
from reconciler.controller.platform import Platform, connect
from reconciler.controller.runner import Observer, Runner, Signals
from reconciler.controller.state_directory import StateDirectory
from reconciler.controller.status_writer import StatusWriter
from reconciler.controller.unattended import UnattendedController
from reconciler.git.repository import Repository
from reconciler.spec.fleet import Fleet


@contextmanager
def open_loop(state_dir: StateDirectory, branch: str | None, observer: Observer) -> Iterator[Runner]:
    def claim_and_connect(fleet: Fleet) -> Platform:
        settings = repository.settings
        state_dir.claim(settings)
        if settings.backend == "local":
            adopt_processes()
        return connect(state_dir, fleet)

    def adopt_processes() -> None:
        clear_leftovers(state_dir.live)
        if not state_dir.live.exists() and any(entry.record.serving for entry in repository.status.entries.values()):
            observer.warn(
                f"the records say that models are serving, but the state folder {state_dir.path} knows of none, so "
                "they start anew. If the fleet also runs from another state folder, run `reconciler down` with it."
            )

    def check_lock() -> None:
        """On Kubernetes the state folder is only a cache."""
        if not election.has_lease:
            state_dir.check_lock()

    signals = Signals()
    with ExitStack() as stack:
        stack.enter_context(_stop_on_signals(signals))
        stack.enter_context(state_dir.lock())
        repository = stack.enter_context(closing(state_dir.open_repository(branch)))
        # Closed after the Lease is given up, so that a slow receiver does not delay the next leader.
        notifier = stack.enter_context(closing(Notifier(repository, state_dir.fleet_name, observer.warn)))
        ledger = StatusWriter(repository)
        ledger.listeners += [observer.committed, notifier.committed]
        tasks = ThreadTasks(signals.wake)
        election = stack.enter_context(closing(Election(state_dir, signals.wake)))
        probes = stack.enter_context(closing(ThreadProbes(signals.wake)))
        arena = stack.enter_context(closing(Arena(state_dir.path, state_dir.locate)))
        controller = UnattendedController(
            cast(Repository, ledger),
            claim_and_connect,
            tasks,
            stopping=lambda: signals.stopped,
            leadership=election,
            probes=probes,
            ratings=ThreadRatings(arena, signals.wake, observer.warn),
        )
        yield Runner(stack.enter_context(closing(controller)), signals, observer, notifier, check_lock)


@contextmanager
def _stop_on_signals(signals: Signals) -> Iterator[None]:
    """The first signal ends the loop between two effects. A second ends it at once, which is safe too."""

    def stop(number: int, frame: object) -> None:
        signals.stop()
        signal.signal(number, signal.SIG_DFL)

    before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
