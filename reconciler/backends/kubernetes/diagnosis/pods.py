"""Why a pod does not run, or why it ended, from what the cluster says of it."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime

import msgspec

from reconciler.backends.kubernetes.labels import dig, name_of
from reconciler.backends.logs import with_log
from reconciler.core.types.plans import Document
from reconciler.faults import Failure, Kind

DOWNLOADER = "storage-initializer"
_NO_IMAGE = re.compile(r"not found|manifest unknown|does not exist|name unknown", re.IGNORECASE)
_NO_SECRET = re.compile(r"secrets? \"[^\"]+\" not found|couldn't find key \S+ in Secret", re.IGNORECASE)
_STORE_DOWN = re.compile(
    r"EndpointConnectionError|ConnectTimeout|ReadTimeout|ConnectionClosed|ServiceUnavailable|SlowDown|InternalError"
)
_STORE_REFUSES = re.compile(r"AccessDenied|InvalidAccessKeyId|SignatureDoesNotMatch|ExpiredToken|NoCredentialsError")
_GPU_FULL = re.compile(
    r"CUDA out of memory|OutOfMemoryError|No available memory for the cache|than the available KV cache memory"
)


@dataclass(frozen=True)
class Container:
    pod: Document
    status: Document

    @property
    def name(self) -> str:
        return str(self.status["name"])

    @property
    def restarts(self) -> int:
        return int(self.status.get("restartCount", 0))

    @property
    def ending(self) -> Document | None:
        """How its latest finished run ended."""
        ending: Document | None = dig(self.status, "state", "terminated") or dig(self.status, "lastState", "terminated")
        return ending

    @property
    def runs(self) -> bool:
        return dig(self.status, "state", "running") is not None


# The log of a container's latest finished run.
LastLog = Callable[[Container], str]


def containers_of(pod: Document) -> Iterator[Container]:
    for part in ("initContainerStatuses", "containerStatuses"):
        yield from (Container(pod, status) for status in dig(pod, "status", part) or ())


def condition(document: Document | None, kind: str, status: str) -> Document | None:
    conditions = dig(document, "status", "conditions") or ()
    return next((c for c in conditions if (c.get("type"), c.get("status")) == (kind, status)), None)


def seconds(timestamp: str | None) -> float | None:
    return datetime.fromisoformat(timestamp).timestamp() if timestamp else None


def why_not_created(said: str) -> Failure:
    """A quota or Pod Security refuses the pod, not the Job or Deployment, whose controller goes on trying."""
    said = re.sub(r'^(\(combined from similar events\): )?(Error creating: )?(pods "[^"]*" is forbidden: )?', "", said)
    if "exceeded quota" in said:
        advice = "It starts when there is room. Set kubernetes.gpu_budget within the quota, so that the loop queues."
        return Failure("outage", "OverQuota", f"The namespace's ResourceQuota has no room: {said}. {advice}")
    if _NO_SECRET.search(said):
        return _secret_missing(said)
    kind: Kind = "terminal" if "violates PodSecurity" in said or "is invalid" in said else "outage"
    advice = "Mend the namespace, the settings or the template."
    return Failure(kind, "PodRefused", f"The cluster refuses its pod: {said}. {advice}")


def why_not_started(pod: Document) -> Failure | None:
    """An outage is what the cluster gets past by itself once the cause is gone."""
    if waiting := condition(pod, "PodScheduled", "False"):
        said = (waiting.get("message") or waiting.get("reason") or "").partition(" preemption:")[0].rstrip(".")
        advice = "It starts when a node has room. Add or free one, or change serving.gpu or gpu_count."
        return Failure("outage", "Unschedulable", f"No node can take its pod: {said}. {advice}")
    for container in containers_of(pod):
        reason = dig(container.status, "state", "waiting", "reason")
        said = (dig(container.status, "state", "waiting", "message") or reason or "").rstrip(".")
        image = container.status.get("image")
        pulling = reason in ("ErrImagePull", "ImagePullBackOff")
        if reason in ("InvalidImageName", "ErrImageNeverPull") or (pulling and _NO_IMAGE.search(said)):
            advice = "Mend kubernetes.images in reconciler.yaml, or push the image and raise redeploy."
            return Failure("terminal", "ImageNotFound", f"There is no image {image}: {said}. {advice}")
        if pulling:
            advice = "Check the registry, and the pull secrets of kubernetes.service_account."
            return Failure("outage", "ImagePullFailed", f"The node cannot pull {image}: {said}. {advice}")
        if reason == "CreateContainerConfigError":
            message = f"The node cannot set its container up: {said}. Mend the cause, and it starts."
            return _secret_missing(said) if _NO_SECRET.search(said) else Failure("outage", "PodRefused", message)
    return None


def why_job_ended(kind: str, pod: Document, log: LastLog) -> Failure | None:
    """Why the pod of a job of this `kind` has failed, or None if it has not."""
    container = next((c for c in containers_of(pod) if c.ending and c.ending.get("exitCode")), None)
    if container is None and dig(pod, "status", "phase") != "Failed":
        return None
    if dig(pod, "status", "reason") == "Evicted":
        said = dig(pod, "status", "message")
        return Failure("retry", "Evicted", f"The node evicted the {kind} job: {said} Give it more memory or disk.")
    if container is None or container.ending is None or condition(pod, "DisruptionTarget", "True"):
        return Failure("outage", "Preempted", f"The cluster took the node or the place of {name_of(pod)}.")
    if container.ending.get("reason") == "OOMKilled":
        advice = "Raise kubernetes.job.memory_gib, and memory_limit_gib if it is set."
        return Failure(
            "terminal", "OutOfMemory", with_log(f"The {kind} job ran out of memory. {advice}", log(container))
        )
    try:
        return msgspec.json.decode(container.ending.get("message", ""), type=Failure)
    except msgspec.DecodeError:
        message = f"The {kind} job {_ended(container.ending)}. Raise redeploy to try again."
        return Failure("retry", "JobDied", with_log(message, log(container)))


def why_server_fails(pod: Document, retries: int, log: LastLog) -> Failure | None:
    """The kubelet does the retrying. This tells when it has had its tries, or when more would be of no use."""
    for container in containers_of(pod):
        ending = container.ending
        if ending is None or container.status.get("ready") or (container.name == DOWNLOADER and not ending["exitCode"]):
            continue
        if ending.get("reason") == "OOMKilled":
            advice = "Raise kubernetes.server.memory_gib in reconciler.yaml."
            if container.name == DOWNLOADER:
                advice = "Raise the storage initializer's memory limit in KServe's settings."
            message = f"The container {container.name} ran out of memory. {advice}"
            return Failure("terminal", "OutOfMemory", with_log(message, log(container)))
        deaths = container.restarts + (not container.runs)
        failure = _download_failed(log(container)) if container.name == DOWNLOADER else _crashed(ending, log(container))
        if failure.kind == "terminal" or (failure.kind == "outage" and not container.runs):
            return failure
        if failure.kind == "retry" and deaths > retries and not container.runs:
            return Failure("terminal", failure.reason, failure.message)
    return None


def _download_failed(log: str) -> Failure:
    if _STORE_DOWN.search(log):
        return Failure("outage", "DownloadFailed", with_log("Its pod cannot reach the store, and keeps trying.", log))
    if _STORE_REFUSES.search(log):
        message = "The store refuses its pod, which keeps trying. Check the Secret that kubernetes.secrets.s3 names."
        return Failure("outage", "DownloadFailed", with_log(message, log))
    message = "Its pod could not download the weights. Mend the cause and raise redeploy."
    return Failure("retry", "DownloadFailed", with_log(message, log))


def _crashed(ending: Document, log: str) -> Failure:
    if _GPU_FULL.search(log):
        advice = "Quantize it, raise serving.gpu_count, choose a larger GPU or lower the token limits."
        return Failure("terminal", "GpuOutOfMemory", with_log(f"The model does not fit its GPUs. {advice}", log))
    message = f"The server keeps dying; the last time it {_ended(ending)}. Mend the cause and raise redeploy."
    return Failure("retry", "CrashLoop", with_log(message, log))


def _secret_missing(said: str) -> Failure:
    advice = "Create it in the namespace, or mend kubernetes.secrets in reconciler.yaml."
    return Failure("outage", "SecretMissing", f"Its pod needs a Secret: {said}. {advice}")


def _ended(ending: Document) -> str:
    if ending.get("reason") in ("StartError", "ContainerCannotRun"):
        return f"could not start ({ending.get('message')})"
    return f"ended with exit status {ending.get('exitCode')}"
