"""The resource types that the backend reads and writes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Kind:
    """A resource type, as it appears in the API's paths."""

    group: str
    version: str
    plural: str
    namespaced: bool = True


JOBS = Kind("batch", "v1", "jobs")
INFERENCE_SERVICES = Kind("serving.kserve.io", "v1beta1", "inferenceservices")
SERVICES = Kind("", "v1", "services")
DEPLOYMENTS = Kind("apps", "v1", "deployments")
PODS = Kind("", "v1", "pods")
EVENTS = Kind("", "v1", "events")
LEASES = Kind("coordination.k8s.io", "v1", "leases")
DISRUPTION_BUDGETS = Kind("policy", "v1", "poddisruptionbudgets")
AUTOSCALERS = Kind("autoscaling", "v2", "horizontalpodautoscalers")
SCALED_OBJECTS = Kind("keda.sh", "v1alpha1", "scaledobjects")

# By a manifest's `kind`.
NAMED = {
    "Job": JOBS,
    "InferenceService": INFERENCE_SERVICES,
    "Service": SERVICES,
    "Deployment": DEPLOYMENTS,
    "PodDisruptionBudget": DISRUPTION_BUDGETS,
    "HorizontalPodAutoscaler": AUTOSCALERS,
    "ScaledObject": SCALED_OBJECTS,
}
