"""`sync`, `run` and `down`."""

from dataclasses import replace
from typing import Annotated, Literal

import typer

from reconciler.cli.context import Branch, Context, Repo
from reconciler.faults import CannotRun

app = typer.Typer()
_LEFT_RUNNING = "Jobs and servers go on running, and the next sync or run picks them up."
LogFormat = Annotated[Literal["text", "json"], typer.Option(help="json writes one object a line to stderr.")]


@app.command()
def sync(
    ctx: typer.Context,
    repo: Repo = None,
    branch: Branch = None,
    timeout: Annotated[float | None, typer.Option(metavar="S", min=0, help="Stop waiting after S seconds.")] = None,
    allow_prune: Annotated[bool, typer.Option("--allow-prune", help="Prune even if most files are gone.")] = False,
    log_format: LogFormat = "text",
) -> None:
    """Make what is live match the latest commit, then exit."""
    if not converge(ctx.obj, repo, branch, timeout, allow_prune, as_json=log_format == "json"):
        raise typer.Exit(1)


@app.command()
def run(
    ctx: typer.Context,
    repo: Repo = None,
    branch: Branch = None,
    listen: Annotated[
        str | None, typer.Option(metavar="[HOST]:PORT", help="Serve /healthz, /readyz, /metrics and /webhook there.")
    ] = None,
    log_format: LogFormat = "text",
) -> None:
    """Keep what is live matching git, until stopped."""
    from contextlib import nullcontext

    from reconciler.cli.fleet import find_state_dir
    from reconciler.cli.running.reporter import reporting
    from reconciler.controller.assembly import open_loop
    from reconciler.controller.endpoints.server import listening

    with reporting(explain=True, as_json=log_format == "json") as reporter:
        host, _, port = (listen or ":0").rpartition(":")
        if not (port.isdecimal() and int(port) < 2**16):
            raise CannotRun(f'--listen takes HOST:PORT or :PORT, not "{listen}"')
        state_dir = find_state_dir(ctx.obj, repo)
        with (
            open_loop(state_dir, branch, reporter) as runner,
            listening(runner, host, int(port)) if listen else nullcontext(),
        ):
            reporter.tell(f"Following {state_dir.remote}. Ctrl-C stops.")
            runner.run()
    reporter.tell(f"Stopped. {_LEFT_RUNNING}")


@app.command()
def down(ctx: typer.Context, repo: Repo = None) -> None:
    """Stop this fleet's local processes. sync starts them again."""
    from reconciler.backends.local.backend import stop_all
    from reconciler.cli.fleet import find_last_state_dir, find_state_dir
    from reconciler.git.clone.worktree import Checkout

    state_dir = find_last_state_dir(ctx.obj, repo)
    clone = state_dir.remote.path if repo is None and not state_dir.live.exists() else None
    if clone and (origin := Checkout.find(clone).origin):  # as for `status`, an unused clone stands for its origin
        state_dir = find_state_dir(Context(clone, ctx.obj.state_dir), origin)
    with state_dir.lock(), state_dir.repository_lock():
        count = stop_all(state_dir.live)
    print(f"Stopped {count} process{'es' * (count > 1)}." if count else "Nothing was running.")


def converge(
    context: Context,
    repo: str | None,
    branch: str | None,
    timeout: float | None,
    allow_prune: bool,
    *,
    as_json: bool = False,
) -> bool:
    """Whether every submission and route is where its file wants it."""
    from reconciler.cli.fleet import find_state_dir
    from reconciler.cli.inspecting.following import INTERRUPTED
    from reconciler.cli.inspecting.overview import overview_of
    from reconciler.cli.inspecting.tables import some
    from reconciler.cli.inspecting.views import needs_attention, status_text
    from reconciler.cli.running.reporter import reporting
    from reconciler.controller.assembly import open_loop
    from reconciler.git.clone.worktree import Checkout

    with reporting(explain=False, as_json=as_json) as reporter:
        state_dir = find_state_dir(context, repo)
        if repo is None and (paths := Checkout.find(context.directory).uncommitted()):
            reporter.tell(f"warning: sync reads commits, and these changes are uncommitted: {some(paths)}", "warning")
        with open_loop(state_dir, branch, reporter) as runner:
            runner.sync(timeout, allow_prune)
    if runner.signals.stopped:
        reporter.tell(f"Interrupted. {_LEFT_RUNNING}")
        raise typer.Exit(INTERRUPTED)

    repository = runner.controller.repository
    if repository.settings.suspend:
        reporter.tell("note: reconciler.yaml says suspend: true, so nothing was changed")
    in_records = [*repository.fleet.broken.values(), *repository.fleet.broken_routes.values()]
    for finding in repository.fleet.findings:
        if finding.severity == "warning" or not any(finding in found for found in in_records):
            reporter.tell(str(finding), finding.severity)
    overview = overview_of(repository.status, state_dir, None)
    entries = [entry for entry in overview.entries if entry.record.reason != "FileDeleted"]
    routes = [route for route in overview.routes if route.reason != "FileDeleted"]
    if entries or routes:
        print(status_text(replace(overview, entries=entries, routes=routes)))
        for note in overview.notes:
            reporter.tell(note)
    else:
        print("The fleet has no submissions. Add one with `reconciler new OWNER/NAME`, and commit it.")
    return not any(map(needs_attention, [*(entry.record for entry in entries), *(route.summary for route in routes)]))
