"""The global options, which commands get as `ctx.obj`, and the options that several commands share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import typer


@dataclass(frozen=True)
class Context:
    """The global options `-C` and `--state-dir`, as absolute paths."""

    directory: Path
    state_dir: Path | None


Repo = Annotated[
    str | None,
    typer.Option(metavar="URL", envvar="RECONCILER_REPO", help="The fleet's repository, if not the one you are in."),
]
Branch = Annotated[
    str | None,
    typer.Option(metavar="NAME", envvar="RECONCILER_BRANCH", help="The source branch, in place of git.branch."),
]
Format = Annotated[Literal["text", "json"], typer.Option(help="json is for programs.")]
