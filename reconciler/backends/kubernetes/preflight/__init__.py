"""Checks whether a cluster is ready for a fleet. Every call is a read, an access review or a dry run."""

from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from functools import partial

from reconciler.backends.kubernetes.client import kinds
from reconciler.backends.kubernetes.client.api import Api
from reconciler.backends.kubernetes.client.kinds import Kind
from reconciler.backends.kubernetes.labels import dig
from reconciler.backends.kubernetes.preflight import access, credentials, nodes, scaling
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
_SAMPLE = Model("reconciler/doctor", "0" * 40, None, 0)


def examine_cluster(settings: Settings, overrides: Mapping[str, File], autoscales: bool) -> Iterator[Check]:
    """Yields the result of each preflight check. Raises if the cluster cannot be reached."""
    yield Check("job image", *_job_image(settings))
    with closing(Api(settings.kubernetes.namespace)) as cluster:
        access.may(cluster, "list", kinds.JOBS)  # unlike /version, an access review needs valid credentials
        yield Check("cluster", "ok", f"{cluster.host} accepts our credentials")
        yield (namespace := checked("namespace", lambda: _namespace(cluster)))
        planner, needs = KubernetesPlanner(settings, overrides), {}
        if planner.driver.kind == "InferenceService":
            needs["InferenceService"] = checked("kserve", lambda: _kserve(cluster))
            yield needs["InferenceService"]
        yield checked("autoscaler", lambda: scaling.examine(cluster, settings.kubernetes, autoscales))
        yield checked("permissions", lambda: access.of_caller(cluster))
        yield checked("controller permissions", lambda: access.of_controller(cluster))
        yield from credentials.examine(cluster, settings.kubernetes)

        for kind in ("Job", planner.driver.kind, "Service"):
            needed = (namespace, needs.get(kind, namespace))
            missing = next((check.check for check in needed if check.status == "fail"), None)
            yield checked(f"template {kind.lower()}", partial(_dry_run, cluster, planner, kind, missing))
        yield from checked_all("gpus", lambda: nodes.examine(cluster, planner, partial(_server_pod, planner)))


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


def _kserve(cluster: Api) -> Verdict:
    kind = kinds.INFERENCE_SERVICES
    if cluster.serves(kind):
        return "ok", f"the CRD {kind.plural}.{kind.group} is served at {kind.version}"
    advice = "Install KServe in Standard mode, or set kubernetes.workload: deployment."
    return "fail", f"there is no CRD {kind.plural}.{kind.group} at {kind.version}. {advice}"


def _dry_run(cluster: Api, planner: KubernetesPlanner, kind: str, missing: str | None) -> Verdict:
    manifest, resource = _sample(planner, kind), kinds.NAMED[kind]
    if missing:
        return "skipped", f'it renders, but a dry run needs the check "{missing}" to pass'
    if not all(access.may(cluster, verb, resource) for verb in ("create", "patch")):
        return "skipped", "it renders, but a dry run needs the permissions above"
    cluster.apply(resource, manifest, f"reconciler-{planner.fleet}", dry_run=True)
    return "ok", f"a dry run of a sample {kind} is accepted"


def _server_pod(planner: KubernetesPlanner, gpu: str | None) -> Document:
    """Renders a sample server's pod, falling back on the packaged template if the fleet's does not render.

    That failure has a check of its own.
    """
    driver = planner.driver
    with suppress(Terminal):
        return driver.pod(_sample(planner, driver.kind, gpu)) or {}
    return driver.pod(_sample(KubernetesPlanner(planner.settings, {}), driver.kind, gpu)) or {}


def _sample(planner: KubernetesPlanner, kind: str, gpu: str | None = None) -> Document:
    written = {"model_repo": _SAMPLE.repo, "serving": {"gpu": gpu} if gpu else {}}
    submission = build_submission("doctor", written, planner.settings.defaults)
    key = artifact_key(_SAMPLE, submission.quantization)
    if kind == "Job":
        return planner.pack_job(_SAMPLE, submission.quantization, key).manifest
    plan = planner.workload(submission, Pin(_SAMPLE, None, 0), key)
    assert plan.address is not None
    return plan.address if kind == "Service" else plan.manifest
