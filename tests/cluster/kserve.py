"""A stand-in for KServe's controller in Standard mode, with the quirks of its status."""

import threading

from tests.cluster.api import ApiError
from tests.cluster.container import now
from tests.cluster.injector import LABEL, Injector
from tests.cluster.predictor import children
from tests.cluster.watches import Watched, key

FINALIZER = "inferenceservice.finalizers"
NO_KNATIVE = "It is not possible to use Knative deployment mode when Knative Services are not available"


class KServe:
    def __init__(self, cluster, stack):
        self._cluster = cluster
        self._lock, self._wake = threading.Lock(), threading.Event()
        self._dirty, self._paused, self._rejected = set(), set(), set()
        self._written = {}
        Injector(cluster, stack)
        kinds = ("Deployment", "Service", "HorizontalPodAutoscaler", "Pod")
        self._seen = {kind: Watched(cluster, kind, self._child_changed) for kind in kinds}
        self._seen["InferenceService"] = Watched(cluster, "InferenceService", lambda doc: self._mark(key(doc)))
        for watched in self._seen.values():
            cluster.threads.repeat(watched.follow)
        cluster.threads.repeat(self._step)

    def pause(self, namespace):
        """From its return, nothing in the namespace is written: no child, no status, no finalizer."""
        with self._lock:
            self._paused.add(namespace)

    def resume(self, namespace):
        self._paused.discard(namespace)
        self._mark(*(each for each in list(self._seen["InferenceService"].objects) if each[0] == namespace))

    def _child_changed(self, doc):
        if name := doc["metadata"].get("labels", {}).get(LABEL):
            self._mark((doc["metadata"]["namespace"], name))

    def _mark(self, *keys):
        self._dirty.update(keys)
        self._wake.set()

    def _step(self):
        self._wake.wait(0.2)
        self._wake.clear()
        for each in list(self._dirty):
            self._dirty.discard(each)
            try:
                with self._lock:
                    inference = self._seen["InferenceService"].objects.get(each)
                    if inference and each[0] not in self._paused:
                        self._reconcile(inference)
            except Exception as error:
                self._dirty.add(each)
                if not isinstance(error, ApiError):
                    raise

    def _reconcile(self, inference):
        meta = inference["metadata"]
        others = [name for name in meta.get("finalizers", []) if name != FINALIZER]
        finalizers = others if "deletionTimestamp" in meta else sorted([*others, FINALIZER])
        if sorted(finalizers) != sorted(meta.get("finalizers", [])):
            patch = {"metadata": {"finalizers": finalizers, "resourceVersion": meta["resourceVersion"]}}
            self._cluster.patch("InferenceService", *key(inference), patch)
        elif "deletionTimestamp" in meta:
            return
        elif meta.get("annotations", {}).get("serving.kserve.io/deploymentMode") != "Standard":
            self._warn(inference, "ServerlessModeRejected", NO_KNATIVE)
        else:
            status = self._converge(inference)
            if status != inference.get("status"):
                self._cluster.replace("InferenceService", inference | {"status": status}, status=True)

    def _converge(self, inference):
        namespace, name = key(inference)
        deployment = self._seen["Deployment"].objects.get((namespace, f"{name}-predictor"), {})
        # The status tells of the Deployment as it was before this write, and so lags behind the spec.
        seen = deployment.get("status", {})
        available = readiness(seen)
        try:
            if not inference["spec"]["predictor"].get("containers"):
                raise ApiError(422, "the stand-in for KServe has no serving runtimes; give spec.predictor.containers")
            for child in children(inference, deployment.get("spec", {}).get("replicas", 0)):
                self._write(child)
        except ApiError as error:
            if error.code not in (400, 422):
                raise
            message = f"fails to reconcile predictor: {error.message}"
            self._warn(inference, "InternalError", message)
            available = {"status": "False", "reason": "ReconcileFailed", "message": message}
        pods = [
            pod
            for pod in list(self._seen["Pod"].objects.values())
            if pod["metadata"]["namespace"] == namespace and pod["metadata"].get("labels", {}).get(LABEL) == name
        ]
        return status_of(inference, available, seen.get("observedGeneration"), pods)

    def _write(self, child):
        kind = child["kind"]
        present = self._seen[kind].objects.get(key(child))
        if not present:
            written = self._cluster.create(key(child)[0], child)
        elif self._written.get(present["metadata"]["uid"]) != (child, present["spec"]):
            kept = {n: v for n, v in present["metadata"].get("annotations", {}).items() if n.startswith("deployment.")}
            metadata = present["metadata"] | child["metadata"]
            metadata["annotations"] = metadata["annotations"] | kept
            written = self._cluster.replace(kind, {"metadata": metadata, "spec": child["spec"]})
        else:
            return
        self._written[written["metadata"]["uid"]] = (child, written["spec"])

    def _warn(self, inference, reason, message):
        meta = inference["metadata"]
        if (meta["uid"], message) not in self._rejected:
            about = {"kind": "InferenceService"} | {field: meta[field] for field in ("namespace", "name", "uid")}
            event = {"kind": "Event", "metadata": {"generateName": f"{meta['name']}-"}, "involvedObject": about}
            event |= {"type": "Warning", "reason": reason, "message": message, "lastTimestamp": now()}
            self._cluster.create(meta["namespace"], event)
            self._rejected.add((meta["uid"], message))


