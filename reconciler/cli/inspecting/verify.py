"""The `verify` command, which checks that a submission's stored artifact still matches its manifest."""

import shlex
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from reconciler.cli.authoring.completion import submission_ids
from reconciler.cli.context import Branch, Repo
from reconciler.cli.inspecting.records import require_record
from reconciler.cli.jobs.progress import live_progress
from reconciler.faults import CannotRun

if TYPE_CHECKING:
    from reconciler.core.types.state import StoredStatus
    from reconciler.store.verify import Verdict

app = typer.Typer()


@app.command()
def verify(
    ctx: typer.Context,
    id: Annotated[str, typer.Argument(metavar="ID", autocompletion=submission_ids)],
    repo: Repo = None,
    branch: Branch = None,
) -> None:
    """Check a stored artifact against its manifest. It reads every byte, and an adapter's base too."""
    from reconciler import store
    from reconciler.cli.fleet import read_fleet
    from reconciler.cli.inspecting.tables import plain
    from reconciler.controller.platform import store_of
    from reconciler.store.protocol import KEY

    with read_fleet(ctx.obj, repo, branch) as (state_dir, repository):
        require_record(id, repository)
        entry, settings = repository.status.entries[id], repository.settings
    record = entry.record
    if record.artifact is None or not KEY.fullmatch(record.artifact.key):
        raise CannotRun(f'"{id}" is {record.status} and has no stored artifact. `reconciler status {id}` says more.')
    if settings is None:
        raise CannotRun("The fleet's settings do not say where its store is. Run `reconciler validate`.")
    # The record's own URL is not used: the advice below deletes this location, so it must be a key of the fleet's
    # store.
    url = store_of(state_dir, settings).uri(record.artifact.key)
    if url != record.artifact.uri and not store.is_s3(url) and not state_dir.locate(url).exists():
        raise CannotRun(
            f"The artifact of {id} is in {plain(record.artifact.uri)}, which is not in the store of this state folder. "
            "Run this where the loop runs, with its --state-dir."
        )

    verdicts = [own := _check(entry, url, id)]
    plan = entry.state.promotion.plan if entry.state.promotion else None
    base = own.manifest.base if own.manifest else plan and plan.artifact == record.artifact.key and plan.base_artifact
    if base and KEY.fullmatch(base):
        verdicts.append(_check(entry, store_of(state_dir, settings).uri(base), f"the base of {id}"))
    if not all(each.manifest and not each.faults for each in verdicts):
        raise typer.Exit(1)


def _check(entry: "StoredStatus", url: str, what: str) -> "Verdict":
    """Verifies one artifact, and prints the result with the way out."""
    from reconciler import store
    from reconciler.packing.meter import Meter
    from reconciler.store import verify as checking
    from reconciler.streams import amount

    record, id, promotion = entry.record, entry.record.submission_id, entry.state.promotion
    interval = 0.1 if sys.stderr.isatty() else 5
    with live_progress() as show:
        verdict = checking.verify(url, lambda total: Meter("read", total, show, interval).move)
    if verdict.manifest and not verdict.faults:
        size = amount(verdict.manifest.size)
        print(f"{what}: all {len(verdict.manifest.files)} files ({size}) in {url} match the manifest")
        return verdict
    remove = ["aws", "s3", "rm", "--recursive", f"{url}/"] if store.is_s3(url) else ["rm", "-rf", url]
    print(f"{what}: the artifact in {url} is damaged", *verdict.faults, sep="\n  ")
    print(f"\nDelete all of it:\n  {shlex.join(remove)}")
    print("A running loop, or `reconciler sync`, then packs it again.")
    if record.status != "deployed":
        print(f"Since {id} is {record.status}, that may wait until its file is changed so that it deploys.")
    if promotion and promotion.plan.sharing:
        print(f"The shared workload {promotion.plan.name} keeps the weights that it has loaded until it restarts.")
    elif record.serving:
        print("Servers keep the weights that they have loaded. To replace them, raise `redeploy` in the submission.")
    return verdict
