"""What the local backend runs for a submission."""

from collections.abc import Callable
from dataclasses import dataclass, field

from reconciler.core.commands import SERVER_ENV, pack_arguments, server_arguments
from reconciler.core.digests import workload_hash
from reconciler.core.names import workload_name
from reconciler.core.types.artifact import Model
from reconciler.core.types.plans import Document, JobPlan, Pin, Role, WorkloadPlan
from reconciler.core.types.refs import OperationRef
from reconciler.sizing.fit import Fit, fit_flags
from reconciler.spec.defaults import build_settings
from reconciler.spec.settings import Settings
from reconciler.spec.submission import Submission
from reconciler.stored.v1.jobs import job_key, job_plan
from reconciler.stored.v1.promotion import store_redeploy


@dataclass(frozen=True)
class LocalPlanner:
    """Plans the processes of a local fleet.

    Paths in `settings` are absolute. `gpu_kind` is None where servers run on the CPU.
    """

    fleet: str
    uri: Callable[[str], str]
    settings: Settings = field(default_factory=lambda: build_settings({}))
    gpu_kind: str | None = None

    def pack_job(self, model: Model, quantization: str, artifact: str) -> JobPlan:
        arguments = pack_arguments(model, quantization, self.uri(artifact), self.settings)
        return job_plan(OperationRef("pack", artifact), 0, {"kind": "PackJob", "name": artifact, "args": arguments})

    def auxiliary_job(self, ref: OperationRef, model: Model, artifact: str, arguments: list[str]) -> JobPlan:
        return job_plan(ref, 0, {"kind": "Errand", "name": job_key(ref), "args": arguments})

    def workload(self, submission: Submission, pin: Pin, artifact: str, role: Role = "serving") -> WorkloadPlan:
        gpus = submission.serving.gpu_count or 1
        flags = fit_flags(Fit(self.gpu_kind, gpus), pin.model.shape) if self.gpu_kind else {}
        spec = {"args": server_arguments(submission, {"tensor-parallel-size": gpus, **flags}), "env": SERVER_ENV}
        if submission.serving.takes_adapters:
            spec["adapters_of"] = self.uri(artifact)
        hash = workload_hash(artifact, store_redeploy(submission.redeploy, role), spec)
        name = workload_name(self.fleet, submission.id, hash)
        manifest = {"kind": "Server", "name": name, "model": submission.id, "artifact": artifact, **spec}
        gpu_counts = {self.gpu_kind: gpus} if self.gpu_kind else {}
        return WorkloadPlan(name, hash, submission.id, pin, artifact, gpus, gpu_counts, manifest, None, role)

    def address(self, submission: Submission, model: Model, artifact: str, workload: WorkloadPlan) -> None:
        """An address is a file with the promotion in it, and has no manifest."""

    def replicas(self, manifest: Document) -> tuple[int, int]:
        return 1, 1

    def artifact_uri(self, artifact: str) -> str:
        return self.uri(artifact)

    def is_applied(self, wanted: Document, live: Document) -> bool:
        return wanted == live
