"""`reconciler publish`: one push to the Hub, run by hand or by a backend."""

import os
import signal
import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer

from reconciler.cli.jobs.progress import live_progress
from reconciler.faults import CannotRun, Fault, Retry

app = typer.Typer()


@app.command()
def publish(
    artifact: Annotated[
        str, typer.Argument(metavar="ARTIFACT_URL", help="A packed model: a folder or s3://BUCKET/PREFIX.")
    ],
    to: Annotated[str, typer.Option(metavar="OWNER", help="The user or organization on the Hub.")],
    report: Annotated[Path | None, typer.Option(metavar="FILE", help="On failure, write why to it as JSON.")] = None,
) -> None:
    """Push a quantized artifact to the Hub, with a model card."""
    # The log's last line is shown as the job's progress, so the libraries must add none.
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    warnings.simplefilter("ignore")
    # Exiting through an exception removes the scratch files.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))

    from reconciler.packing import failures, publishing

    try:
        with live_progress() as progress:
            done = publishing.publish(artifact, to, progress)
    except Exception as error:
        fault = failures.as_fault(error) if isinstance(error, Fault | CannotRun) else _unexpected(error)
        if report:
            report.write_bytes(failures.report(fault))
        if isinstance(error, CannotRun):
            raise
        raise fault from None
    print(f"{done.repo} is published{'' if done.pushed else ' already'} ({'private' if done.private else 'public'})")


def _unexpected(error: Exception) -> Fault:
    cause = " ".join(str(error).split())[:1000]
    return Retry("PublishFailed", f"Publishing stopped at {type(error).__name__}: {cause}. Try again.")
