"""The `reconciler` command. Each module here parses, calls and prints, and imports what it calls only when it runs."""

import io
import os
import shutil
import sys
from pathlib import Path
from typing import Annotated

import typer

from reconciler.cli.arena import battles, leaderboard
from reconciler.cli.authoring import comment, completion, plan, render, validate
from reconciler.cli.authoring import scaffold as authoring
from reconciler.cli.context import Context
from reconciler.cli.demo import command as demo
from reconciler.cli.help import GroupedCommands
from reconciler.cli.inspecting import records as inspecting
from reconciler.cli.inspecting import status, verify
from reconciler.cli.jobs import check, evaluate, fetch, mirror, pack, profile, publish, score
from reconciler.cli.running import doctor, gc
from reconciler.cli.running import loop as running
from reconciler.cli.serving import chat, gateway
from reconciler.faults import CannotRun, Fault, Outage

app = typer.Typer(
    help="Run a fleet of language models from git.",
    cls=GroupedCommands,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for group in (
    *(authoring, validate, plan, comment, render, completion, running, gateway, chat, status, inspecting),
    *(leaderboard, battles, verify, gc, doctor, pack, fetch, mirror, publish, check, evaluate, profile, score, demo),
):
    app.add_typer(group.app)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"reconciler {version('reconciler')}")
        raise typer.Exit


@app.callback()
def _options(
    ctx: typer.Context,
    directory: Annotated[Path, typer.Option("-C", metavar="DIR", help="The fleet's folder.")] = Path(),
    state_dir: Annotated[
        Path | None,
        typer.Option(metavar="DIR", envvar="RECONCILER_STATE_DIR", help="Where the loop keeps its own files."),
    ] = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    ctx.obj = Context(directory.resolve(), state_dir.resolve() if state_dir else None)


def main() -> None:
    """Runs the command, turning an expected failure into one error line and an exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Line buffering keeps results and notes in order in a pipe, and lets a closed pipe be noticed in time.
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    if completion.COMPLETE_VARIABLE in os.environ:
        from typer._completion_classes import completion_init

        completion_init()  # `add_completion` would do this, but adds flags that edit the user's shell files
    try:
        app(prog_name="reconciler")
    except ImportError:
        if shutil.which("git"):  # GitPython looks for git when it is imported
            raise
        print("error: git is not on the PATH; install it", file=sys.stderr)
        sys.exit(2)
    except (CannotRun, Fault, OSError) as error:
        from reconciler.redaction import redact

        print(redact(f"error: {error}"), file=sys.stderr)
        sys.exit(2 if isinstance(error, CannotRun | Outage | OSError) else 1)
