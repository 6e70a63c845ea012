"""A fleet's objects in the cluster, as one pass sees them.

KServe copies our labels and annotations to what it makes, and people copy manifests. So an object is ours only if
its name is also the one that its annotations lead to.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, lru_cache

from reconciler.backends.kubernetes import labels
from reconciler.backends.kubernetes.client import api, kinds
from reconciler.backends.kubernetes.client.informer import Informer
from reconciler.backends.kubernetes.diagnosis.pods import seconds
from reconciler.backends.kubernetes.diagnosis.runs import created, is_going
from reconciler.backends.kubernetes.drivers import DRIVERS
from reconciler.backends.kubernetes.drivers.driver import Server, service_name
from reconciler.backends.kubernetes.labels import annotation, dig, name_of
from reconciler.backends.kubernetes.routes import route_in
from reconciler.backends.kubernetes.sleeps import sleeper_in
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
    """What a fleet owns. `jobs` has the latest try last, and `remnants` the pods of deleted workloads."""

    jobs: dict[OperationRef, list[Document]] = field(default_factory=dict)
    job_pods: dict[str, list[Document]] = field(default_factory=dict)
    servers: dict[str, Server] = field(default_factory=dict)
    remnants: dict[str, list[Document]] = field(default_factory=dict)
    addresses: dict[str, Document] = field(default_factory=dict)
    routes: dict[str, Document] = field(default_factory=dict)
    sleeps: dict[str, Document] = field(default_factory=dict)


def try_name(name: str, plan_digest: str, attempt: Attempt) -> str:
    """A Job's template cannot be changed, so each try is a Job of its own."""
    return f"{name}-{plan_digest[:6]}-{attempt.retries + attempt.outages}"


class Objects:
    """Where a fleet's objects are read. What grows with the fleet comes from watches, once it follows them."""

    def __init__(self, cluster: api.Api, fleet: str, workload_kind: str) -> None:
        self.api, self.fleet = cluster, fleet
        self._ours, self._workload_kind = f"{labels.FLEET}={fleet}", kinds.NAMED[workload_kind]
        # Without the companions that KServe makes. An informer makes no request until it is read.
        companion = f"{self._ours},!{labels.PREDICTOR}"
        self.informers = {kind: Informer(cluster, kind, companion) for kind in kinds.NAMED.values()}
        for kind in (kinds.INFERENCE_SERVICES, kinds.JOBS, kinds.DEPLOYMENTS, kinds.PODS):
            self.informers[kind] = Informer(cluster, kind, self._ours)

    def read(self, kind: kinds.Kind) -> list[Document]:
        """A cluster that lacks a CRD has no such objects. That is a fault only if the fleet's workloads are of it."""
        try:
            return self.informers[kind].read()
        except api.CrdMissing:
            if kind == self._workload_kind:
                raise
            return []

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
        jobs = self.api.list(kinds.JOBS, labels=self._ours)
        self.informers[kinds.JOBS].read()  # keeps the watch going that wakes the loop
        return jobs, self.api.list(kinds.PODS, labels=f"{self._ours},{labels.JOB}") if jobs else []


def take_inventory(objects: Objects) -> Inventory:
    fleet, found, read = objects.fleet, Inventory(), cache(objects.read)

    def workload_of(document: Document) -> str:
        id, hash = annotation(document, labels.SUBMISSION), annotation(document, labels.SERVICE_HASH)
        return _workload_name(fleet, id, hash, objects.api.namespace)

    @cache
    def companions(kind: str) -> dict[str, Document]:
        by_workload = ((_label(each, labels.WORKLOAD), each) for each in read(kinds.NAMED[kind]))
        return {name: each for name, each in by_workload if name and name_of(each) == service_name(name)}

    applied = [(driver, each) for driver in DRIVERS.values() for each in read(kinds.NAMED[driver.kind])]
    for address in read(kinds.SERVICES):
        if name_of(address) == _address_name(fleet, id := annotation(address, labels.SUBMISSION)):
            found.addresses[id] = address
        elif route := route_in(fleet, address):
            found.routes[route] = address
        elif sleeper := sleeper_in(fleet, address):
            found.sleeps[sleeper] = address
    _add_jobs(found, fleet, *objects.jobs())

    deployments = {_label(each, labels.PREDICTOR) or name_of(each): each for each in read(kinds.DEPLOYMENTS)}
    pods_of: defaultdict[str, list[Document]] = defaultdict(list)
    for pod in read(kinds.PODS):
        if (name := _label(pod, labels.PREDICTOR) or _label(pod, labels.WORKLOAD)) and name == workload_of(pod):
            pods_of[name].append(pod)

    for driver, live in applied:
        if (name := name_of(live)) == workload_of(live):
            deployment = deployments.get(name)
            is_its_own = deployment is not None and (
                deployment is live or live["metadata"]["uid"] in _owners(deployment)
            )
            beside = {kind: each for kind in driver.companion_kinds(live) if (each := companions(kind).get(name))}
            found.servers[name] = Server(driver, live, deployment if is_its_own else None, pods_of[name], beside)
    for name in pods_of.keys() - found.servers.keys():
        orphaned = name in deployments and not any(_owners(deployments[name]))
        if not orphaned and (pods := list(filter(_is_leaving, pods_of[name]))):
            found.remnants[name] = pods
    return found


def _add_jobs(found: Inventory, fleet: str, jobs: list[Document], pods: list[Document]) -> None:
    for job in sorted(jobs, key=lambda job: (not is_going(job), created(job), _tries(job))):
        ref, attempt = job_ref(annotation(job, labels.ARTIFACT)), labels.attempt_of(job)
        if ref and attempt and name_of(job) == try_name(job_name(fleet, ref), annotation(job, labels.PLAN), attempt):
            found.jobs.setdefault(ref, []).append(job)
    for pod in pods:
        for owner in _owners(pod):
            found.job_pods.setdefault(owner, []).append(pod)


def _label(document: Document, key: str) -> str | None:
    value: str | None = dig(document, "metadata", "labels", key)
    return value


def _tries(job: Document) -> int:
    attempt = labels.attempt_of(job) or Attempt()
    return attempt.retries + attempt.outages


def _owners(document: Document) -> Iterator[str]:
    return (owner["uid"] for owner in document["metadata"].get("ownerReferences", ()))


def _is_leaving(pod: Document) -> bool:
    due = seconds(pod["metadata"].get("deletionTimestamp"))
    return any(_owners(pod)) if due is None else time.time() < due + OVERDUE_SECONDS
