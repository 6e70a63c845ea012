"""The manifests that the Kubernetes backend applies for a submission."""

from collections.abc import Mapping
from dataclasses import dataclass

from reconciler.backends.kubernetes import labels
from reconciler.backends.kubernetes.client.slimming import shared
from reconciler.backends.kubernetes.labels import dig
from reconciler.backends.kubernetes.rendering import manifests, templates
from reconciler.core import names
from reconciler.core.commands import SERVER_ENV, pack_arguments, server_arguments
from reconciler.core.digests import digest, workload_hash
from reconciler.core.types.artifact import Model
from reconciler.core.types.plans import Document, JobPlan, Pin, Role, WorkloadPlan, intern_plan
from reconciler.core.types.refs import OperationRef
from reconciler.sizing.fit import GPU_MEMORY_UTILIZATION, choose_gpus
from reconciler.spec.fleet import File
from reconciler.spec.settings import Settings
from reconciler.spec.submission import CALIBRATED, Submission
from reconciler.stored.v1.jobs import job_key, job_name, job_plan
from reconciler.stored.v1.promotion import store_redeploy

PRODUCT_LABEL = "nvidia.com/gpu.product"


@dataclass(frozen=True)
class Gpus:
    kind: str
    count: int
    resource: str = "nvidia.com/gpu"
    node_selector: Mapping[str, str] | None = None


class KubernetesPlanner:
    """Renders a fleet's manifests. That is slow and a pass plans every submission, so the last plan of each is kept."""

    def __init__(self, settings: Settings, overrides: Mapping[str, File]) -> None:
        assert settings.name is not None
        self.fleet, self.namespace = settings.name, settings.kubernetes.namespace
        self.settings = settings
        self._templates = templates.Templates(overrides)
        self._jobs: dict[str, JobPlan] = {}
        self._services: dict[tuple[str, Role], tuple[object, WorkloadPlan]] = {}

    def pack_job(self, model: Model, quantization: str, artifact: str) -> JobPlan:
        if artifact not in self._jobs:
            args = pack_arguments(model, quantization, self.artifact_uri(artifact), self.settings)
            gpu = self.gpus(None) if self.settings.kubernetes.job.gpu or quantization == CALIBRATED else None
            self._jobs[artifact] = self._job(
                OperationRef("pack", artifact), model, artifact, quantization=quantization, args=args, gpu=gpu
            )
        return self._jobs[artifact]

    def auxiliary_job(self, ref: OperationRef, model: Model, artifact: str, arguments: list[str]) -> JobPlan:
        return self._job(ref, model, artifact, quantization="none", args=arguments, gpu=None)

    def workload(self, submission: Submission, pin: Pin, artifact: str, role: Role = "serving") -> WorkloadPlan:
        slot = submission.id, role
        inputs, known = (submission, pin, artifact, role), self._services.get(slot)
        if known is None or known[0] != inputs:
            known = self._services[slot] = inputs, intern_plan(self._service(*inputs))
        return known[1]

    def artifact_uri(self, artifact: str) -> str:
        return f"{(self.settings.store.url or '').rstrip('/')}/{self.fleet}/{artifact}"

    def is_applied(self, wanted: Document, live: Document) -> bool:
        return wanted is live or all(manifests.holds(wanted[part], live.get(part)) for part in ("metadata", "spec"))

    def gpus(self, kind: str | None, count: int = 1) -> Gpus:
        cluster = self.settings.kubernetes
        known = cluster.gpu_named(kind) if kind else next(iter(cluster.gpus), None)
        name = known.name if known else kind
        if name is None:
            return Gpus("GPU", count)
        by_name = Gpus(name, count, node_selector={PRODUCT_LABEL: name.replace(" ", "-")})
        return Gpus(name, count, known.resource, known.node_selector or by_name.node_selector) if known else by_name

    def _job(self, ref: OperationRef, model: Model, artifact: str, **variables: object) -> JobPlan:
        job = self._render(templates.JOB, model, artifact, **variables)
        job = self._marked(templates.JOB, job, job_name(self.fleet, ref), {labels.ARTIFACT: job_key(ref)})
        pod = job["spec"].get("template")
        if not isinstance(pod, dict):
            raise templates.TemplateError(templates.JOB, None, "the Job has no spec.template")
        pod["metadata"] = self._metadata(templates.JOB, pod, {})
        return job_plan(ref, manifests.pod_gpus(pod.get("spec")), shared(job))

    def _service(self, submission: Submission, pin: Pin, artifact: str, role: Role) -> WorkloadPlan:
        fit = choose_gpus(submission, pin.model.shape, self.settings)
        id, gpu = submission.id, self.gpus(fit.kind, fit.count)
        args = server_arguments(
            submission, tensor_parallel_size=gpu.count, gpu_memory_utilization=GPU_MEMORY_UTILIZATION
        )
        template = templates.INFERENCE_SERVICE
        service = self._render(template, pin.model, artifact, submission=submission, args=args, env=SERVER_ENV, gpu=gpu)
        predictor = service["spec"].get("predictor")
        if not isinstance(predictor, dict):
            raise templates.TemplateError(template, None, "the InferenceService has no spec.predictor")
        unbounded = {key: value for key, value in predictor.items() if key not in manifests.REPLICA_BOUNDS}
        hash = workload_hash(
            artifact, store_redeploy(submission.redeploy, role), service["spec"] | {"predictor": unbounded}
        )
        name = names.workload_name(self.fleet, id, hash, self.namespace)
        notes = {labels.SUBMISSION: id, labels.ARTIFACT: artifact, labels.SERVICE_HASH: hash}
        service = self._marked(template, service, name, notes)

        address = self._render(templates.ADDRESS, pin.model, artifact, submission=submission, service=name)
        address = self._marked(templates.ADDRESS, address, names.address_name(self.fleet, id), {labels.SUBMISSION: id})
        counts = {gpu.kind: count} if (count := manifests.pod_gpus(predictor)) else {}
        gpus = manifests.workload_gpus(service)
        return WorkloadPlan(name, hash, id, pin, artifact, gpus, counts, shared(service), shared(address), role)

    def _render(self, template: str, model: Model, artifact: str, **variables: object) -> Document:
        # Of the model only what a file can state, so that `render` needs no network to give the loop's manifests.
        return self._templates.render(
            template,
            fleet=self.fleet,
            kubernetes=self.settings.kubernetes,
            model={"repo": model.repo, "commit": model.commit},
            artifact={"key": artifact, "uri": self.artifact_uri(artifact)},
            **variables,
        )

    def _marked(self, template: str, document: Document, name: str, notes: dict[str, str]) -> Document:
        """No template has a say in whose an object is, or where."""
        # With this, a field that a template no longer sets is a difference too.
        fields = digest(manifests.shape(document))[:10]
        metadata = self._metadata(template, document, notes | {labels.FIELDS: fields})
        return {
            "apiVersion": document.get("apiVersion"),
            "kind": document["kind"],
            "metadata": {"name": name, "namespace": self.namespace} | metadata,
            "spec": document["spec"],
        }

    def _metadata(self, template: str, document: Document, notes: dict[str, str]) -> Document:
        ours = {
            "labels": {"app.kubernetes.io/managed-by": "reconciler", labels.FLEET: self.fleet},
            "annotations": notes,
        }
        metadata = {}
        for part, values in ours.items():
            written = dig(document, "metadata", part) or {}
            if not isinstance(written, dict) or not all(isinstance(value, str) for value in written.values()):
                raise templates.TemplateError(template, None, f"every value of metadata.{part} must be text, in quotes")
            if written or values:
                metadata[part] = written | values
        return metadata
