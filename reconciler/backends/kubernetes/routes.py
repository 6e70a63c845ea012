"""Routes on a cluster: a Service without endpoints holds each one's split, and the gateway's pods have the counters."""

from reconciler.backends.gateways import Gateway
from reconciler.backends.kubernetes import labels
from reconciler.backends.kubernetes.client import kinds
from reconciler.backends.kubernetes.client.api import Api
from reconciler.backends.kubernetes.client.informer import Informer
from reconciler.backends.kubernetes.labels import annotation, dig, name_of
from reconciler.core.names import address_name
from reconciler.core.types.plans import Document
from reconciler.spec.route import route_id

GATEWAY_PODS = "app.kubernetes.io/name=reconciler-gateway"
COUNTERS_PORT = "counters"
_KEPT: Document = {
    "metadata": dict.fromkeys(("name", "deletionTimestamp")),
    "spec": {"containers": {"ports": None}},
    "status": dict.fromkeys(("podIP", "conditions")),
}


def route_manifest(fleet: str, namespace: str, name: str) -> Document:
    """The gateway watches the fleet's Services already, so it sees a new split at once and needs no further rights."""
    metadata = {
        "name": address_name(fleet, route_id(name)),
        "namespace": namespace,
        "labels": {labels.FLEET: fleet, "app.kubernetes.io/managed-by": "reconciler"},
        "annotations": {labels.ROUTE: name},
    }
    return {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"clusterIP": "None"}}


def route_in(fleet: str, service: Document) -> str | None:
    """The route whose address a Service is. A copy under another name is nobody's."""
    name = annotation(service, labels.ROUTE)
    return name if name and name_of(service) == address_name(fleet, route_id(name)) else None


def gateway_pods(cluster: Api) -> Informer:
    """An informer, since the loop looks for the gateways several times a second while a workload may sleep."""
    return Informer(cluster, kinds.PODS, GATEWAY_PODS, _KEPT)


def gateways_in(pods: list[Document]) -> list[Gateway]:
    found = []
    for pod in pods:
        if host := dig(pod, "status", "podIP"):
            ports = (port for container in pod["spec"]["containers"] for port in container.get("ports", ()))
            port = next((each["containerPort"] for each in ports if each.get("name") == COUNTERS_PORT), None)
            conditions = {each["type"]: each["status"] for each in dig(pod, "status", "conditions") or ()}
            ready = conditions.get("Ready") == "True" and not dig(pod, "metadata", "deletionTimestamp")
            found.append(Gateway(f"pod {name_of(pod)}", host, port, ready))
    return found