def readiness(status):
    """The condition of a Deployment that KServe reports as `Ready`."""
    found = {each["type"]: each for each in status.get("conditions", [])}
    available, progressing = found.get("Available", {}), found.get("Progressing", {})
    if found.get("ReplicaFailure", {}).get("status") == "True":
        return found["ReplicaFailure"] | {"status": "False"}
    if available.get("status") == "False":
        return available
    if progressing.get("status") == "False" or progressing.get("reason") == "NewReplicaSetAvailable":
        return progressing
    return available


def status_of(inference, available, deployment_generation, pods):
    namespace, name = key(inference)
    before = inference.get("status", {})
    ready = {"status": available.get("status", "Unknown")}
    if ready["status"] == "False":
        ready |= {field: available[field] for field in ("reason", "message")}
    wanted = {"IngressReady": ready, "PredictorReady": ready, "Ready": ready}
    wanted["Stopped"] = {"status": "False", "severity": "Info"}
    since = {(each["type"], each["status"]): each.get("lastTransitionTime") for each in before.get("conditions", [])}
    conditions = [
        {"type": kind, "lastTransitionTime": since.get((kind, fields["status"])) or now()} | fields
        for kind, fields in wanted.items()
    ]
    status = before | {"conditions": conditions, "deploymentMode": "Standard"}
    if deployment_generation:
        # The Deployment's, which moves with its scale and its annotations too.
        status["observedGeneration"] = deployment_generation
    model = {"transitionStatus": "InProgress", "states": {"activeModelState": "", "targetModelState": "Pending"}}
    if ready["status"] == "True":
        url = f"http://{name}-predictor.{namespace}.svc.cluster.local"
        status |= {"address": {"url": url}, "url": url}
        model = {"transitionStatus": "UpToDate", "states": {"activeModelState": "Loaded", "targetModelState": "Loaded"}}
    elif failure := next(_failures(pods), None):
        states = {"activeModelState": "", "targetModelState": "FailedToLoad"}
        model = {"transitionStatus": "BlockedByFailedLoad", "states": states, "lastFailureInfo": failure}
    # Merged, so that lastFailureInfo outlives a recovery.
    return status | {"modelStatus": before.get("modelStatus", {}) | model}


def _failures(pods):
    for pod in pods:
        for container in pod["status"].get("initContainerStatuses", []) + pod["status"].get("containerStatuses", []):
            ended = container["state"].get("terminated") or container["lastState"].get("terminated")
            if ended and ended["exitCode"] and "running" not in container["state"]:
                yield {"reason": "ModelLoadFailed", "exitCode": ended["exitCode"], "message": ended.get("message", "")}
