"""What differs between the kinds of object that run a server."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from reconciler.backends.kubernetes.labels import dig
from reconciler.backends.kubernetes.rendering import manifests
from reconciler.core.types.plans import Document
from reconciler.faults import Failure
from reconciler.spec.submission import Serving


@dataclass(frozen=True)
class Server:
    """A live workload: the `object` that the loop applied, its Deployment, its pods, and its companions by kind."""

    driver: "Driver"
    object: Document
    deployment: Document | None
    pods: Sequence[Document]
    companions: Mapping[str, Document] = field(default_factory=dict)


def service_name(workload: str) -> str:
    """The Service in front of a workload's pods. Every driver follows KServe, so that a URL needs only the name."""
    return f"{workload}-predictor"


class Driver(ABC):
    """Renders and reads one `kind` of workload.

    `pod_path` leads from the object to its pod's spec. The label `pod_label` has the workload's name on its pods.
    """

    kind: ClassVar[str]
    template: ClassVar[str]
    pod_path: ClassVar[tuple[str, ...]]
    pod_label: ClassVar[str]

    def pod(self, document: Document) -> Document | None:
        found = dig(document, *self.pod_path)
        return found if isinstance(found, dict) else None

    def gpus(self, document: Document) -> int:
        """The GPUs that the workload takes at its maximum number of replicas."""
        return manifests.pod_gpus(self.pod(document)) * self.bounds(document)[1]

    def companion_kinds(self, document: Document) -> list[str]:
        """The kinds of the objects that go with the workload. It owns them, so the cluster deletes them with it."""
        return ["PodDisruptionBudget"] if self.bounds(document)[1] > 1 else []

    def as_compared(self, live: Document) -> Document:
        """A live object less the changes that are an autoscaler's to make."""
        return live

    def as_written(self, manifest: Document, live: Document | None) -> Document:
        """A manifest with the changes that an autoscaler has made to the live object."""
        return manifest

    def refusal(self, server: Server) -> Failure | None:
        """Why the workload's own controller runs no pod for it."""
        return None

    @abstractmethod
    def bounds(self, document: Document) -> tuple[int, int]:
        """The fewest and the most replicas."""

    @abstractmethod
    def hashed(self, spec: Document) -> Document:
        """A rendered spec less its replica bounds, which change in place."""

    @abstractmethod
    def completed(self, manifest: Document, serving: Serving, autoscaler: str) -> Document:
        """Adds to a named manifest whatever ties its pods to it."""

    @abstractmethod
    def pod_names(self, workload: str) -> str:
        """A regular expression for the names of the workload's pods."""

    @abstractmethod
    def is_rolled_out(self, server: Server) -> bool:
        """Whether all its pods run the current spec."""


def has_current_pods(deployment: Document) -> bool:
    status = deployment.get("status", {})
    seen = status.get("observedGeneration") == deployment["metadata"]["generation"]
    return bool(seen and status.get("readyReplicas") and status.get("updatedReplicas") == status.get("replicas"))
