"""A fleet's objects in the cluster, as one pass sees them.

KServe copies our labels and annotations to what it makes, and people copy manifests. So an object is ours only if
its name is also the one that its annotations lead to.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache

from reconciler.backends.kubernetes import labels
from reconciler.backends.kubernetes.client import api
from reconciler.backends.kubernetes.client.informer import Informer
from reconciler.backends.kubernetes.diagnosis.pods import seconds
from reconciler.backends.kubernetes.diagnosis.runs import Predictor, created, is_going
from reconciler.backends.kubernetes.labels import annotation, dig, name_of
from reconciler.core import names
from reconciler.core.types.plans import Document
from reconciler.core.types.refs import OperationRef
from reconciler.core.types.world import Attempt
from reconciler.stored.v1.jobs import job_name, job_ref

# A pod that outstays its grace period by this much is on a node that is gone, and holds nothing up.
OVERDUE_SECONDS = 60
_workload_name = lru_cache(maxsize=20_000)(names.workload_name)
_address_name = lru_cache(maxsize=20_000)(names.address_name)


@dataclass
class Inventory:
    """What a fleet owns. `jobs` has the latest try last, and `remnants` the pods of deleted InferenceServices."""

    jobs: dict[OperationRef, list[Document]] = field(default_factory=dict)
    job_pods: dict[str, list[Document]] = field(default_factory=dict)
    predictors: dict[str, Predictor] = field(default_factory=dict)
    remnants: dict[str, list[Document]] = field(default_factory=dict)
    addresses: dict[str, Document] = field(default_factory=dict)


def try_name(name: str, plan_digest: str, attempt: Attempt) -> str:
    """A Job's template cannot be changed, so each try is a Job of its own."""
    return f"{name}-{plan_digest[:6]}-{attempt.retries + attempt.outages}"


class Objects:
    """Where a fleet's objects are read. What grows with the fleet comes from watches, once it follows them."""

    def __init__(self, cluster: api.Api, fleet: str) -> None:
        self.api, self.fleet = cluster, fleet
        self._ours = f"{labels.FLEET}={fleet}"
        kinds = (api.INFERENCE_SERVICES, api.JOBS, api.DEPLOYMENTS, api.PODS)
        self.informers = {kind: Informer(cluster, kind, self._ours) for kind in kinds}
        # Without those that KServe makes.
        self.informers[api.SERVICES] = Informer(cluster, api.SERVICES, f"{self._ours},!{labels.PREDICTOR}")

    def follow(self, wake: Callable[[], None]) -> None:
        for informers in self.informers.values():
            informers.follow(wake)

    def close(self) -> None:
        for informers in self.informers.values():
            informers.close()

    def jobs(self) -> tuple[list[Document], list[Document]]:
        """With their pods, by lists in this order: a Job that is seen to fail before its pod is loses the cause.

        They are few, and this one request of every pass proves that the cluster still answers and admits us.
        """
        jobs = self.api.list(api.JOBS, labels=self._ours)
        self.informers[api.JOBS].read()  # keeps the watch going that wakes the loop
        return jobs, self.api.list(api.PODS, labels=f"{self._ours},{labels.JOB}") if jobs else []


def take_inventory(objects: Objects) -> Inventory:
    cluster, fleet = objects.api, objects.fleet

    def listed(kind: api.Kind) -> list[Document]:
        return objects.informers[kind].read()

    def our_service(document: Document) -> str:
        id, hash = annotation(document, labels.SUBMISSION), annotation(document, labels.SERVICE_HASH)
        return _workload_name(fleet, id, hash, cluster.namespace)

    found = Inventory()
    services = {name: s for s in listed(api.INFERENCE_SERVICES) if (name := name_of(s)) == our_service(s)}
    for address in listed(api.SERVICES):
        if name_of(address) == _address_name(fleet, id := annotation(address, labels.SUBMISSION)):
            found.addresses[id] = address
    jobs, job_pods = objects.jobs()
    for job in sorted(jobs, key=lambda job: (not is_going(job), created(job), _tries(job))):
        ref, attempt = job_ref(annotation(job, labels.ARTIFACT)), labels.attempt_of(job)
        if ref and attempt and name_of(job) == try_name(job_name(fleet, ref), annotation(job, labels.PLAN), attempt):
            found.jobs.setdefault(ref, []).append(job)

    deployments = {dig(d, "metadata", "labels", labels.PREDICTOR): d for d in listed(api.DEPLOYMENTS)}
    pods_of: defaultdict[str, list[Document]] = defaultdict(list)
    for pod in listed(api.PODS):
        if (name := dig(pod, "metadata", "labels", labels.PREDICTOR)) == our_service(pod):
            pods_of[name].append(pod)
    for pod in job_pods:
        for owner in _owners(pod):
            found.job_pods.setdefault(owner, []).append(pod)

    for name, service in services.items():
        deployment = deployments.get(name)
        is_its_own = deployment is not None and service["metadata"]["uid"] in _owners(deployment)
        found.predictors[name] = Predictor(service, deployment if is_its_own else None, pods_of[name])
    for name in pods_of.keys() - services.keys():
        orphaned = name in deployments and not any(_owners(deployments[name]))
        if not orphaned and (pods := list(filter(_is_leaving, pods_of[name]))):
            found.remnants[name] = pods
    return found


def _tries(job: Document) -> int:
    attempt = labels.attempt_of(job) or Attempt()
    return attempt.retries + attempt.outages


def _owners(document: Document) -> Iterator[str]:
    return (owner["uid"] for owner in document["metadata"].get("ownerReferences", ()))


def _is_leaving(pod: Document) -> bool:
    due = seconds(pod["metadata"].get("deletionTimestamp"))
    return any(_owners(pod)) if due is None else time.time() < due + OVERDUE_SECONDS
