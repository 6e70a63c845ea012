"""Checks whether a cluster is ready for a fleet. Every call is a read, an access review or a dry run."""

from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from functools import partial

from reconciler.backends.kubernetes.client import api
from reconciler.backends.kubernetes.client.api import Api, Kind
from reconciler.backends.kubernetes.labels import dig
from reconciler.backends.kubernetes.preflight import access, credentials, nodes
from reconciler.backends.kubernetes.rendering import templates
from reconciler.backends.kubernetes.rendering.planner import KubernetesPlanner
from reconciler.backends.preflight import Check, Verdict, checked, checked_all
from reconciler.core.digests import artifact_key
from reconciler.core.types.artifact import Model
from reconciler.core.types.plans import Document, Pin
from reconciler.faults import Terminal
from reconciler.spec.defaults import build_settings, build_submission
from reconciler.spec.fleet import File
from reconciler.spec.settings import Settings

NAMESPACES = Kind("", "v1", "namespaces", namespaced=False)
_KINDS = {templates.JOB: api.JOBS, templates.INFERENCE_SERVICE: api.INFERENCE_SERVICES, templates.ADDRESS: api.SERVICES}
_SAMPLE = Model("reconciler/doctor", "0" * 40, None, 0)


def examine_cluster(settings: Settings, overrides: Mapping[str, File]) -> Iterator[Check]:
    """Yields the result of each preflight check. Raises if the cluster cannot be reached."""
    yield Check("job image", *_job_image(settings))
    with closing(Api(settings.kubernetes.namespace)) as cluster:
        access.may(cluster, "list", api.JOBS)  # unlike /version, an access review needs valid credentials
        yield Check("cluster", "ok", f"{cluster.host} accepts our credentials")
        yield (namespace := checked("namespace", lambda: _namespace(cluster)))
        yield (crd := checked("kserve", lambda: _crd(cluster)))
        yield checked("permissions", lambda: access.of_caller(cluster))
        yield checked("controller permissions", lambda: access.of_controller(cluster))
        yield from credentials.examine(cluster, settings.kubernetes)

        planner = KubernetesPlanner(settings, overrides)
        for name, kind in _KINDS.items():
            needed = (namespace, crd) if kind == api.INFERENCE_SERVICES else (namespace,)
            missing = next((check.check for check in needed if check.status == "fail"), None)
            dry_run = partial(_dry_run, cluster, planner, settings, name, missing)
            yield checked(f"template {name.partition('.')[0]}", dry_run)
        predictors = partial(_predictor, planner, settings)
        yield from checked_all("gpus", lambda: nodes.examine(cluster, settings.kubernetes, planner, predictors))


def _job_image(settings: Settings) -> Verdict:
    image = settings.kubernetes.images.job
    if image == build_settings({}).kubernetes.images.job or image.startswith("REGISTRY/"):
        advice = "Build the Dockerfile's job target, push it, and name it in kubernetes.images.job."
        return "fail", f"{image} is a placeholder. {advice}"
    return "ok", f"{image} is set; the first pack job shows whether nodes can pull it"


def _namespace(cluster: Api) -> Verdict:
    name = cluster.namespace
    if not access.may(cluster, "get", NAMESPACES, name):
        return access.unreadable(f"kubectl get namespace {name}")
    if (found := cluster.get(NAMESPACES, name)) is None:
        advice = "Apply manifests/install/namespace.yaml, or mend kubernetes.namespace."
        return "fail", f'there is no namespace "{name}". {advice}'
    if dig(found, "status", "phase") == "Terminating":
        return "fail", f"{name} is being deleted. Wait until it is gone, and create it again."
    return "ok", f"{name} exists"


def _crd(cluster: Api) -> Verdict:
    kind = api.INFERENCE_SERVICES
    served = cluster.get(Kind(kind.group, kind.version, "", namespaced=False), "") or {}
    if any(resource["name"] == kind.plural for resource in served.get("resources", ())):
        return "ok", f"the CRD {kind.plural}.{kind.group} is served at {kind.version}"
    return "fail", f"there is no CRD {kind.plural}.{kind.group} at {kind.version}. Install KServe in Standard mode."


def _dry_run(cluster: Api, planner: KubernetesPlanner, settings: Settings, name: str, missing: str | None) -> Verdict:
    manifest, kind = _sample(planner, settings, name), _KINDS[name]
    if missing:
        return "skipped", f'it renders, but a dry run needs the check "{missing}" to pass'
    if not all(access.may(cluster, verb, kind) for verb in ("create", "patch")):
        return "skipped", "it renders, but a dry run needs the permissions above"
    cluster.apply(kind, manifest, f"reconciler-{planner.fleet}", dry_run=True)
    return "ok", f"a dry run of a sample {manifest['kind']} is accepted"


def _predictor(planner: KubernetesPlanner, settings: Settings, gpu: str | None) -> Document:
    """Renders a sample predictor, falling back on the packaged template if the fleet's does not render.

    That failure has a check of its own.
    """
    with suppress(Terminal):
        return dict(_sample(planner, settings, templates.INFERENCE_SERVICE, gpu)["spec"]["predictor"])
    packaged = KubernetesPlanner(settings, {})
    return dict(_sample(packaged, settings, templates.INFERENCE_SERVICE, gpu)["spec"]["predictor"])


def _sample(planner: KubernetesPlanner, settings: Settings, template: str, gpu: str | None = None) -> Document:
    written = {"model_repo": _SAMPLE.repo, "serving": {"gpu": gpu} if gpu else {}}
    submission = build_submission("doctor", written, settings.defaults)
    key = artifact_key(_SAMPLE, submission.quantization)
    if template == templates.JOB:
        return planner.pack_job(_SAMPLE, submission.quantization, key).manifest
    plan = planner.workload(submission, Pin(_SAMPLE, None, 0), key)
    assert plan.address is not None
    return plan.address if template == templates.ADDRESS else plan.manifest
