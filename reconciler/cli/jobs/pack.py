"""`reconciler pack`: one pack job, run by hand or by a backend."""

import os
import signal
import sys
import warnings
from pathlib import Path
from typing import Annotated, Literal

import typer

from reconciler.cli.jobs.progress import live_progress
from reconciler.faults import CannotRun
from reconciler.lanes import DEFAULT_MEMORY_MIB, LEAST_MEMORY_MIB
from reconciler.spec.submission import Quantization

app = typer.Typer()


@app.command()
def pack(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A name on the Hub, a folder, or s3://BUCKET/PREFIX.")],
    to: Annotated[
        str, typer.Option(metavar="URL", help="Where the packed model goes: a folder or s3://BUCKET/PREFIX.")
    ],
    quantization: Annotated[Quantization, typer.Option(case_sensitive=False, help="The recipe.")] = "none",
    revision: Annotated[str | None, typer.Option(metavar="R", help="A commit, branch or tag.")] = None,
    folder: Annotated[
        list[str] | None, typer.Option(metavar="DIR", help="Search it, or s3://..., for MODEL first. May be repeated.")
    ] = None,
    packer: Annotated[
        Literal["auto", "llmcompressor"], typer.Option(help="auto streams what it can, and leaves the rest.")
    ] = "auto",
    calibration: Annotated[
        str | None, typer.Option(metavar="URL", help="Text for int4-gptq: a file or s3://BUCKET/KEY.")
    ] = None,
    calibration_sha256: Annotated[
        str | None, typer.Option(metavar="HEX", help="Refuse calibration text with another SHA-256.")
    ] = None,
    reuse_from: Annotated[
        str | None, typer.Option(metavar="OWNER", help="Before quantizing, look there on the Hub for the result.")
    ] = None,
    copy_from: Annotated[
        list[str] | None,
        typer.Option(metavar="URL", help="Another fleet's store, to copy the result from. May be repeated."),
    ] = None,
    adapter_of: Annotated[
        str | None, typer.Option(metavar="KEY", help="For a LoRA adapter: the key of its base's artifact.")
    ] = None,
    memory_mib: Annotated[
        int, typer.Option(metavar="N", min=LEAST_MEMORY_MIB, help="The memory that streaming may use.")
    ] = DEFAULT_MEMORY_MIB,
    report: Annotated[Path | None, typer.Option(metavar="FILE", help="On failure, write why to it as JSON.")] = None,
) -> None:
    """Download a model, quantize it and store it with a manifest."""
    # The log's last line is shown as the job's progress, so the libraries must add none.
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    warnings.simplefilter("ignore")
    # Exiting through an exception removes the scratch files.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))

    from reconciler.hub import locate_folders
    from reconciler.packing import failures, job
    from reconciler.store.protocol import KEY

    if adapter_of is not None and not KEY.fullmatch(adapter_of):
        raise CannotRun(
            f"--adapter-of takes the key of an artifact, its folder's name in the store, not {adapter_of!r}"
        )
    try:
        with live_progress() as progress:
            manifest = job.pack(
                model,
                quantization,
                to,
                revision=revision,
                folders=locate_folders(Path(), folder or ()),
                copy_from=copy_from or (),
                adapter_of=adapter_of,
                memory_mib=memory_mib,
                packer=packer,
                calibration=calibration,
                calibration_sha256=calibration_sha256,
                reuse_from=reuse_from,
                progress=progress,
                interval=0.1 if sys.stderr.isatty() else 5.0,
            )
    except Exception as error:
        fault = failures.as_fault(error)
        if report:
            report.write_bytes(failures.report(fault))
        if isinstance(error, CannotRun):
            raise
        raise fault from None
    how = f"an adapter of rank {manifest.model.rank}" if manifest.base else f"{quantization}, {manifest.packer}"
    packed, made = manifest.model, f"{how}, {manifest.size / 1e6:,.0f} MB"
    print(f"{to} holds {packed.repo} at {packed.commit[:12]} ({made})")
