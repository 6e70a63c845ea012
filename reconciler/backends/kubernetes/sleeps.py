"""Sleep notes on a cluster: a Service without endpoints holds each, so they need no further rights."""

from functools import lru_cache

from reconciler.backends.addresses import read_sleep
from reconciler.backends.kubernetes import labels
from reconciler.backends.kubernetes.client import kinds
from reconciler.backends.kubernetes.client.api import Api
from reconciler.backends.kubernetes.labels import annotation, dig, name_of
from reconciler.core.names import address_name
from reconciler.core.types.plans import Document
from reconciler.core.types.sleep import Sleep

LIST_SECONDS = 2


def sleep_manifest(fleet: str, namespace: str, workload: str) -> Document:
    metadata = {
        "name": note_name(fleet, workload),
        "namespace": namespace,
        "labels": {labels.FLEET: fleet, "app.kubernetes.io/managed-by": "reconciler", labels.SLEEPER: workload},
    }
    return {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"clusterIP": "None"}}


def sleeper_in(fleet: str, service: Document) -> str | None:
    """The workload whose note a Service is. A copy under another name is nobody's."""
    workload: str | None = dig(service, "metadata", "labels", labels.SLEEPER)
    return workload if workload and name_of(service) == note_name(fleet, workload) else None


def note_in(workload: str, service: Document) -> Sleep:
    return read_sleep(workload, annotation(service, labels.SLEEP))


def sleeps_in(cluster: Api, fleet: str) -> dict[str, Sleep]:
    """A fleet's notes, by one request that does not wait long."""
    query = {"labelSelector": f"{labels.FLEET}={fleet},{labels.SLEEPER}"}
    services = cluster.request("GET", kinds.SERVICES, query=query, seconds=LIST_SECONDS).get("items") or ()
    return {workload: note_in(workload, each) for each in services if (workload := sleeper_in(fleet, each))}


@lru_cache(maxsize=20_000)
def note_name(fleet: str, workload: str) -> str:
    return address_name(fleet, f"sleep:{workload}")  # no submission's id has a colon
