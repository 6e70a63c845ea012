"""`reconciler fetch`: one download of an artifact, run by hand or before a server starts."""

import sys
import time
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def fetch(
    url: Annotated[str, typer.Argument(metavar="URL", help="A packed model: a folder or s3://BUCKET/PREFIX.")],
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where it goes. Sound files that are there are kept.")],
    report: Annotated[Path | None, typer.Option(metavar="FILE", help="On failure, write why to it as JSON.")] = None,
) -> None:
    """Download a packed model, and check it against its manifest."""
    from reconciler.cli.jobs.report import Report
    from reconciler.store.fetching import fetch_artifact

    began = time.monotonic()
    with Report(report):
        print(f"fetching {url}", file=sys.stderr)
        manifest = fetch_artifact(url, folder)
    size, seconds = f"{len(manifest.files)} files, {manifest.size / 1e6:,.0f} MB", time.monotonic() - began
    print(f"{folder} holds {manifest.model.repo} at {manifest.model.commit[:12]} ({size}, in {seconds:.1f} s)")
