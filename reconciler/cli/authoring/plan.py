"""The `plan` command."""

import sys
from typing import Annotated, Literal

import typer

from reconciler.cli.context import Repo

app = typer.Typer()


@app.command()
def plan(
    ctx: typer.Context,
    base: Annotated[
        str | None, typer.Option(metavar="REF", help="Compare with this branch or commit, not with what is live.")
    ] = None,
    format: Annotated[
        Literal["text", "json", "markdown"], typer.Option(help="json is for programs, markdown for a job summary.")
    ] = "text",
    repo: Repo = None,
) -> None:
    """Show what the loop would do with the work tree, and why."""
    from reconciler.cli.authoring import plan_views
    from reconciler.cli.fleet import find_last_state_dir
    from reconciler.plan.outlook import against_base, against_live
    from reconciler.plan.report import report

    root = ctx.obj.directory
    result = report(
        against_live(root, find_last_state_dir(ctx.obj, repo)) if base is None else against_base(root, base)
    )
    if format == "markdown":
        sys.stdout.buffer.write(plan_views.as_markdown(result).encode())
    else:
        print(plan_views.as_json(result) if format == "json" else plan_views.as_text(result))
    if not result.ok:
        raise typer.Exit(1)
