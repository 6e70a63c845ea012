"""The manifests that the Kubernetes backend applies for a submission."""

from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass, replace

import msgspec

from reconciler.backends.kubernetes import labels
from reconciler.backends.kubernetes.client.slimming import shared
from reconciler.backends.kubernetes.drivers import DRIVERS, driver_of
from reconciler.backends.kubernetes.drivers.driver import service_name
from reconciler.backends.kubernetes.labels import dig
from reconciler.backends.kubernetes.rendering import adapters, manifests, templates
from reconciler.core import names
from reconciler.core.commands import SERVER_ENV, pack_arguments, server_arguments
from reconciler.core.digests import digest, workload_hash
from reconciler.core.types.artifact import Model
from reconciler.core.types.plans import Document, JobPlan, Pin, Role, WorkloadPlan, intern_plan
from reconciler.core.types.refs import OperationRef
from reconciler.sizing import pods
from reconciler.sizing.fit import Fit, choose_gpus, fit_flags
from reconciler.sizing.memory import GPU_MEMORY_UTILIZATION
from reconciler.spec.fleet import File
from reconciler.spec.settings import Settings
from reconciler.spec.submission import CALIBRATED, Submission
from reconciler.stored.v1.jobs import job_key, job_name, job_plan
from reconciler.stored.v1.promotion import store_redeploy

PRODUCT_LABEL = "nvidia.com/gpu.product"
# Stands for a workload's name until its hash is known. No file can hold this character.
_UNNAMED = "\0name\0"
# For one owner. A model's shared workloads have one between them, and a plan for each set of replica bounds.
KEPT_PLANS = 16


@dataclass(frozen=True)
class Gpus:
    """The GPUs of one pod, and how it asks for them."""

    kind: str
    count: int
    resource: str = "nvidia.com/gpu"
    node_selector: Mapping[str, str] | None = None


