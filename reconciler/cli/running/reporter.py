"""The controller's output for a person who is watching it, on stderr."""

import logging
import sys
import textwrap
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import typer
from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from reconciler.cli.inspecting.tables import COLOURS, plain
from reconciler.cli.inspecting.views import summary_line
from reconciler.cli.running.json_log import JsonLog
from reconciler.cli.running.sleeping import SleepChanges
from reconciler.core.decide import Decision
from reconciler.faults import CannotRun, Fault, Outage
from reconciler.notify import Change
from reconciler.redaction import redact

QUIET_SECONDS = 15
MAX_LIVE_LINES = 12


class Reporter:
    """Prints a line for every transition, and shows progress: live on a terminal, otherwise as occasional lines."""

    def __init__(self, console: Console, live: Live | None, explain: bool) -> None:
        self._explain = explain
        self._console = console
        self._live = live
        self._doing: dict[str, str] = {}
        self._said: dict[str, tuple[float, str]] = {}
        self._fault: str | None = None
        self._sleeps = SleepChanges()

    def committed(self, changes: Sequence[Change]) -> None:
        for change in changes:
            id, record = change.after.submission_id, change.after
            if change.event is None and id in self._doing:  # only a detail of the record changed
                continue
            self._say(summary_line(record), COLOURS[record.status] if record.status != "pending" else "")
            if record.status == "failed" and self._explain:
                self._console.print(Text(plain(textwrap.indent(record.message, " " * 11))), soft_wrap=True)
            self._doing[id], self._said[id] = record.message, (time.monotonic(), record.message.partition("\n")[0])

    def passed(self, decision: Decision) -> None:
        if self._fault:
            self._fault = None
            self._say("the loop is working again")
        for workload, state, message in self._sleeps.of(decision):
            key, cause = f"workload {workload}", message.partition("\n")[0]
            self._say(f"{key}: {state}" + f". {cause}" * bool(cause), "yellow" if state == "no room" else "")
            self._said[key] = time.monotonic(), cause or state
        lines = {
            id: (wait.progress or self._doing.get(id, "in progress")).partition("\n")[0]
            for id, wait in decision.waiting.items()
        }
        if self._live:
            shown = [plain(redact(f"{id}: {line}")) for id, line in list(lines.items())[:MAX_LIVE_LINES]]
            shown += [f"and {len(lines) - len(shown)} more"] * (len(lines) > len(shown))
            shape = "line" if self._console.options.ascii_only else "dots"
            spinners = [Spinner(shape, Text(line[: self._console.width - 3])) for line in shown]
            for spinner in spinners:
                spinner.start_time = 0.0  # so that they do not start over with every pass
            self._live.update(Group(*spinners))
            return
        for id, line in lines.items():
            at, said = self._said.get(id, (float("-inf"), ""))
            is_news = bool(decision.waiting[id].progress) or id not in self._doing  # else its stage has been named
            if is_news and line != said and time.monotonic() - at > QUIET_SECONDS:
                self._say(f"{id}: {line}")
                self._said[id] = time.monotonic(), line

    def failed(self, fault: Fault | OSError) -> None:
        if self._live:
            self._live.update("")  # nothing is making progress
        if str(fault) != self._fault:
            self._fault = str(fault)
            self._say(f"waiting: {fault}", "yellow")

    def warn(self, warning: str) -> None:
        self._say(f"warning: {warning}", "yellow")

    def note(self, note: str) -> None:
        self._say(f"note: {note}")

    def tell(self, message: str, level: str = "info") -> None:
        """Prints a plain line, for use before the loop starts or after it ends."""
        print(plain(redact(message)), file=sys.stderr)

    def _say(self, line: str, style: str = "") -> None:
        line = redact(line)
        self._console.print(Text.assemble((time.strftime("%H:%M:%S "), "dim"), (plain(line), style)), soft_wrap=True)


class _Warnings(logging.Handler):
    def __init__(self, reporter: Reporter | JsonLog) -> None:
        super().__init__(logging.WARNING)
        self._reporter = reporter

    def emit(self, record: logging.LogRecord) -> None:
        self._reporter.warn(self.format(record))


@contextmanager
def reporting(*, explain: bool, as_json: bool = False) -> Iterator[Reporter | JsonLog]:
    """Yields the reporter for a run of the loop, and turns an expected failure into a message and an exit code.

    With `explain`, a failed submission's message is printed as it happens.
    """
    console = Console(stderr=True)
    live = None
    if console.is_terminal and not as_json:
        live = Live(console=console, transient=True, refresh_per_second=10, redirect_stdout=False)
    reporter = JsonLog() if as_json else Reporter(console, live, explain)
    try:
        with ExitStack() as stack:
            if live:
                stack.enter_context(live)
            logging.root.addHandler(handler := _Warnings(reporter))
            stack.callback(logging.root.removeHandler, handler)
            yield reporter
    except (CannotRun, Fault, OSError) as error:
        reporter.tell(str(error) if as_json else f"error: {error}", "error")
        raise typer.Exit(2 if isinstance(error, CannotRun | Outage | OSError) else 1) from None
