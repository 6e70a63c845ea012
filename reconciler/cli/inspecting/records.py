"""`history` and `logs`, and how the commands find a record by its name."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from reconciler.cli.authoring.completion import submission_and_route_ids, submission_ids
from reconciler.cli.context import Branch, Format, Repo
from reconciler.cli.inspecting.times import parse_day, parse_time
from reconciler.faults import CannotRun
from reconciler.spec.route import route_id, route_of

if TYPE_CHECKING:
    from reconciler.git.repository import Repository
    from reconciler.git.status.branch import Status

app = typer.Typer()
Id = Annotated[
    str | None,
    typer.Argument(
        metavar="[ID]",
        autocompletion=submission_and_route_ids,
        help="One submission or route. Left out, all.",
        show_default=False,
    ),
]
TIME_HELP = "An ISO time or date, in UTC unless it has an offset, or an age such as 2h."


@app.command()
def history(
    ctx: typer.Context,
    id: Id = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help=f"Nothing before this. {TIME_HELP}")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Nothing after this.")] = None,
    on: Annotated[str | None, typer.Option(metavar="DATE", help="Only this day, in UTC, such as 2026-03-01.")] = None,
    format: Format = "text",
    repo: Repo = None,
    branch: Branch = None,
) -> None:
    """Show the audit log: what changed, when, and by whose commit."""
    from reconciler.cli.fleet import read_fleet
    from reconciler.cli.inspecting.views import print_history

    now = datetime.now(UTC)
    start = None if since is None else parse_time("--since", since, now).timestamp()
    end = None if until is None else parse_time("--until", until, now).timestamp()
    if on is not None:
        if since or until:
            raise CannotRun("--on cannot go with --since or --until")
        start, end = parse_day("--on", on)
    if start is not None and end is not None and start > end:
        raise CannotRun(f"--since {since} is later than --until {until}. Swap them.")
    with read_fleet(ctx.obj, repo, branch) as (_, repository):
        transitions = repository.history(None if id is None else require_any_record(id, repository), start, end)
    if format == "json":
        print_json(transitions)
    elif transitions:
        print_history(transitions)
    elif since or until or on:
        print("No transition in that time.")
    else:
        print("No history yet. Commit a submission, and run `reconciler sync`.")


@app.command()
def logs(
    ctx: typer.Context,
    id: Annotated[str, typer.Argument(metavar="ID", autocompletion=submission_ids)],
    tail: Annotated[int, typer.Option(metavar="N", min=1, help="Lines from the end of each log.")] = 100,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on, through restarts and new servers.")] = False,
    timestamps: Annotated[bool, typer.Option("--timestamps", help="Show when each line was written.")] = False,
    repo: Repo = None,
    branch: Branch = None,
) -> None:
    """Show the logs of a submission's jobs and servers."""
    from reconciler.cli.fleet import read_fleet
    from reconciler.cli.inspecting.logs import LogPrinter, print_logs

    with read_fleet(ctx.obj, repo, branch, to_keep=follow) as (state_dir, repository):
        if not (follow and id in repository.fleet.submissions):
            require_record(id, repository)
        print_logs(id, state_dir, repository, LogPrinter(tail, timestamps=timestamps), follow=follow)


def resolved(name: str, status: "Status") -> str:
    """A name as it stands in the records. A route may have taken over the id of a submission that was deleted."""
    entry, route = status.entries.get(name), status.routes.get(name)
    is_route = route and (entry is None or (entry.record.status == "torndown" and route.status != "torndown"))
    return route_id(name) if is_route else name


def require_any_record(name: str, repository: "Repository") -> str:
    """The id of the submission or the route that has this name."""
    if (id := resolved(name, repository.status)) not in repository.status.records:
        require_record(name, repository)
    return id


def require_record(id: str | None, repository: "Repository") -> None:
    known = repository.status.entries
    if id is not None and id not in known:
        from reconciler.spec.loading.wording import suggestion

        fleet, name = repository.fleet, route_of(id) or id
        if route := repository.status.routes.get(name):
            raise CannotRun(f'"{route.name}" is a route. `reconciler status {route.name}` shows its submissions.')
        if name in (*fleet.submissions, *fleet.broken, *fleet.routes, *fleet.broken_routes):
            raise CannotRun(f'"{id}" is committed and has no record yet. Run `reconciler sync`.')
        hint = suggestion(name, [*known, *repository.status.routes]) or "; `reconciler status` lists those that do"
        raise CannotRun(f'"{id}" has no record{hint}')


def print_json(value: object) -> None:
    import json

    import msgspec

    print(json.dumps(msgspec.to_builtins(value), indent=2))  # as ASCII, which is JSON whatever stdout's encoding