class KubernetesPlanner:
    """Renders a fleet's manifests. That is slow and a pass plans every submission, so the last plans are kept."""

    def __init__(self, settings: Settings, overrides: Mapping[str, File]) -> None:
        assert settings.name is not None
        self.fleet, self.namespace = settings.name, settings.kubernetes.namespace
        self.settings, self.driver = settings, DRIVERS[settings.kubernetes.workload]
        self._templates = templates.Templates(overrides)
        self._jobs: dict[str, JobPlan] = {}
        self._workloads = defaultdict[str, deque[tuple[object, WorkloadPlan]]](lambda: deque(maxlen=KEPT_PLANS))
        self._addresses: dict[str, tuple[object, Document]] = {}
        # A fleet's own template may compute with these two, so they are numbers even where the settings leave them out.
        cluster = settings.kubernetes
        self._cluster = replace(
            cluster,
            job=replace(cluster.job, memory_gib=cluster.job.memory_gib or pods.JOB_MEMORY_GIB),
            server=replace(cluster.server, memory_gib=cluster.server.memory_gib or pods.UNSIZED_SERVER_MEMORY_GIB),
        )

    def pack_job(self, model: Model, quantization: str, artifact: str) -> JobPlan:
        if artifact not in self._jobs:
            self._jobs[artifact] = self._job(
                OperationRef("pack", artifact),
                model,
                artifact,
                quantization=quantization,
                args=pack_arguments(model, quantization, self.artifact_uri(artifact), self.settings),
                gpu=self.gpus(None) if self._cluster.job.gpu or quantization == CALIBRATED else None,
                resources=pods.of_pack_job(model.architecture, model.shape, quantization, self.settings),
            )
        return self._jobs[artifact]

    def auxiliary_job(self, ref: OperationRef, model: Model, artifact: str, arguments: list[str]) -> JobPlan:
        # Publishing downloads the artifact, which is no larger than the model.
        resources = pods.of_job(0, model.size if ref.artifact else 0, self.settings)
        return self._job(ref, model, artifact, quantization="none", args=arguments, gpu=None, resources=resources)

    def workload(self, submission: Submission, pin: Pin, artifact: str, role: Role = "serving") -> WorkloadPlan:
        inputs, kept = (submission, pin, artifact, role), self._workloads[submission.id]
        if (plan := next((plan for known, plan in kept if known == inputs), None)) is None:
            kept.append((inputs, plan := intern_plan(self._workload(*inputs))))
        return plan

    def address(self, submission: Submission, model: Model, artifact: str, workload: WorkloadPlan) -> Document:
        inputs, known = (submission, model, artifact, workload.name), self._addresses.get(submission.id)
        if known is None or known[0] != inputs:
            known = self._addresses[submission.id] = inputs, shared(self._address(*inputs))
        return known[1]

    def replicas(self, manifest: Document) -> tuple[int, int]:
        return driver_of(manifest).bounds(manifest)

    def artifact_uri(self, artifact: str) -> str:
        return f"{(self.settings.store.url or '').rstrip('/')}/{self.fleet}/{artifact}"

    def is_applied(self, wanted: Document, live: Document) -> bool:
        return wanted is live or all(manifests.holds(wanted[part], live.get(part)) for part in ("metadata", "spec"))

    def gpus(self, kind: str | None, count: int = 1) -> Gpus:
        known = self._cluster.gpu_named(kind) if kind else next(iter(self._cluster.gpus), None)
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

    def _workload(self, submission: Submission, pin: Pin, artifact: str, role: Role) -> WorkloadPlan:
        # A workload sleeps by being deleted, so its manifest never says zero.
        submission = replace(submission, serving=replace(submission.serving, replicas=submission.serving.replicas or 1))
        fit = choose_gpus(submission, pin.model.shape, self.settings)
        id, driver, gpu = submission.id, self.driver, self.gpus(fit.kind, fit.count)
        document = self._server(submission, pin.model, artifact, gpu, fit)
        hash = workload_hash(artifact, store_redeploy(submission.redeploy, role), driver.hashed(document["spec"]))
        name = names.workload_name(self.fleet, id, hash, self.namespace)
        notes = {labels.SUBMISSION: id, labels.ARTIFACT: artifact, labels.SERVICE_HASH: hash}
        document = self._marked(driver.template, _named(document, name), name, notes)
        manifest = driver.completed(document, submission.serving, self._cluster.autoscaler)

        address = self._address(submission, pin.model, artifact, name)
        companions = []
        for kind in driver.companion_kinds(manifest):
            template = templates.OF_KIND[kind]
            # The workload's own Service has the ports of the address.
            made = (
                _own_service(address)
                if kind == "Service"
                else self._beside(template, submission, pin.model, artifact, name)
            )
            companions.append(self._marked(template, made, service_name(name), {}, {labels.WORKLOAD: name}))
        return WorkloadPlan(
            *(name, hash, id, pin, artifact, driver.gpus(manifest)),
            gpu_counts={gpu.kind: count} if (count := manifests.pod_gpus(driver.pod(manifest))) else {},
            manifest=shared(manifest),
            address=shared(address),
            role=role,
            companions=tuple(map(shared, companions)),
        )

    def _address(self, submission: Submission, model: Model, artifact: str, workload: str) -> Document:
        service = self._beside(templates.ADDRESS, submission, model, artifact, workload)
        name = names.address_name(self.fleet, submission.id)
        return self._marked(templates.ADDRESS, service, name, {labels.SUBMISSION: submission.id})

    def _beside(self, template: str, submission: Submission, model: Model, artifact: str, workload: str) -> Document:
        """Renders an object that selects a workload's pods."""
        variables = {"selector": {self.driver.pod_label: workload}, "load_query": self._load_query(workload)}
        return self._render(template, model, artifact, submission=submission, service=workload, **variables)

    def _server(self, submission: Submission, model: Model, artifact: str, gpu: Gpus, fit: Fit) -> Document:
        driver, flags = self.driver, {"gpu-memory-utilization": GPU_MEMORY_UTILIZATION, **self._cluster.server.args}
        flags |= fit_flags(fit, model.shape)
        args = server_arguments(submission, {"tensor-parallel-size": gpu.count, **flags})
        takes_adapters = submission.serving.takes_adapters
        document = self._render(
            driver.template,
            model,
            artifact,
            submission=submission,
            adapters=takes_adapters,
            args=[*args, adapters.GUARD_FLAG] if takes_adapters else args,
            env=_server_env(submission),
            gpu=gpu,
            resources=pods.of_server(
                model.shape, submission.quantization, gpu.count, self.settings, submission.serving
            ),
            load_query=self._load_query(_UNNAMED),
        )
        if (pod := driver.pod(document)) is None:
            raise templates.TemplateError(
                driver.template, None, f"the {driver.kind} has no {'.'.join(driver.pod_path)}"
            )
        if takes_adapters and (missing := ", ".join(adapters.missing_from(pod))):
            advice = "Copy them from the packaged template, or make yours a patch of it, which has no kind"
            cause = f"a server of LoRA adapters needs parts that its pod lacks: {missing}. {advice}"
            raise templates.TemplateError(driver.template, None, cause)
        return document

    def _load_query(self, workload: str) -> str:
        """The PromQL for a workload's requests. The queue alone is empty whenever there are enough replicas."""
        pods_of_it = f'{{namespace="{self.namespace}",pod=~"{self.driver.pod_names(workload)}"}}'
        return f"sum(vllm:num_requests_running{pods_of_it}) + sum(vllm:num_requests_waiting{pods_of_it})"

    def _render(self, template: str, model: Model, artifact: str, **variables: object) -> Document:
        return self._templates.render(
            template,
            fleet=self.fleet,
            kubernetes=self._cluster,
            model={"repo": model.repo, "commit": model.commit},
            artifact={"key": artifact, "uri": self.artifact_uri(artifact)},
            **variables,
        )

    def _marked(
        self, template: str, document: Document, name: str, notes: dict[str, str], marks: dict[str, str] | None = None
    ) -> Document:
        """The document with the fleet's name, namespace, labels and annotations, in which no template has a say."""
        # With this, a field that a template no longer sets is a difference too.
        fields = digest(manifests.shape(document))[:10]
        metadata = self._metadata(template, document, notes | {labels.FIELDS: fields})
        metadata["labels"] |= marks or {}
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


def _server_env(submission: Submission) -> dict[str, str]:
    if submission.serving.takes_adapters:
        return SERVER_ENV | adapters.ENV
    # A client of a submission's own Service names the submission, which a shared server has never heard of.
    return SERVER_ENV | ({"VLLM_SKIP_MODEL_NAME_VALIDATION": "1"} if names.is_shared(submission.id) else {})


def _named(document: Document, name: str) -> Document:
    text, placeholder = msgspec.json.encode(document), msgspec.json.encode(_UNNAMED)[1:-1]
    return msgspec.json.decode(text.replace(placeholder, name.encode())) if placeholder in text else document


def _own_service(address: Document) -> Document:
    """The Service that gates and the gateway call. Unlike the address, it is never exposed by a template."""
    target = dig((dig(address, "spec", "ports") or [{}])[0], "targetPort") or 8080
    port = {"name": "http", "port": 80, "targetPort": target, "protocol": "TCP"}
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "spec": {"selector": address["spec"].get("selector"), "ports": [port]},
    }
