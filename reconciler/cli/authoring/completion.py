"""`completion`, and the ids that a shell offers. Those come from the names of the work tree's files alone."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

import typer

from reconciler.spec.fleet import ROUTES_FOLDER, SUBMISSIONS_FOLDER

app = typer.Typer()
# A shell sets this when it calls the command for completions.
COMPLETE_VARIABLE = "_RECONCILER_COMPLETE"


@app.command()
def completion(shell: Annotated[Literal["bash", "zsh", "fish"], typer.Argument(metavar="bash|zsh|fish")]) -> None:
    """Print a shell's script for completing commands and ids.

    In bash or zsh, run `source <(reconciler completion SHELL)`. In fish, run `reconciler completion fish | source`.
    """
    from typer._completion_shared import get_completion_script

    print(get_completion_script(prog_name="reconciler", complete_var=COMPLETE_VARIABLE, shell=shell))


def submission_ids(ctx: typer.Context) -> list[str]:
    from reconciler.spec.ids import submission_id

    return _names(ctx, SUBMISSIONS_FOLDER, submission_id)


def submission_and_route_ids(ctx: typer.Context) -> list[str]:
    from reconciler.spec.ids import route_name

    return [*_names(ctx, ROUTES_FOLDER, route_name), *submission_ids(ctx)]


def _names(ctx: typer.Context, folder: str, name_of: Callable[[str], str | None]) -> list[str]:
    """Only valid ids, which a shell cannot take for anything but text."""
    from reconciler.spec.ids import is_valid_id, natural_key

    # No callback runs during completion, so there is no `ctx.obj`.
    start = Path(ctx.find_root().params.get("directory") or ".").expanduser().resolve()
    root = next((each for each in (start, *start.parents) if (each / SUBMISSIONS_FOLDER).is_dir()), start)
    names = {name_of(path.relative_to(root).as_posix()) for path in (root / folder).rglob("*")}
    return sorted((name for name in names if name and is_valid_id(name)), key=natural_key)
