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
from reconciler.controller.runner import Driver, Observer, Signals
from reconciler.controller.state_directory import Home
from reconciler.controller.status_writer import Ledger
from reconciler.controller.unattended import UnattendedController
from reconciler.git.repository import Repository
from reconciler.spec.fleet import Fleet


@contextmanager
def open_loop(home: Home, branch: str | None, observer: Observer) -> Iterator[Driver]:
    def claim_and_connect(fleet: Fleet) -> Platform:
        settings = repository.settings
        home.claim(settings)
        if settings.backend == "local":
            adopt_processes()
        return connect(home, fleet)

    def adopt_processes() -> None:
        clear_leftovers(home.live)
        if not home.live.exists() and any(entry.record.serving for entry in repository.status.entries.values()):
            observer.warn(
                f"the records say that models are serving, but the state folder {home.path} knows of none, so they "
                "start anew. If the fleet also runs from another state folder, run `reconciler down` with that one."
            )

    def check_lock() -> None:
        """On Kubernetes the state folder is only a cache."""
        if not election.has_lease:
            home.check_lock()

    signals = Signals()
    with ExitStack() as stack:
        stack.enter_context(_stop_on_signals(signals))
        stack.enter_context(home.lock())
        repository = stack.enter_context(closing(home.open_repository(branch)))
        # Closed after the Lease is given up, so that a slow receiver does not delay the next leader.
        notifier = stack.enter_context(closing(Notifier(repository, home.fleet_name, observer.warn)))
        ledger = Ledger(repository)
        ledger.listeners += [observer.committed, notifier.committed]
        tasks = ThreadTasks(signals.wake)
        election = stack.enter_context(closing(Election(home, signals.wake)))
        probes = stack.enter_context(closing(ThreadProbes(signals.wake)))
        arena = stack.enter_context(closing(Arena(home.path, home.locate)))
        controller = UnattendedController(
            cast(Repository, ledger),
            claim_and_connect,
            tasks,
            stopping=lambda: signals.stopped,
            leadership=election,
            probes=probes,
            ratings=ThreadRatings(arena, signals.wake, observer.warn),
        )
        yield Driver(stack.enter_context(closing(controller)), signals, observer, notifier, check_lock)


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
