"""The `gc` command."""

import sys
from typing import Annotated

import typer

from reconciler.cli.context import Branch, Format, Repo
from reconciler.cli.inspecting.records import print_json

app = typer.Typer()


@app.command()
def gc(
    ctx: typer.Context,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List them, and delete nothing.")] = False,
    format: Format = "text",
    repo: Repo = None,
    branch: Branch = None,
) -> None:
    """Delete the stored artifacts that nothing needs. Those that are desired, promoted, previous or live stay."""
    from reconciler.cli.fleet import read_fleet
    from reconciler.cli.inspecting.tables import print_table
    from reconciler.controller.gc import Orphan, delete_orphans, find_orphans
    from reconciler.streams import amount

    orphans: list[Orphan] = []
    with read_fleet(ctx.obj, repo, branch) as (state_dir, repository):
        for key, manifest in (find_orphans if dry_run else delete_orphans)(state_dir, repository):
            orphans.append((key, manifest))
            if not dry_run:  # printed at once, since deleting the next one may fail
                print(f"deleted {key}", file=sys.stderr)
    if format == "json":
        print_json(
            [
                {"key": key, "model_repo": m and m.model.repo, "revision": m and m.model.commit}
                | {"quantization": m and m.quantization, "bytes": m and m.size}
                for key, m in orphans
            ]
        )
    elif orphans:
        rows = (
            (key, m.model.repo, m.model.commit[:12], m.quantization, amount(m.size))
            if m
            else (key, "(unfinished)", "", "", "")
            for key, m in orphans
        )
        print_table(("KEY", "MODEL", "REVISION", "QUANT", "SIZE"), rows)
        count = f"{len(orphans)} artifact{'s' * (len(orphans) > 1)}"
        size = amount(sum(m.size for _, m in orphans if m)) + " or more" * (not all(m for _, m in orphans))
        print(f"\n{'Would delete' if dry_run else 'Deleted'} {count}, {size}.")
    else:
        print("No orphaned artifacts.")
