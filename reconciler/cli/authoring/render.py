"""The `render` command."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from reconciler.cli.authoring.completion import submission_ids

if TYPE_CHECKING:
    from reconciler.core.types.artifact import Model
    from reconciler.plan.rendering import Renderer
    from reconciler.spec.submission import Submission

app = typer.Typer()


@app.command()
def render(
    ctx: typer.Context,
    ids: Annotated[
        list[str] | None,
        typer.Argument(metavar="[ID]...", autocompletion=submission_ids, help="Left out, every active one."),
    ] = None,
) -> None:
    """Print the Kubernetes manifests of the work tree."""
    from reconciler.cli.inspecting.tables import plain, some
    from reconciler.faults import CannotRun, Terminal
    from reconciler.plan.rendering import Renderer
    from reconciler.review.manifests import Manifests
    from reconciler.spec.loading.folder import read_folder
    from reconciler.spec.loading.loader import load_fleet
    from reconciler.spec.loading.wording import suggestion
    from reconciler.stored.v1.yaml_text import dump_yaml

    fleet = load_fleet(read_folder(ctx.obj.directory))
    known = fleet.submissions.keys() | fleet.broken.keys()
    if unknown := next((id for id in ids or () if id not in known), None):
        raise CannotRun(plain(f'there is no submission "{unknown}"{suggestion(unknown, known)}'))
    if fleet.settings is None:
        errors = (str(finding) for finding in fleet.findings if "/" not in finding.path)
        raise Terminal("InvalidSettings", "\n".join(("the fleet's settings are invalid", *errors)))
    renderer = Renderer(fleet, ctx.obj.directory)
    if renderer.made_up:
        print(f"note: reconciler.yaml is not set for Kubernetes, so this uses {renderer.made_up}", file=sys.stderr)

    resolved: dict[str, tuple[Submission, Model]] = {}
    problems: list[str] = []
    for id in ids or sorted(id for id in known if id in fleet.broken or fleet.submissions[id].state == "active"):
        if id in fleet.broken:
            problems += map(str, fleet.broken[id])
            continue
        try:
            resolved[id] = fleet.submissions[id], _model(renderer, fleet.submissions[id], ctx.obj.directory)
        except Terminal as fault:
            problems.append(f"{id}: {fault}")
    manifests = Manifests(renderer.planner, resolved)
    documents: dict[tuple[str, str], object] = {}
    for id in resolved:
        try:
            made = (*(job.manifest for job in manifests.jobs(id)), *manifests.workload(id).documents)
        except Terminal as fault:
            problems.append(f"{id}: {fault}")
        else:
            documents |= {(each["kind"], each["metadata"]["name"]): each for each in made}
    # All or nothing: a part of the fleet, piped to another tool, would look like the whole.
    if problems:
        print(plain("\n".join(problems)), file=sys.stderr)
        raise typer.Exit(1)
    if renderer.guessed:
        print(
            f"note: no model was found for {some(renderer.guessed)}, so the GPUs, memory and disk may differ",
            file=sys.stderr,
        )
    sys.stdout.buffer.write(dump_yaml(*documents.values()))


def _model(renderer: "Renderer", submission: "Submission", root: Path) -> "Model":
    """The renderer may guess at a whole model that it cannot look at. An adapter's server needs the real rank."""
    from reconciler import hub

    if not any(base := (submission.base_repo, submission.base_revision)):
        return renderer.plans(submission)[1].pin.model
    folders = hub.locate_folders(root, renderer.planner.settings.models.folders)
    return hub.resolve(submission.model_repo, submission.revision, folders, *base)
