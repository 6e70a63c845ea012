"""Checks that a fleet's own templates render, and give manifests that can work."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from reconciler.core.types.artifact import Model
from reconciler.core.types.refs import OperationRef
from reconciler.spec.defaults import build_submission
from reconciler.spec.fleet import TEMPLATES_FOLDER, File, Finding, Fleet, printable
from reconciler.spec.loading.review import active
from reconciler.spec.loading.wording import suggestion
from reconciler.spec.submission import Submission

if TYPE_CHECKING:
    from reconciler.plan.rendering import Renderer


def check_templates(fleet: Fleet, chosen: Mapping[str, File]) -> Iterator[Finding]:
    """Renders the templates for every chosen submission, since a template may fail for only one of them."""
    asked = {name: file for name, file in fleet.templates.items() if file.path in chosen}
    if not fleet.templates or fleet.settings is None or not (asked or fleet.settings.cluster):
        return

    from reconciler.backends.kubernetes.rendering.templates import NAMES, OF_KIND
    from reconciler.plan.rendering import Renderer

    workload = fleet.settings.kubernetes.workload
    for name, file in asked.items():
        if name not in NAMES and not any(name.encode(errors="replace") in t.data for t in fleet.templates.values()):
            hint = suggestion(name, NAMES) or f"; the templates are {', '.join(NAMES)}"
            yield Finding(file.path, 1, 1, "warning", "", f"this file overrides nothing, and none includes it{hint}")
        elif name in {OF_KIND["InferenceService"], OF_KIND["Deployment"]} - {f"{workload}.yaml.j2"}:
            message = f"this file has no effect with kubernetes.workload: {workload}, which uses {workload}.yaml.j2"
            yield Finding(file.path, 1, 1, "warning", "", message)

    renderer, seen = Renderer(fleet, Path()), set()
    submissions = [fleet.submissions[id] for id, _ in active(fleet, chosen)]
    sample = build_submission("sample", {"model_repo": "owner/name"}, fleet.settings.defaults)
    for submission in submissions or [sample]:
        for path, line, cause in _faults(renderer, submission, fleet.templates.keys()):
            # The same fault shows for every submission, perhaps with another value.
            if (fault := (path, line, cause.partition('"')[0])) not in seen:
                seen.add(fault)
                yield Finding(path, line, 1, "error", "", f"{printable(cause)[:500]} (rendering {submission.id})")


def _faults(renderer: "Renderer", submission: Submission, own: Collection[str]) -> Iterator[tuple[str, int, str]]:
    """The path, the line and the cause of each fault in the fleet's `own` templates."""
    from reconciler.backends.kubernetes.rendering import linting
    from reconciler.backends.kubernetes.rendering.templates import ADDRESS, OF_KIND, TemplateError
    from reconciler.review.manifests import Manifests

    planner, model = renderer.planner, Model(submission.model_repo, "0" * 40, None, 0)
    if submission.base_repo:  # offline, nothing else shows an adapter
        model = replace(model, rank=1, base=replace(model, repo=submission.base_repo))
    try:
        manifests = Manifests(planner, {submission.id: (submission, model)})
        jobs, plan = manifests.jobs(submission.id), manifests.workload(submission.id)
        if submission.profile or planner.settings.safety.scorer or planner.settings.models.publish_to:
            planner.auxiliary_job(OperationRef("publish", plan.artifact), model, plan.artifact, ["publish"])
    except TemplateError as error:
        yield error.path, error.line or 1, error.cause
        return
    checks = [
        (OF_KIND[each["kind"]], linting.faults_of(each)) for each in (*(job.manifest for job in jobs), *plan.documents)
    ]
    checks += [(planner.driver.template, linting.faults_of_server(plan)), (ADDRESS, linting.faults_of_address(plan))]
    for name, causes in checks:
        yield from ((f"{TEMPLATES_FOLDER}/{name}", 1, cause) for cause in (causes if name in own else ()))
