"""`reconciler mirror`: the process beside a server that delivers its LoRA adapters."""

import signal
import sys
from pathlib import Path
from threading import Event
from typing import Annotated

import typer

from reconciler.faults import CannotRun

app = typer.Typer()


@app.command()
def mirror(
    url: Annotated[str, typer.Argument(metavar="URL", help="The base model's artifact, in a fleet's store.")],
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The server's VLLM_LORA_RESOLVER_CACHE_DIR.")],
    model: Annotated[str, typer.Option(metavar="PATH", help="The server's model argument.")] = "/mnt/models",
    prepare: Annotated[
        bool, typer.Option("--prepare", help="Only make DIR, with the server's middleware in it, and exit.")
    ] = False,
    report: Annotated[Path | None, typer.Option(metavar="FILE", help="On failure, write why to it as JSON.")] = None,
) -> None:
    """Keep a folder filled with a base model's LoRA adapters. It runs until stopped."""
    from reconciler.cli.jobs.report import Report
    from reconciler.store.mirror.folder import AdapterFolder
    from reconciler.store.mirror.sources import open_source
    from reconciler.store.mirror.syncing import Mirror
    from reconciler.store.protocol import KEY

    store, _, base = url.rstrip("/").rpartition("/")
    adapters = AdapterFolder(folder, model)
    with Report(report):
        if not KEY.fullmatch(base):
            raise CannotRun(f"{url} is no artifact of a store. Give artifact.uri from the base's record: STORE/KEY.")
        adapters.prepare()
        if not prepare:
            # A container's first process ignores a signal that has no handler.
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
            Mirror(open_source(store or "."), base, adapters, _log).run(Event())


def _log(line: str) -> None:
    from reconciler.redaction import redact

    sys.stderr.write(f"mirror: {redact(line)}\n")
