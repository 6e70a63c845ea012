"""The `doctor` command."""

import sys

import typer

from reconciler.cli.context import Branch, Format, Repo

app = typer.Typer()


@app.command()
def doctor(ctx: typer.Context, repo: Repo = None, branch: Branch = None, format: Format = "text") -> None:
    """Check git, the store, the database and the backend. It says how to mend each."""
    import json
    from dataclasses import asdict

    from reconciler.cli.fleet import find_state_dir
    from reconciler.cli.inspecting.tables import plain, some
    from reconciler.controller.doctor import examine
    from reconciler.git.clone.worktree import Checkout

    state_dir = find_state_dir(ctx.obj, repo)
    if repo is None and (paths := Checkout.find(ctx.obj.directory).uncommitted()):
        note = f"warning: doctor reads commits, and these changes are uncommitted: {some(paths)}"
        print(plain(note), file=sys.stderr)
    checks = []
    for check in examine(state_dir, branch):
        checks.append(check)
        if format == "text":
            status = "FAIL" if check.status == "fail" else check.status
            print(plain(f"{status:8} {check.check:26} {' '.join(check.message.split())}"))
    if format == "json":
        print(json.dumps(list(map(asdict, checks)), indent=2))
    if any(check.status == "fail" for check in checks):
        raise typer.Exit(1)
