"""The `validate` command, which reports everything that is wrong in the work tree in one run."""

import json
import os
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer

from reconciler.spec.fleet import Finding

app = typer.Typer()


@app.command()
def validate(
    ctx: typer.Context,
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FILE]...", help="Report only these. One outside the fleet counts as a submission."),
    ] = None,
    online: Annotated[bool, typer.Option("--online", help="Also check each model, and that it fits a GPU.")] = False,
    base: Annotated[str | None, typer.Option(metavar="REF", help="Judge the work tree as a change to REF.")] = None,
    author: Annotated[
        str | None, typer.Option(metavar="NAME", envvar="GITHUB_ACTOR", help="With --base: who makes the change.")
    ] = None,
    format: Annotated[
        Literal["text", "json", "github"], typer.Option(help="json is for programs, and github annotates lines.")
    ] = "text",
) -> None:
    """Check the fleet's files in the work tree."""
    from reconciler.review.flags import check_parsers
    from reconciler.review.templates import check_templates
    from reconciler.spec.loading.review import Check, review

    root, change, models = ctx.obj.directory, None, None
    checks: list[Check] = [check_templates, check_parsers]
    if base is not None:
        from reconciler.review.change import Change

        change = Change(root, base, author)
        checks.append(change.check)
    if online:
        from reconciler.review.models import ModelCheck

        models = ModelCheck(root, change.touches, change.settings) if change else ModelCheck(root)
        checks.append(models)

    result = review(root, files or (), checks)
    findings = list(filter(None, map(change.excuse, result.findings)) if change else result.findings)
    errors, outage = sum(finding.severity == "error" for finding in findings), models and models.outage
    counts = {"error": errors, "warning": len(findings) - errors}
    said = [_counted(count, noun) for noun, count in counts.items() if count]
    said += ["not every model could be looked up"] * bool(outage)
    others = ((result.routes, "route"), (result.sets, "evaluation set"))
    checked = [_counted(result.submissions, "submission"), *(_counted(*each) for each in others if each[0])]
    _print(findings, format, f"Checked {', '.join(checked)}: {', '.join(said) or 'all valid'}.")
    if models and models.outage:
        raise models.outage
    if errors:
        raise typer.Exit(1)
    if not result.settings_valid:
        print("warning: the fleet's settings are invalid; run validate without FILE to see why", file=sys.stderr)


def _print(findings: Sequence[Finding], format: str, verdict: str) -> None:
    if format == "json":
        print(json.dumps([asdict(finding) for finding in findings], indent=2))
        return
    lines = map(str, findings)
    if format == "github":
        from reconciler.review import github

        lines = map(github.annotation, findings)
        if path := os.environ.get("GITHUB_STEP_SUMMARY"):
            with Path(path).open("a", encoding="utf-8", errors="backslashreplace") as summary:
                summary.write(github.summary(findings, verdict))
    print("".join(f"{line}\n" for line in lines), end="", flush=True)
    print(verdict, file=sys.stderr)


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
