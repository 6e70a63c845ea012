"""The Kubernetes backend: a Job for each job, a driver's object for each workload, a Service for each address."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace

from reconciler.backends import Live
from reconciler.backends.addresses import read_promotion, read_split
from reconciler.backends.gateways import Gateway
from reconciler.backends.kubernetes import labels
from reconciler.backends.kubernetes.client import api, kinds
from reconciler.backends.kubernetes.client.writer import Writer
from reconciler.backends.kubernetes.diagnosis import runs
from reconciler.backends.kubernetes.diagnosis.pod_logs import PodLogs
from reconciler.backends.kubernetes.diagnosis.servers import workload_run
from reconciler.backends.kubernetes.drivers import driver_of
from reconciler.backends.kubernetes.drivers.driver import Server, service_name
from reconciler.backends.kubernetes.inventory import Inventory, Objects, take_inventory, try_name
from reconciler.backends.kubernetes.labels import annotation, dig, name_of
from reconciler.backends.kubernetes.logs import ContainerLog, logs_of_pod
from reconciler.backends.kubernetes.rendering import manifests
from reconciler.backends.kubernetes.rendering.planner import KubernetesPlanner
from reconciler.backends.kubernetes.routes import gateway_pods, gateways_in, route_manifest
from reconciler.backends.kubernetes.sleeps import note_in, sleep_manifest
from reconciler.core.types.plans import Document, JobPlan, WorkloadPlan
from reconciler.core.types.refs import OperationRef
from reconciler.core.types.routes import Split
from reconciler.core.types.sleep import Sleep
from reconciler.core.types.world import Address, Attempt, Operation, Promotion, Run, Workload
from reconciler.faults import Terminal
from reconciler.stored.v1.codec import copy_as
from reconciler.stored.v1.jobs import StoredAttempt, decode_report
from reconciler.stored.v1.promotion import StoredPin, load_pin, load_role, store_pin, store_promotion
from reconciler.stored.v1.routes import store_split
from reconciler.stored.v1.sleep import store_sleep


class KubernetesBackend:
    """Runs a fleet in one namespace. It changes only what its last `observe` found to be the fleet's.

    `retries` bounds the restarts of a new server.
    """

    def __init__(self, cluster: api.Api, planner: KubernetesPlanner, retries: int) -> None:
        self.planner = planner
        self._api = cluster
        self._retries = retries
        self._writer = Writer(cluster, planner.fleet)
        self._logs = PodLogs(cluster)
        self._objects = Objects(cluster, planner.fleet, planner.driver.kind)
        self._gateway_pods = gateway_pods(cluster)
        self._seen = Inventory()
        self._live = Live({}, {}, {})
        self._applied: set[str] = set()
        self._blocked_at: dict[str, float] = {}

    def follow(self, wake: Callable[[], None]) -> None:
        """From now on `observe` reads from watches, and each change calls `wake`."""
        self._objects.follow(wake)
        self._gateway_pods.follow(lambda: None)

    def close(self) -> None:
        self._objects.close()
        self._gateway_pods.close()
        self._api.close()

    def gateways(self) -> list[Gateway]:
        return gateways_in(self._gateway_pods.read())

    def observe(self) -> Live:
        seen, before, last = take_inventory(self._objects), self._seen, self._live
        self._logs.forget_unused()
        self._writer.begin_pass()
        addresses = {
            id: last.addresses[id] if self._is_same(before.addresses.get(id), service) else self._address(id, service)
            for id, service in seen.addresses.items()
        }
        promoted = _promoted(addresses)
        moved = promoted ^ _promoted(last.addresses)
        services = {}
        for name, server in seen.servers.items():
            # Only a service that is not ready is also judged by its logs and the time.
            same = before.servers.get(name) == server and name not in moved
            same = same and server.object["metadata"]["uid"] not in self._applied
            known = last.workloads[name] if same and last.workloads[name].run.phase == "done" else None
            services[name] = known or self._service(server, name in promoted)
        services |= {name: _remnant(pods) for name, pods in seen.remnants.items()}
        sleeps = {
            name: last.sleeps[name] if before.sleeps.get(name) is service else note_in(name, service)
            for name, service in seen.sleeps.items()
        }
        self._seen, self._live = seen, Live(self._jobs(seen), services, addresses, sleeps=sleeps)
        self._applied = set()
        splits = {name: read_split(name, annotation(service, labels.SPLIT)) for name, service in seen.routes.items()}
        return Live(self._live.jobs, dict(services), dict(addresses), splits, dict(sleeps))

    def start_job(self, plan: JobPlan, owner: str, attempt: Attempt) -> None:
        name = try_name(name_of(plan.manifest), plan.digest, attempt)
        job = plan.manifest | {"metadata": plan.manifest["metadata"] | {"name": name}}
        # The new try comes first: the count of tries is on the Job, and must survive a kill between the two.
        notes = {labels.PLAN: plan.digest, labels.ATTEMPT: copy_as(StoredAttempt, attempt), labels.SUBMISSION: owner}
        self._apply(kinds.JOBS, job, notes, None)
        self._delete_jobs(plan.ref, but=name)

    def delete_job(self, ref: OperationRef) -> None:
        self._delete_jobs(ref)

    def start_workload(self, plan: WorkloadPlan, attempt: Attempt) -> None:
        """The kubelet restarts a server that dies, so there is never a second try to count."""
        self.update_workload(plan)

    def update_workload(self, plan: WorkloadPlan) -> None:
        known, driver = self._seen.servers.get(plan.name), driver_of(plan.manifest)
        live, companions = (known.object, known.companions) if known else (None, {})
        # The workload tells which companions to look for, so those that it loses go first.
        for kind in companions.keys() - {each["kind"] for each in plan.companions}:
            self._delete(kinds.NAMED[kind], companions[kind])
        # KServe copies annotations to the pods, so a change of one would restart them.
        pin = (live and labels.decoded(live, labels.PIN, StoredPin)) or store_pin(plan.pin, plan.role)
        applied = self._apply(kinds.NAMED[driver.kind], driver.as_written(plan.manifest, live), {labels.PIN: pin}, live)
        owner = {key: plan.manifest[key] for key in ("apiVersion", "kind")}
        owner |= {key: applied["metadata"][key] for key in ("name", "uid")}
        for each in plan.companions:
            owned = each | {"metadata": each["metadata"] | {"ownerReferences": [owner]}}
            try:
                self._apply(kinds.NAMED[each["kind"]], owned, {}, companions.get(each["kind"]))
            except api.CrdMissing as missing:  # only this submission needs it
                raise Terminal(missing.reason, missing.message) from None

    def delete_workload(self, name: str) -> None:
        if server := self._seen.servers.get(name):
            self._delete(kinds.NAMED[server.driver.kind], server.object)

    def promote(self, promotion: Promotion) -> None:
        assert promotion.plan.address is not None
        live = self._seen.addresses.get(promotion.submission.id)
        self._apply(kinds.SERVICES, promotion.plan.address, {labels.PROMOTION: store_promotion(promotion)}, live)

    def withdraw(self, id: str) -> None:
        if address := self._seen.addresses.get(id):
            self._delete(kinds.SERVICES, address)

    def apply_split(self, split: Split) -> None:
        manifest = route_manifest(self.planner.fleet, self._api.namespace, split.name)
        self._apply(kinds.SERVICES, manifest, {labels.SPLIT: store_split(split)}, self._seen.routes.get(split.name))

    def delete_split(self, name: str) -> None:
        if address := self._seen.routes.get(name):
            self._delete(kinds.SERVICES, address)

    def note_sleep(self, sleep: Sleep) -> None:
        manifest = sleep_manifest(self.planner.fleet, self._api.namespace, sleep.workload)
        self._apply(kinds.SERVICES, manifest, {labels.SLEEP: store_sleep(sleep)}, self._seen.sleeps.get(sleep.workload))

    def delete_sleep(self, workload: str) -> None:
        if note := self._seen.sleeps.get(workload):
            self._delete(kinds.SERVICES, note)

    def logs(self, id: str, artifact: str | None) -> list[ContainerLog]:
        seen = take_inventory(self._objects)
        jobs = (
            job
            for ref, tries in seen.jobs.items()
            for job in tries
            if annotation(job, labels.SUBMISSION) == id or (artifact and ref.artifact == artifact)
        )
        pods: list[tuple[Document, str | None]]
        pods = [(pod, None) for job in jobs for pod in seen.job_pods.get(job["metadata"]["uid"], ())]
        for name, server in seen.servers.items():
            if annotation(server.object, labels.SUBMISSION) == id:
                pods += ((pod, name) for pod in server.pods)
        for name, leaving in seen.remnants.items():
            pods += ((pod, name) for pod in leaving if annotation(pod, labels.SUBMISSION) == id)
        return [log for pod, workload in pods for log in logs_of_pod(self._api, pod, workload)]

    def _is_same(self, before: Document | None, now: Document) -> bool:
        return (before is now or before == now) and now["metadata"]["uid"] not in self._applied

    def _jobs(self, seen: Inventory) -> dict[OperationRef, Operation]:
        latest = {ref: tries[-1] for ref, tries in seen.jobs.items()}
        pods = {ref: seen.job_pods.get(job["metadata"]["uid"], []) for ref, job in latest.items()}
        refusals = {} if all(pods.values()) else self._why_no_pods()
        return {
            ref: self._job(ref, job, pods[ref], refusals.get(job["metadata"]["uid"])) for ref, job in latest.items()
        }

    def _job(self, ref: OperationRef, job: Document, pods: list[Document], refusal: str | None) -> Operation:
        report = decode_report(runs.report_of(pods))
        return Operation(
            self._timed(job, runs.job_run(ref.kind, job, pods, refusal, self._logs)),
            annotation(job, labels.SUBMISSION) or None,
            report.result,
            report.checkpoint,
            annotation(job, labels.PLAN),
            manifests.pod_gpus(dig(job, "spec", "template", "spec")),
        )

    def _why_no_pods(self) -> dict[str, str]:
        """By a Job's uid, why the cluster last refused to create its pod."""
        events = self._api.list(kinds.EVENTS, fields="reason=FailedCreate,involvedObject.kind=Job")
        events.sort(key=lambda event: event.get("lastTimestamp") or "")
        return {dig(event, "involvedObject", "uid"): event.get("message", "") for event in events}

    def _service(self, server: Server, promoted: bool) -> Workload:
        service = server.object
        pin = labels.decoded(service, labels.PIN, StoredPin)
        return Workload(
            self._timed(service, workload_run(server, self._retries, self._logs, promoted=promoted)),
            annotation(service, labels.SUBMISSION),
            annotation(service, labels.ARTIFACT),
            load_pin(pin) if pin else None,
            dig(service, "status", "address", "url") or self._url(service_name(name_of(service))),
            server.driver.as_compared(self._writer.as_applied(service)),
            server.driver.gpus(service),
            companions={kind: self._writer.as_applied(each) for kind, each in server.companions.items()},
            role=load_role(pin) if pin else "serving",
        )

    def _timed(self, owner: Document, run: Run) -> Run:
        """The cluster keeps no note of when a hindrance ended, and the time until then is not the deadline's."""
        uid = owner["metadata"]["uid"]
        if run.blocked and run.phase == "running":
            self._blocked_at[uid] = time.time()
        elif run.phase != "running":
            self._blocked_at.pop(uid, None)
        elif run.started is not None:
            return replace(run, started=max(run.started, self._blocked_at.get(uid, 0.0)))
        return run

    def _address(self, id: str, service: Document) -> Address:
        promotion = read_promotion(id, annotation(service, labels.PROMOTION))
        ports = dig(promotion and promotion.plan.address, "spec", "ports") or [{}]
        return Address(
            promotion, self._url(name_of(service), ports[0].get("port", 80)), self._writer.as_applied(service)
        )

    def _url(self, name: str, port: int = 80) -> str:
        return f"http://{name}.{self._api.namespace}.svc.cluster.local{f':{port}' * (port != 80)}"

    def _delete_jobs(self, ref: OperationRef, but: str = "") -> None:
        # In the foreground, so that the Job is seen for as long as its pod may write to the store.
        for job in self._seen.jobs.get(ref, ()):
            if name_of(job) != but:
                self._delete(kinds.JOBS, job, "Foreground")

    def _apply(self, kind: kinds.Kind, manifest: Document, notes: dict[str, object], live: Document | None) -> Document:
        if live:  # an apply that changes nothing still changes what counts as applied
            self._applied.add(live["metadata"]["uid"])
        return self._objects.informers[kind].apply(lambda: self._writer.apply(kind, manifest, notes, live))

    def _delete(self, kind: kinds.Kind, live: Document, propagation: str = "Background") -> None:
        if not runs.is_going(live):
            self._objects.informers[kind].delete(live, propagation)
        self._writer.forget(live)


def _promoted(addresses: Mapping[str, Address]) -> set[str]:
    return {address.promotion.plan.name for address in addresses.values() if address.promotion}


def _remnant(pods: list[Document]) -> Workload:
    """Until its pods are gone, a deleted service holds their GPUs."""
    id, artifact = annotation(pods[0], labels.SUBMISSION), annotation(pods[0], labels.ARTIFACT)
    gpus = sum(manifests.pod_gpus(pod.get("spec")) for pod in pods)
    return Workload(Run("stopping", None), id, artifact, None, "", {}, gpus)
