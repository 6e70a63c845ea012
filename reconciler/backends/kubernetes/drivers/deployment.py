"""A workload as a plain Deployment, for clusters without KServe. The loop makes its Service and its autoscaler."""

from reconciler.backends.kubernetes import labels
from reconciler.backends.kubernetes.drivers.driver import Driver, Server, has_current_pods
from reconciler.backends.kubernetes.labels import annotation, dig, name_of
from reconciler.core.types.plans import Document
from reconciler.spec.submission import Serving

# On the Deployment and not on its pods, so that a change restarts nothing.
_LEAST, _MOST, _AUTOSCALER = "reconciler/min-replicas", "reconciler/max-replicas", "reconciler/autoscaler"


class DeploymentDriver(Driver):
    kind = "Deployment"
    template = "deployment.yaml.j2"
    pod_path = ("spec", "template", "spec")
    pod_label = labels.WORKLOAD

    def bounds(self, document: Document) -> tuple[int, int]:
        written = (annotation(document, key) for key in (_LEAST, _MOST))
        least, most = (int(bound) if bound.isdecimal() else 1 for bound in written)
        return least, max(least, most)

    def hashed(self, spec: Document) -> Document:
        return {key: value for key, value in spec.items() if key != "replicas"}

    def completed(self, manifest: Document, serving: Serving, autoscaler: str) -> Document:
        """Gives the pods the Deployment's labels and annotations, as KServe does."""
        metadata, spec, selector = manifest["metadata"], manifest["spec"], {self.pod_label: name_of(manifest)}
        noted = {key: value for key, value in metadata["annotations"].items() if key != labels.FIELDS}
        of_pods = {
            "labels": (dig(spec, "template", "metadata", "labels") or {}) | metadata["labels"] | selector,
            "annotations": (dig(spec, "template", "metadata", "annotations") or {}) | noted,
        }
        scaling = {_LEAST: str(serving.replicas), _MOST: str(serving.max_replicas), _AUTOSCALER: autoscaler}
        return manifest | {
            "metadata": metadata | {"annotations": metadata["annotations"] | scaling},
            "spec": spec
            | {
                "replicas": serving.replicas,
                "selector": {"matchLabels": selector},
                "template": spec["template"] | {"metadata": of_pods},
            },
        }

    def companion_kinds(self, document: Document) -> list[str]:
        least, most = self.bounds(document)
        autoscaler = "ScaledObject" if annotation(document, _AUTOSCALER) == "keda" else "HorizontalPodAutoscaler"
        return ["Service", *super().companion_kinds(document), *[autoscaler] * (most > least)]

    def as_compared(self, live: Document) -> Document:
        least, most = self.bounds(live)
        scaled = least < (dig(live, "spec", "replicas") or 0) <= most
        return live | {"spec": live["spec"] | {"replicas": least}} if scaled else live

    def as_written(self, manifest: Document, live: Document | None) -> Document:
        least, most = self.bounds(manifest)
        replicas = min(max(dig(live, "spec", "replicas") or 0, least), most)
        return manifest if replicas == least else manifest | {"spec": manifest["spec"] | {"replicas": replicas}}

    def pod_names(self, workload: str) -> str:
        return f"{workload}-.+"

    def is_rolled_out(self, server: Server) -> bool:
        return has_current_pods(server.object)
