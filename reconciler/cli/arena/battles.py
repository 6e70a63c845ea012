"""The `battles import` and `battles export` commands."""

import io
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, BinaryIO, Literal, NoReturn

import typer

from reconciler.cli.context import Branch, Context, Repo
from reconciler.faults import CannotRun

if TYPE_CHECKING:
    from reconciler.arena.access import Arena
    from reconciler.git.repository import Repository

app = typer.Typer()
battles = typer.Typer(help="Move votes into and out of the arena's database.", no_args_is_help=True)
app.add_typer(battles, name="battles")


@battles.command("import")
def import_(
    ctx: typer.Context,
    file: Annotated[str, typer.Argument(metavar="FILE", help="CSV or JSON Lines of winner and loser. - is stdin.")],
    restore: Annotated[
        bool, typer.Option("--restore", help="Keep the revisions, times and conversations of an export.")
    ] = False,
    repo: Repo = None,
    branch: Branch = None,
) -> None:
    """Add the votes of a file, all or none. They count for each submission's current revision."""
    from reconciler.arena.reading import COLUMNS, MAX_PROBLEMS, read_votes
    from reconciler.arena.votes import UNKNOWN, KeyTaken
    from reconciler.cli.inspecting.tables import plain, some

    with (
        _opened(ctx.obj, file) as source,
        open_arena(ctx.obj, repo, branch) as (arena, repository),
        ExitStack() as stack,
    ):
        entries, fleet = repository.status.entries, repository.fleet
        revisions = {id: entry.state.arena.revision for id, entry in entries.items() if entry.state.arena}
        found = read_votes(source, None if restore else lambda id: revisions.get(id, UNKNOWN))
        stack.callback(found.votes.close)
        if found.problems:
            _refuse(file, found.problems, "There may be more. " * (len(found.problems) == MAX_PROBLEMS))
        with arena.database(repository.settings) as database:
            try:
                added = database.add_votes(found.votes, correct=restore)
            except KeyTaken as taken:
                line = found.votes.line_of(taken.key)
                _refuse(file, [(line, f"an earlier vote has this id, for {taken}; ids must be unique across files")])
    known = len(found.votes) - added
    print(f"Imported {added:,} vote{'s' * (added != 1)} into {database.name}.", end="")
    print(f" {known:,} {'was' if known == 1 else 'were'} there already." if known else "")
    if strangers := sorted(found.names - entries.keys() - fleet.submissions.keys() - fleet.broken.keys()):
        print(f"note: not submissions of this fleet, and rated all the same: {some(strangers)}", file=sys.stderr)
    if ignored := sorted(found.columns - {"", *COLUMNS}):
        print(plain(f"note: each row counted as one vote, whatever it has under {some(ignored)}"), file=sys.stderr)
    if added and not restore and "winner_revision" in found.columns:
        advice = "To count them for the file's, import it again with --restore."
        print(f"note: these votes count for the current revisions. {advice}", file=sys.stderr)


@battles.command()
def export(
    ctx: typer.Context,
    file: Annotated[str, typer.Argument(metavar="[FILE]", help="Left out, stdout.", show_default=False)] = "-",
    format: Annotated[
        Literal["csv", "jsonl"] | None, typer.Option(help="Left out, csv unless FILE ends in .jsonl.")
    ] = None,
    repo: Repo = None,
    branch: Branch = None,
) -> None:
    """Write every vote, oldest first."""
    import os
    import tempfile

    from reconciler.arena.writing import write_votes

    as_csv = format == "csv" if format else not file.lower().endswith((".jsonl", ".ndjson", ".json"))
    with open_arena(ctx.obj, repo, branch) as (arena, repository), ExitStack() as stack:
        settings = repository.settings
        votes = () if arena.is_unused(settings) else stack.enter_context(arena.database(settings)).votes()
        if file == "-":
            write_votes(votes, utf8_stdout(), as_csv=as_csv)
            return
        # Writing to a temporary file first means that a failed export leaves the previous one intact.
        path = Path(file).resolve()
        if path.exists() and not path.is_file():
            raise CannotRun(f"{file} is not a file. Name one, or leave it out to write to stdout.")
        if not path.parent.is_dir():
            raise CannotRun(f"there is no folder {path.parent}")
        partial = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=path.parent)), "votes")
        with partial.open("w", encoding="utf-8", newline="") as out:
            write_votes(votes, out, as_csv=as_csv)
            out.flush()
            os.fsync(out.fileno())
        partial.replace(path)


@contextmanager
def open_arena(context: Context, repo: str | None, branch: str | None) -> Iterator[tuple["Arena", "Repository"]]:
    from reconciler.arena.access import DATABASE_URL
    from reconciler.backends.registry import provider_for
    from reconciler.cli.fleet import read_fleet
    from reconciler.controller.platform import arena_of

    with (
        read_fleet(context, repo, branch, to_keep=True) as (state_dir, repository),
        closing(arena_of(state_dir)) as arena,
    ):
        settings = repository.settings
        if not provider_for(settings.backend).shares_disk and isinstance(place := arena.place(settings), Path):
            print(f"note: pods do not see {place}. For their database, set {DATABASE_URL}.", file=sys.stderr)
        yield arena, repository


def utf8_stdout() -> io.TextIOWrapper:
    """Switches stdout to UTF-8, so that output redirected to a file does not depend on the terminal's encoding."""
    assert isinstance(sys.stdout, io.TextIOWrapper)
    sys.stdout.reconfigure(encoding="utf-8", newline="", line_buffering=False)
    return sys.stdout


def _opened(context: Context, file: str) -> BinaryIO:
    from reconciler.arena.reading import MAX_BYTES

    # As in `validate`, a relative name is looked up in the fleet's folder first, then in the current folder.
    path = next((path for path in (context.directory / file, Path(file)) if path.exists()), None)
    if file != "-" and (path is None or path.is_dir()):
        raise CannotRun(f"there is no file {file}")
    if path and path.stat().st_size > MAX_BYTES:
        raise CannotRun(f"{file} is over {MAX_BYTES // 2**30} GiB; split it")
    return path.open("rb") if path and file != "-" else sys.stdin.buffer


def _refuse(file: str, problems: list[tuple[int, str]], more: str = "") -> NoReturn:
    from reconciler.cli.inspecting.tables import plain

    for line, problem in problems:
        print(plain(f"{'stdin' if file == '-' else file}:{line}: {problem}"), file=sys.stderr)
    print(f"{more}Nothing was imported.", file=sys.stderr)
    raise typer.Exit(1)
