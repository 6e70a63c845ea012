"""The `comment` command, by which the action keeps one comment on a pull request."""

import os
import re
from pathlib import Path
from typing import Annotated

import typer

from reconciler.faults import CannotRun, Fault

app = typer.Typer()
MARKER = "<!-- reconciler plan -->"
_CUT = "\n\nThe rest is in the job's summary.\n"


@app.command()
def comment(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The Markdown of validate and plan.")],
    pull_request: Annotated[int, typer.Option(metavar="N", min=1, help="The pull request's number.")],
) -> None:
    """Keep FILE as one comment on a pull request.

    It reads GITHUB_TOKEN, GITHUB_REPOSITORY and GITHUB_API_URL. A token that may not write, as a fork's, is no error.
    """
    from reconciler.notify.github import API_URL, PUBLIC_API
    from reconciler.notify.pull_requests import MAX_CHARACTERS, PullRequests

    token, repository = (os.environ.get(name, "").strip() for name in ("GITHUB_TOKEN", "GITHUB_REPOSITORY"))
    if not (token and re.fullmatch(r"[\w.-]+/[\w.-]+", repository, re.ASCII)):
        raise CannotRun("set GITHUB_TOKEN, and GITHUB_REPOSITORY to OWNER/NAME")
    body = f"{MARKER}\n{file.read_text(encoding='utf-8', errors='replace')}"
    if len(body) > MAX_CHARACTERS:
        # Only the manifests, which come last, are fenced. Before them any line's end is a safe place to cut.
        body = body.partition("\n<details>")[0][:MAX_CHARACTERS].rpartition("\n")[0] + _CUT
    advice = "The workflow needs the permission pull-requests: write, which a fork's run never gets."
    pull_requests = PullRequests(os.environ.get(API_URL) or PUBLIC_API, token, repository, advice)
    try:
        pull_requests.write(pull_request, pull_requests.our_comment(pull_request, MARKER), body)
    except Fault as fault:
        print(f"No comment was written, so the findings and the plan are only in the job's summary. GitHub: {fault}")
    else:
        print(f"The comment on pull request {pull_request} is up to date.")
