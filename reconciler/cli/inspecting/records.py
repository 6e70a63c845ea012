"""`status`, `history` and `logs`."""

import sys
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from reconciler.cli.context import Branch, Format, Repo
from reconciler.cli.inspecting.times import parse_day, parse_time
from reconciler.faults import CannotRun
from reconciler.spec.route import route_id, route_of

if TYPE_CHECKING:
    from reconciler.cli.inspecting.workloads import WorkloadStatus
    from reconciler.git.repository import Repository
    from reconciler.git.status.branch import Status

app = typer.Typer()
Id = Annotated[
    str | None, typer.Argument(metavar="[ID]", help="One submission or route. Left out, all.", show_default=False)
]
_TIME = "An ISO time or date, in UTC unless it has an offset, or an age such as 2h."


@app.command()
def status(
    ctx: typer.Context,
    id: Id = None,
    at: Annotated[str | None, typer.Option(metavar="TIME", help=f"The records as they were then. {_TIME}")] = None,
    routes: Annotated[bool, typer.Option("--routes", help="Only the routes. JSON lists them only with this.")] = False,
    format: Format = "text",
    repo: Repo = None,
    branch: Branch = None,
) -> None:
    """Show the records: a table of the fleet, or one in full."""
    from reconciler.backends.registry import DEFAULT_BACKEND, PROVIDERS, provider_for
    from reconciler.cli.fleet import read_fleet
    from reconciler.cli.inspecting.views import some, unknown_sleep
    from reconciler.cli.inspecting.workloads import workloads_of
    from reconciler.core.placement import Placement
    from reconciler.spec.fleet import route_ids
    from reconciler.stored.v1.submission import version_of

    now = datetime.now(UTC)
    moment = now if at is None else parse_time("--at", at, now)
    with read_fleet(ctx.obj, repo, branch) as (state_dir, repository):
        shown, fleet = repository.status if at is None else repository.status_at(moment.timestamp()), repository.fleet
    name, when, placement = id and _resolved(id, shown), f"{moment:%Y-%m-%dT%H:%M:%SZ}", shown.placement
    if id is not None and name not in shown.records:
        _require_any_record(id, repository)
        raise CannotRun(f'"{id}" had no record at {when}. `reconciler history {id}` shows when it began.')
    workloads = workloads_of(shown, state_dir if at is None else None, name)
    if not _print_records(shown, workloads, name, moment, format, only_routes=routes):
        none = "No routes" if routes else "No records"
        advice = "Commit routes/NAME.yaml" if routes else "Commit a submission"
        print(f"{none} at {when}." if at else f"{none} yet. {advice}, and run `reconciler sync`.")
    if unknown := unknown_sleep(workloads):
        print(unknown, file=sys.stderr)
    if at is not None or format == "json":
        return

    seen = {key: entry.state.version for key, entry in shown.entries.items()}
    seen |= {route_id(key): route.version for key, route in shown.routes.items()}
    ids = {name} if name else fleet.submissions.keys() | fleet.broken.keys() | seen.keys() | route_ids(fleet, ())
    if unseen := sorted(key for key in ids if seen.get(key) != version_of(fleet, key)):
        print(f"note: the loop has not yet seen the latest commit of {some(unseen)}", file=sys.stderr)
    sleepers = {key for key, each in workloads.items() if each.sleeps or each.state == "unknown"}
    records = [entry.record for key, entry in sorted(shown.entries.items()) if key in ids and key not in sleepers]
    if (backend := placement.backend if isinstance(placement, Placement) else DEFAULT_BACKEND) not in PROVIDERS:
        return
    down = provider_for(backend).not_running(state_dir, [r.serving.name for r in records if r.serving])
    stopped = [r.submission_id for r in records if r.serving and r.serving.name in down]
    if stopped and state_dir.live.exists():
        print(f"note: not running now: {some(stopped)}. `reconciler sync` starts it again.", file=sys.stderr)
    elif stopped and state_dir.remote.path:
        print(
            f"note: nothing runs from the state folder {state_dir.path}. "
            "Unless the fleet uses another --state-dir, `reconciler sync` starts it again.",
            file=sys.stderr,
        )


@app.command()
def history(
    ctx: typer.Context,
    id: Id = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help=f"Nothing before this. {_TIME}")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Nothing after this.")] = None,
    on: Annotated[str | None, typer.Option(metavar="DATE", help="Only this day, in UTC, such as 2026-03-01.")] = None,
    format: Format = "text",
    repo: Repo = None,
    branch: Branch = None,
) -> None:
    """Show the audit log, oldest first: each transition, and the commit and the people behind it."""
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
        transitions = repository.history(None if id is None else _require_any_record(id, repository), start, end)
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
    id: Annotated[str, typer.Argument(metavar="ID")],
    tail: Annotated[int, typer.Option(metavar="N", min=1, help="Lines from the end of each log.")] = 100,
    repo: Repo = None,
    branch: Branch = None,
) -> None:
    """Show the logs of a submission's jobs and servers."""
    from contextlib import closing
    from dataclasses import replace

    from reconciler.cli.fleet import read_fleet
    from reconciler.cli.inspecting.logs import logs_of
    from reconciler.cli.inspecting.views import plain
    from reconciler.controller.platform import connect

    with read_fleet(ctx.obj, repo, branch) as (state_dir, repository):
        require_record(id, repository)
        entry, fleet = repository.status.entries[id], replace(repository.fleet, settings=repository.settings)
    with closing(connect(state_dir, fleet).backend) as backend:
        found = logs_of(backend, entry, fleet, tail)
    if found:
        print("\n\n".join(plain(f"==> {title} <==\n{text}") for title, text in found.items()))
    else:
        print(f"No job or server of {id} has a log here. `reconciler status {id}` shows its record.", file=sys.stderr)


def _print_records(
    status: "Status",
    workloads: Mapping[str, "WorkloadStatus"],
    id: str | None,
    moment: datetime,
    format: str,
    *,
    only_routes: bool,
) -> bool:
    """Whether it printed anything."""
    import msgspec

    from reconciler.cli.inspecting.views import print_status
    from reconciler.stored.v1.record import encode_record, store_record
    from reconciler.stored.v1.routes import encode_route_record, store_route_record
    from reconciler.stored.v1.yaml_text import dump_yaml

    records = [each.record for key, each in sorted(status.entries.items()) if key == id or not (id or only_routes)]
    routes = [each for name, each in sorted(status.routes.items()) if id in (None, route_id(name))]
    added = {key: {"workload": msgspec.to_builtins(each)} for key, each in workloads.items()}
    if format == "json":
        documents = (msgspec.to_builtins(store_record(each)) | added.get(each.submission_id, {}) for each in records)
        print_json([*documents, *map(store_route_record, routes if id or only_routes else ())])
    elif id:
        stored = encode_record(records[0]) if records else encode_route_record(routes[0])
        print((stored + (dump_yaml(added[id]) if id in added else b"")).decode(), end="")
    else:
        print_status(records, routes, moment, workloads)
    return format == "json" or bool(records or routes)


def _resolved(name: str, status: "Status") -> str:
    """A name as it stands in the records. A route may have taken over the id of a submission that was deleted."""
    entry, route = status.entries.get(name), status.routes.get(name)
    is_route = route and (entry is None or (entry.record.status == "torndown" and route.status != "torndown"))
    return route_id(name) if is_route else name


def _require_any_record(name: str, repository: "Repository") -> str:
    """The id of the submission or the route that has this name."""
    if (id := _resolved(name, repository.status)) not in repository.status.records:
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
