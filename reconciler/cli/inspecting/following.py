"""The polling behind `logs --follow` and `status --watch`."""

import os
import select
import sys
from collections.abc import Callable

import typer

from reconciler.faults import Outage
from reconciler.redaction import redact

INTERRUPTED = 130
PAUSE_SECONDS = 0.5
# A repository or a cluster elsewhere is asked less often.
REMOTE_PAUSE_SECONDS = 2.0


def poll(look: Callable[[], int | None], *, is_remote: bool, when_stopped: int = 0) -> None:
    """Calls `look` until it returns an exit code. An outage is reported once, and sat out.

    Ctrl-C, or a reader of stdout that goes away, ends it quietly with the code `when_stopped`.
    """
    outage = None
    try:
        while True:
            try:
                if (code := look()) is not None:
                    raise typer.Exit(code)
                outage = None
            except Outage as error:
                if str(error) != outage:
                    print(redact(f"waiting: {error}"), file=sys.stderr)
                outage = str(error)
            _pause(REMOTE_PAUSE_SECONDS if is_remote else PAUSE_SECONDS)
    except (KeyboardInterrupt, BrokenPipeError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes stdout as it exits
        raise typer.Exit(when_stopped) from None


def _pause(seconds: float) -> None:
    """Raises `BrokenPipeError` as soon as nobody reads stdout, since the next write may be hours away."""
    closed = select.poll()
    closed.register(sys.stdout, select.POLLERR | select.POLLHUP)
    if closed.poll(seconds * 1000):
        raise BrokenPipeError
