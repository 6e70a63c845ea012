"""Why a pod does not run, or why it ended, from what the cluster says of it."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime

from reconciler.backends.kubernetes.diagnosis import crashes
from reconciler.backends.kubernetes.labels import dig, name_of
from reconciler.backends.kubernetes.rendering.adapters import MIRROR, PREPARE
from reconciler.backends.logs import with_log
from reconciler.core.types.plans import Document
from reconciler.faults import Failure, Kind

KSERVE_DOWNLOADER = "storage-initializer"
DOWNLOADERS = (KSERVE_DOWNLOADER, "fetch")
MIRRORS = (MIRROR, PREPARE)
_CAUSES = dict.fromkeys(DOWNLOADERS, crashes.download_failed) | dict.fromkeys(MIRRORS, crashes.mirror_failed)
_MORE_MEMORY = {
    KSERVE_DOWNLOADER: "Raise the storage initializer's memory limit in KServe's settings.",
    **dict.fromkeys(MIRRORS, "Raise its memory limit with a patch of the server's template."),
}
_NO_IMAGE = re.compile(r"not found|manifest unknown|does not exist|name unknown", re.IGNORECASE)
_NO_SECRET = re.compile(r"secrets? \"[^\"]+\" not found|couldn't find key \S+ in Secret", re.IGNORECASE)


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
        # The scheduler goes on to list what it could not do about it.
        said = re.split(" no new claims| preemption:", waiting.get("message") or waiting.get("reason") or "")[0]
        advice = "It starts when a node has room. Add or free one with the GPUs, memory and disk that it asks for."
        return Failure("outage", "Unschedulable", f"No node can take its pod: {said.rstrip('.')}. {advice}")
    for container in containers_of(pod):
        reason = dig(container.status, "state", "waiting", "reason")
        said = (dig(container.status, "state", "waiting", "message") or reason or "").rstrip(".")
        image = container.status.get("image")
        if container.name in MIRRORS:
            image = f"{image} for the container {container.name}"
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
    if turned_out := why_turned_out(pod):
        return turned_out
    if container is None or container.ending is None or condition(pod, "DisruptionTarget", "True"):
        return Failure("outage", "Preempted", f"The cluster took the node or the place of {name_of(pod)}.")
    if container.ending.get("reason") == "OOMKilled":
        advice = "Set a higher kubernetes.job.memory_gib, and memory_limit_gib if it is set."
        return Failure(
            "terminal", "OutOfMemory", with_log(f"The {kind} job ran out of memory. {advice}", log(container))
        )
    if known := crashes.reported(container.ending) or crashes.old_driver(container.ending, log(container)):
        return known
    message = f"The {kind} job {crashes.ended(container.ending)}. Raise redeploy to try again."
    return Failure("retry", "JobDied", with_log(message, log(container)))


def why_turned_out(pod: Document) -> Failure | None:
    """Why the kubelet has evicted a pod, or has refused one that the scheduler gave it. None if it has done neither."""
    reason, said = dig(pod, "status", "reason") or "", " ".join((dig(pod, "status", "message") or "").split())
    if reason == "Evicted":
        advice = "Give the nodes more disk or memory, or have the pod request what it uses."
        return Failure("retry", "Evicted", f"The node evicted its pod: {said.rstrip('.')}. {advice}")
    if reason.startswith("OutOf") or reason == "UnexpectedAdmissionError":
        advice = "Check the node, and its GPUs' device plugin."
        return Failure("retry", "NodeRefused", f"The node refused its pod: {said.rstrip('.')}. {advice}")
    return None


def why_server_fails(pod: Document, retries: int, log: LastLog) -> Failure | None:
    """The kubelet does the retrying. This tells when it has had its tries, or when more would be of no use."""
    for container in containers_of(pod):
        ending, downloads = container.ending, container.name in _CAUSES
        if ending is None or container.status.get("ready") or (downloads and not ending["exitCode"]):
            continue
        if ending.get("reason") == "OOMKilled":
            advice = _MORE_MEMORY.get(container.name, "Set a higher kubernetes.server.memory_gib in reconciler.yaml.")
            message = f"The container {container.name} ran out of memory. {advice}"
            return Failure("terminal", "OutOfMemory", with_log(message, log(container)))
        deaths = container.restarts + (not container.runs)
        failure = _CAUSES.get(container.name, crashes.server_crashed)(ending, log(container))
        if failure.kind == "terminal" or (failure.kind == "outage" and not container.runs):
            return failure
        if failure.kind == "retry" and deaths > retries and not container.runs:
            return Failure("terminal", failure.reason, failure.message)
    return None


def _secret_missing(said: str) -> Failure:
    advice = "Create it in the namespace, or mend kubernetes.secrets in reconciler.yaml."
    return Failure("outage", "SecretMissing", f"Its pod needs a Secret: {said}. {advice}")
