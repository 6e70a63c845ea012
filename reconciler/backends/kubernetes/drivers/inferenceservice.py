"""A workload as an InferenceService in KServe's Standard mode. KServe makes its Deployment, Service and autoscaler."""

from reconciler.backends.kubernetes import labels
from reconciler.backends.kubernetes.diagnosis.pods import condition
from reconciler.backends.kubernetes.drivers.driver import Driver, Server, has_current_pods
from reconciler.backends.kubernetes.labels import dig
from reconciler.backends.kubernetes.rendering import manifests
from reconciler.core.types.plans import Document
from reconciler.faults import Failure
from reconciler.spec.submission import Serving

_BOUNDS = ("minReplicas", "maxReplicas")
_STOPPED = Failure(
    "outage", "Stopped", "Someone has stopped its InferenceService. Remove the annotation serving.kserve.io/stop."
)


class InferenceServiceDriver(Driver):
    kind = "InferenceService"
    template = "inferenceservice.yaml.j2"
    pod_path = ("spec", "predictor")
    pod_label = labels.PREDICTOR

    def bounds(self, document: Document) -> tuple[int, int]:
        written = (dig(document, "spec", "predictor", bound) for bound in _BOUNDS)
        least, most = (max(bound, 1) if isinstance(bound, int) else 1 for bound in written)
        return least, max(least, most)

    def hashed(self, spec: Document) -> Document:
        return spec | {"predictor": {key: value for key, value in spec["predictor"].items() if key not in _BOUNDS}}

    def completed(self, manifest: Document, serving: Serving, autoscaler: str) -> Document:
        return manifest  # KServe copies its labels and annotations to the pods

    def pod_names(self, workload: str) -> str:
        return f"{workload}-predictor-.+"

    def is_rolled_out(self, server: Server) -> bool:
        """`Ready` and `observedGeneration` may speak of an earlier spec, so the Deployment is asked too."""
        if (deployment := server.deployment) is None or not condition(server.object, "Ready", "True"):
            return False
        running = {c.get("name"): c for c in manifests.containers(dig(deployment, "spec", "template", "spec"))}
        for wanted in dig(server.object, "spec", "predictor", "containers") or ():
            if any(wanted.get(key) != dig(running, wanted.get("name"), key) for key in ("image", "command", "args")):
                return False
        return has_current_pods(deployment)

    def refusal(self, server: Server) -> Failure | None:
        if condition(server.object, "Stopped", "True"):
            return _STOPPED
        model = dig(server.object, "status", "modelStatus")
        if server.deployment is None and dig(model, "transitionStatus") == "InvalidSpec":
            said = dig(model, "lastFailureInfo", "message")
            return Failure("terminal", "ManifestRefused", f"KServe refuses it: {said}. Mend the template.")
        return None
