"""`status`."""

import sys
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from reconciler.cli.context import Branch, Context, Format, Repo
from reconciler.cli.inspecting.records import TIME_HELP, Id, print_json, require_any_record, resolved
from reconciler.cli.inspecting.times import parse_time
from reconciler.faults import CannotRun
from reconciler.spec.route import route_id

if TYPE_CHECKING:
    from reconciler.cli.inspecting.overview import Overview
    from reconciler.git.repository import Repository

app = typer.Typer()


@app.command()
def status(
    ctx: typer.Context,
    id: Id = None,
    watch: Annotated[
        bool,
        typer.Option("--watch", "-w", help="Show each change. With ID, exit once its newest commit has rolled out."),
    ] = False,
    at: Annotated[str | None, typer.Option(metavar="TIME", help=f"The records as they were then. {TIME_HELP}")] = None,
    routes: Annotated[bool, typer.Option("--routes", help="Only the routes. JSON lists them only with this.")] = False,
    format: Format = "text",
    repo: Repo = None,
    branch: Branch = None,
) -> None:
    """Show what serves and what failed, or follow a rollout."""
    from reconciler.cli.fleet import read_fleet
    from reconciler.cli.inspecting.overview import overview_of
    from reconciler.cli.inspecting.views import status_text

    if watch and at is not None:
        raise CannotRun("--watch cannot go with --at")
    if watch:
        _watch(ctx.obj, id, format, repo, branch, only_routes=routes)
        return
    now = datetime.now(UTC)
    moment = now if at is None else parse_time("--at", at, now)
    with read_fleet(ctx.obj, repo, branch) as (state_dir, repository):
        shown, fleet = repository.status if at is None else repository.status_at(moment.timestamp()), repository.fleet
    name, when = id and resolved(id, shown), f"{moment:%Y-%m-%dT%H:%M:%SZ}"
    if id is not None and name not in shown.records:
        require_any_record(id, repository)
        raise CannotRun(f'"{id}" had no record at {when}. `reconciler history {id}` shows when it began.')
    overview = overview_of(shown, None if at else state_dir, None if at else fleet, name, only_routes=routes)
    if format == "json":
        _print_documents(overview, with_routes=bool(id or routes))
    elif id:
        _print_record(overview)
    elif text := status_text(overview, moment):
        print(text)
    else:
        none = "No routes" if routes else "No records"
        advice = "Commit routes/NAME.yaml" if routes else "Commit a submission"
        print(f"{none} at {when}." if at else f"{none} yet. {advice}, and run `reconciler sync`.")
    for note in overview.notes + (overview.legend if format == "text" else ()):
        print(note, file=sys.stderr)


def _watch(
    context: Context, id: str | None, format: str, repo: str | None, branch: str | None, *, only_routes: bool
) -> None:
    from reconciler.cli.fleet import read_fleet
    from reconciler.cli.inspecting.following import INTERRUPTED, poll
    from reconciler.cli.inspecting.overview import overview_of
    from reconciler.cli.inspecting.watch import display, outcome

    with read_fleet(context, repo, branch, to_keep=True) as (state_dir, repository):
        name = None if id is None else _watched(id, repository)
        if name and repo is None:
            _warn_if_work_tree_differs(context, name, repository)

        def look() -> int | None:
            repository.fetch()
            if name:
                _ = repository.settings  # raises if they are invalid, since no rollout would ever begin
            show(overview := overview_of(repository.status, state_dir, repository.fleet, name, only_routes=only_routes))
            return outcome(overview) if name else None

        with display(format) as show:
            poll(look, is_remote=state_dir.remote.path is None, when_stopped=INTERRUPTED if name else 0)


def _watched(name: str, repository: "Repository") -> str:
    """The id of the submission or the route with this name. Its first commit may have no record yet."""
    _, fleet = repository.settings, repository.fleet
    if name in fleet.submissions or name in fleet.broken:
        return name
    if name in fleet.routes or name in fleet.broken_routes:
        return route_id(name)
    return require_any_record(name, repository)


def _warn_if_work_tree_differs(context: Context, id: str, repository: "Repository") -> None:
    """An edit that was never committed or pushed would otherwise seem to have rolled out at once."""
    from reconciler.spec.loading.folder import is_fleet, read_folder
    from reconciler.spec.loading.loader import load_fleet
    from reconciler.stored.v1.submission import version_of

    if not (context.directory.is_dir() and is_fleet(context.directory)):
        return
    if version_of(load_fleet(read_folder(context.directory)), id) != version_of(repository.fleet, id):
        print(
            f"warning: {id} in the work tree differs from commit {repository.tip[:10]}, which is the one watched. "
            "Commit and push your change, or pull.",
            file=sys.stderr,
        )


def _print_documents(overview: "Overview", *, with_routes: bool) -> None:
    import msgspec

    from reconciler.stored.v1.record import store_record
    from reconciler.stored.v1.routes import store_route_record

    added = {key: {"workload": msgspec.to_builtins(each)} for key, each in overview.workloads.items()}
    records = (entry.record for entry in overview.entries)
    documents = (msgspec.to_builtins(store_record(each)) | added.get(each.submission_id, {}) for each in records)
    print_json([*documents, *map(store_route_record, overview.routes if with_routes else ())])


def _print_record(overview: "Overview") -> None:
    """Prints the one record as YAML. A comment first tells what serves from the update that the fields describe.

    A terminal is spared the empty fields. A program that reads the output gets them all.
    """
    import msgspec

    from reconciler.cli.inspecting.tables import plain
    from reconciler.cli.inspecting.views import revisions_text
    from reconciler.stored.v1.record import store_record
    from reconciler.stored.v1.routes import encode_route_record
    from reconciler.stored.v1.yaml_text import dump_yaml

    if not overview.entries:
        print(encode_route_record(overview.routes[0]).decode(), end="")
        return
    [entry] = overview.entries
    id = entry.record.submission_id
    for line in (revisions_text(entry, overview.availability.get(id)) or "").splitlines():
        print(f"# {plain(line)}")
    fields = msgspec.to_builtins(store_record(entry.record))
    if workload := overview.workloads.get(id):
        fields["workload"] = msgspec.to_builtins(workload)
    print(dump_yaml(_filled(fields) if sys.stdout.isatty() else fields).decode(), end="")


def _filled(fields: dict[str, object]) -> dict[str, object]:
    """The fields that have a value, at any depth. Zero and false are values."""
    inner = {name: _filled(value) if isinstance(value, dict) else value for name, value in fields.items()}
    return {name: value for name, value in inner.items() if value not in (None, "", {}, [], ())}
