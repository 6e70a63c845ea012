"""Checks that a fleet's own manifest templates render."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from reconciler.core.types.artifact import Model
from reconciler.core.types.refs import OperationRef
from reconciler.spec.defaults import build_submission
from reconciler.spec.fleet import File, Finding, Fleet, printable
from reconciler.spec.loading.review import active
from reconciler.spec.loading.wording import suggestion


def check_templates(fleet: Fleet, chosen: Mapping[str, File]) -> Iterator[Finding]:
    """Renders the templates for every chosen submission, since a template may fail for only one of them."""
    asked = {name: file for name, file in fleet.templates.items() if file.path in chosen}
    if not fleet.templates or fleet.settings is None or not (asked or fleet.settings.cluster):
        return

    from reconciler.backends.kubernetes.rendering.templates import NAMES, TemplateError
    from reconciler.plan.rendering import Renderer

    for name, file in asked.items():
        if name not in NAMES and not any(name.encode(errors="replace") in t.data for t in fleet.templates.values()):
            hint = suggestion(name, NAMES) or f"; the templates are {', '.join(NAMES)}"
            yield Finding(file.path, 1, 1, "warning", "", f"this file overrides nothing, and none includes it{hint}")

    renderer, seen = Renderer(fleet, Path()), set()
    submissions = [fleet.submissions[id] for id, _ in active(fleet, chosen)]
    for submission in submissions or [
        build_submission("sample", {"model_repo": "owner/name"}, fleet.settings.defaults)
    ]:
        try:
            _, service = renderer.plans(submission, Model(submission.model_repo, "0" * 40, None, 0))
            if submission.profile or fleet.settings.safety.scorer or fleet.settings.models.publish_to:
                renderer.planner.auxiliary_job(
                    OperationRef("publish", service.artifact), service.pin.model, service.artifact, []
                )
        except TemplateError as error:
            if (place := (error.path, error.line or 1)) not in seen:
                seen.add(place)
                yield Finding(*place, 1, "error", "", f"{printable(error.cause)[:500]} (rendering {submission.id})")
