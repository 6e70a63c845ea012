"""`status`, `history` and `logs`."""

import sys
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from reconciler.cli.context import Branch, Format, Repo
from reconciler.cli.inspecting.times import parse_time
from reconciler.faults import CannotRun

if TYPE_CHECKING:
    from reconciler.git.repository import Repository

app = typer.Typer()
Id = Annotated[str | None, typer.Argument(metavar="[ID]", help="One submission. Left out, all.", show_default=False)]
_TIME = "An ISO time or date, in UTC unless it has an offset, or an age such as 2h."


@app.command()
def status(
    ctx: typer.Context,
    id: Id = None,
    at: Annotated[str | None, typer.Option(metavar="TIME", help=f"The records as they were then. {_TIME}")] = None,
    format: Format = "text",
    repo: Repo = None,
    branch: Branch = None,
) -> None:
    """Show the records: a table of the fleet, or one in full."""
    from reconciler.backends.registry import DEFAULT_BACKEND, PROVIDERS, provider_for
    from reconciler.cli.fleet import read_fleet
    from reconciler.cli.inspecting.views import print_status, some
    from reconciler.core.placement import Placement
    from reconciler.stored.v1.record import encode_record, store_record
    from reconciler.stored.v1.submission import version_of

    now = datetime.now(UTC)
    moment = now if at is None else parse_time("--at", at, now)
    with read_fleet(ctx.obj, repo, branch) as (state_dir, repository):
        if at is not None:
            _print_past(repository, id, moment, format)
            return
        entries, fleet, placement = repository.status.entries, repository.fleet, repository.status.placement
    require_record(id, repository)
    records = [entries[key].record for key in ([id] if id else sorted(entries))]
    if format == "json":
        print_json([store_record(record) for record in records])
        return
    if id:
        print(encode_record(records[0]).decode(), end="")
    elif records:
        print_status(records, now)
    else:
        print("No records yet. Commit a submission, and run `reconciler sync`.")

    ids = {id} if id else fleet.submissions.keys() | fleet.broken.keys() | entries.keys()
    if unseen := sorted(
        key for key in ids if key not in entries or entries[key].state.version != version_of(fleet, key)
    ):
        print(f"note: the loop has not yet seen the latest commit of {some(unseen)}", file=sys.stderr)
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
    format: Format = "text",
    repo: Repo = None,
    branch: Branch = None,
) -> None:
    """Show the audit log, oldest first: each transition, and the commit and author that caused it."""
    from reconciler.cli.fleet import read_fleet
    from reconciler.cli.inspecting.views import print_history

    now = datetime.now(UTC)
    start = None if since is None else parse_time("--since", since, now).timestamp()
    end = None if until is None else parse_time("--until", until, now).timestamp()
    if start is not None and end is not None and start > end:
        raise CannotRun(f"--since {since} is later than --until {until}. Swap them.")
    with read_fleet(ctx.obj, repo, branch) as (_, repository):
        require_record(id, repository)
        transitions = repository.history(id, start, end)
    if format == "json":
        print_json(transitions)
    elif transitions:
        print_history(transitions)
    elif since or until:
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
    from reconciler.cli.inspecting.views import plain
    from reconciler.controller.platform import connect
    from reconciler.core.digests import artifact_key

    with read_fleet(ctx.obj, repo, branch) as (state_dir, repository):
        require_record(id, repository)
        entry, fleet = repository.status.entries[id], replace(repository.fleet, settings=repository.settings)
    pin, quantization = entry.state.pin, entry.record.quantization
    key = artifact_key(pin.model, quantization, fleet.settings) if pin and quantization else None
    with closing(connect(state_dir, fleet).backend) as backend:
        found = backend.logs(id, key, tail)
    if found:
        print("\n\n".join(plain(f"==> {title} <==\n{text}") for title, text in found.items()))
    else:
        print(f"No job or server of {id} has a log here. `reconciler status {id}` shows its record.", file=sys.stderr)


def _print_past(repository: "Repository", id: str | None, moment: datetime, format: str) -> None:
    from reconciler.cli.inspecting.views import print_status
    from reconciler.stored.v1.record import encode_record, store_record

    entries, when = repository.status_at(moment.timestamp()).entries, f"{moment:%Y-%m-%dT%H:%M:%SZ}"
    if id is not None and id not in entries:
        require_record(id, repository)
        raise CannotRun(f'"{id}" had no record at {when}. `reconciler history {id}` shows when it began.')
    records = [entries[key].record for key in ([id] if id else sorted(entries))]
    if format == "json":
        print_json([store_record(record) for record in records])
    elif id:
        print(encode_record(records[0]).decode(), end="")
    elif records:
        print_status(records, moment)
    else:
        print(f"No records at {when}.")


def require_record(id: str | None, repository: "Repository") -> None:
    known = repository.status.entries
    if id is not None and id not in known:
        from reconciler.spec.loading.wording import suggestion

        if id in repository.fleet.submissions or id in repository.fleet.broken:
            raise CannotRun(f'"{id}" is committed and has no record yet. Run `reconciler sync`.')
        raise CannotRun(f'"{id}" has no record{suggestion(id, known) or "; `reconciler status` lists those that do"}')


def print_json(value: object) -> None:
    import json

    import msgspec

    print(json.dumps(msgspec.to_builtins(value), indent=2))  # as ASCII, which is JSON whatever stdout's encoding
