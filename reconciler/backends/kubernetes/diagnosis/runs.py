"""Where a Job stands, judged together with its pods, and what that has in common with a workload."""

import time
from collections.abc import Sequence
from dataclasses import replace

from reconciler.backends.kubernetes import labels
from reconciler.backends.kubernetes.diagnosis import pods as diagnosis
from reconciler.backends.kubernetes.diagnosis.pod_logs import PodLogs
from reconciler.backends.kubernetes.diagnosis.pods import condition, seconds
from reconciler.backends.kubernetes.labels import dig
from reconciler.core.types.plans import Document
from reconciler.core.types.world import Attempt, Run
from reconciler.faults import Failure

STUCK_SECONDS = 600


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
        run = replace(run, started=began(pod))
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
        return hindered(run, hindrance)
    return replace(run, progress=logs.progress(pod) if pod else "waiting for its pod")


def report_of(pods: Sequence[Document]) -> str:
    """A job's termination message, which the kubelet gives however its container ended."""
    pod = max(pods, key=created, default=None)
    messages = (dig(container.ending, "message") for container in diagnosis.containers_of(pod or {}))
    return next(filter(None, messages), "")


def hindered(run: Run, failure: Failure) -> Run:
    if failure.kind == "outage":
        return replace(run, started=None, blocked=failure)
    return replace(run, phase="failed", ended=run.started, failure=failure)


def began(pod: Document) -> float:
    """When it got its node or, if later, began the work that counts: a download's earlier tries may be an outage."""
    times = [dig(condition(pod, "PodScheduled", "True"), "lastTransitionTime")]
    first = next((each for each in diagnosis.containers_of(pod) if each.name not in diagnosis.MIRRORS), None)
    if first and (first.name in diagnosis.DOWNLOADERS or not first.restarts):
        times.append(dig(first.status, "state", "running", "startedAt") or dig(first.ending, "startedAt"))
    return max(filter(None, map(seconds, times)), default=created(pod))
