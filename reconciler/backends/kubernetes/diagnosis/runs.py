"""Where a Job or an InferenceService stands, judged together with its pods."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from reconciler.backends.kubernetes import labels
from reconciler.backends.kubernetes.diagnosis import pods as diagnosis
from reconciler.backends.kubernetes.diagnosis.pod_logs import PodLogs
from reconciler.backends.kubernetes.diagnosis.pods import condition, seconds
from reconciler.backends.kubernetes.labels import dig
from reconciler.backends.kubernetes.rendering import manifests
from reconciler.core.types.plans import Document
from reconciler.core.types.world import Attempt, Run
from reconciler.faults import Failure

STUCK_SECONDS = 600
_STOPPED = Failure(
    "outage", "Stopped", "Someone has stopped its InferenceService. Remove the annotation serving.kserve.io/stop."
)


@dataclass(frozen=True)
class Predictor:
    """An InferenceService, and what KServe has made of that very object."""

    service: Document
    deployment: Document | None
    pods: Sequence[Document]


def is_going(document: Document) -> bool:
    return "deletionTimestamp" in document["metadata"]


def stopping(run: Run, document: Document) -> Run:
    """The run of an object that is being deleted. It is blocked once that takes longer than any grace period."""
    metadata = document["metadata"]
    if time.time() < (seconds(metadata["deletionTimestamp"]) or 0) + STUCK_SECONDS:
        return replace(run, phase="stopping")
    finalizers = ", ".join(metadata.get("finalizers", ())) or "none"
    message = f"{metadata['name']} was deleted and has not gone. Check its pods and its finalizers ({finalizers})."
    return replace(run, phase="stopping", blocked=Failure("outage", "DeletionStuck", message))


def created(document: Document) -> float:
    return seconds(document["metadata"]["creationTimestamp"]) or 0.0


def job_run(kind: str, job: Document, pods: Sequence[Document], refusal: str | None, logs: PodLogs) -> Run:
    """Where a job of this `kind` stands. `refusal` is why the cluster would not create its pod."""
    pod = max(pods, key=created, default=None)
    run = Run("running", created(job), attempt=labels.attempt_of(job) or Attempt())
    if pod:
        run = replace(run, started=_began(pod))
    if is_going(job):
        return stopping(run, job)
    if complete := condition(job, "Complete", "True"):
        return replace(run, phase="done", ended=seconds(complete.get("lastTransitionTime")))
    failure = diagnosis.why_job_ended(kind, pod, logs.of_last_run) if pod else None
    if failed := condition(job, "Failed", "True"):
        gone = Failure("retry", "JobDied", f"The {kind} job's pod is gone: {failed.get('message')}.")
        return replace(run, phase="failed", ended=seconds(failed.get("lastTransitionTime")), failure=failure or gone)
    if pod and failure:
        ends = (seconds(dig(container.ending, "finishedAt")) for container in diagnosis.containers_of(pod))
        return replace(run, phase="failed", ended=max(filter(None, ends), default=run.started), failure=failure)
    if hindrance := diagnosis.why_not_started(pod) if pod else refusal and diagnosis.why_not_created(refusal):
        return _hindered(run, hindrance)
    return replace(run, progress=logs.progress(pod) if pod else "waiting for its pod")


def report_of(pods: Sequence[Document]) -> str:
    """A job's termination message, which the kubelet gives however its container ended."""
    pod = max(pods, key=created, default=None)
    messages = (dig(container.ending, "message") for container in diagnosis.containers_of(pod or {}))
    return next(filter(None, messages), "")


def workload_run(predictor: Predictor, retries: int, logs: PodLogs, *, promoted: bool) -> Run:
    service, deployment = predictor.service, predictor.deployment
    run = Run("running", created(service))
    if is_going(service):
        return stopping(run, service)
    pods = [pod for pod in predictor.pods if not is_going(pod) and dig(pod, "status", "phase") != "Failed"]
    ready = condition(service, "Ready", "True")
    # What takes traffic stays ready through scaling and through a rolling change.
    if ready and any(condition(pod, "Ready", "True") for pod in pods) and (promoted or _is_rolled_out(predictor)):
        return replace(run, phase="done", ended=seconds(ready.get("lastTransitionTime")))

    # The deadline runs from when it last had a place to start in.
    lost = (dig(condition(each, "Ready", "False"), "lastTransitionTime") for each in (service, *pods))
    since = [*map(_began, pods), *map(seconds, lost)]
    run = replace(run, started=max(filter(None, since), default=run.started))
    found = [
        diagnosis.why_not_started(pod) or diagnosis.why_server_fails(pod, retries, logs.of_last_run) for pod in pods
    ]
    if not pods and (refused := condition(deployment, "ReplicaFailure", "True")):
        found.append(diagnosis.why_not_created(refused.get("message", "")))
    if condition(service, "Stopped", "True"):
        found = [_STOPPED]
    elif deployment is None and dig(service, "status", "modelStatus", "transitionStatus") == "InvalidSpec":
        said = dig(service, "status", "modelStatus", "lastFailureInfo", "message")
        found = [Failure("terminal", "ManifestRefused", f"KServe refuses it: {said}. Mend the template.")]
    # One replica that is on its way is enough, whatever holds the others up.
    if (hindrances := [failure for failure in found if failure]) and len(hindrances) == len(found):
        return _hindered(run, max(hindrances, key=lambda failure: failure.kind == "terminal"))
    if not pods:
        return replace(run, progress="waiting for its pod" if deployment else "waiting for KServe's controller")
    return replace(run, progress=logs.progress(pods[0]))


def _is_rolled_out(predictor: Predictor) -> bool:
    """`Ready` and `observedGeneration` may speak of an earlier spec, so the Deployment is asked."""
    deployment = predictor.deployment
    if deployment is None:
        return False
    running = {c.get("name"): c for c in manifests.containers(dig(deployment, "spec", "template", "spec"))}
    for wanted in dig(predictor.service, "spec", "predictor", "containers") or ():
        if any(wanted.get(key) != dig(running, wanted.get("name"), key) for key in ("image", "command", "args")):
            return False
    status = deployment.get("status", {})
    seen = status.get("observedGeneration") == deployment["metadata"]["generation"]
    return bool(seen and status.get("readyReplicas") and status.get("updatedReplicas") == status.get("replicas"))


def _hindered(run: Run, failure: Failure) -> Run:
    if failure.kind == "outage":
        return replace(run, started=None, blocked=failure)
    return replace(run, phase="failed", ended=run.started, failure=failure)


def _began(pod: Document) -> float:
    """When it got its node or, if later, began the work that counts: a download's earlier tries may be an outage."""
    times = [dig(condition(pod, "PodScheduled", "True"), "lastTransitionTime")]
    first = next(diagnosis.containers_of(pod), None)
    if first and (first.name == diagnosis.DOWNLOADER or not first.restarts):
        times.append(dig(first.status, "state", "running", "startedAt") or dig(first.ending, "startedAt"))
    return max(filter(None, map(seconds, times)), default=created(pod))
