"""A stand-in for the kubelet. It runs each scheduled pod as processes of this machine and reports as a kubelet does."""

import shutil
import threading
import time
from datetime import datetime
from urllib.parse import parse_qsl, urlsplit

from tests.cluster.api import ApiError
from tests.cluster.container import Container, now
from tests.cluster.control_plane import NODE
from tests.cluster.watches import Server, Watched, key


class Kubelet:
    def __init__(self, cluster, stack):
        self._cluster = cluster
        self.scripts = {}
        self.running = {}
        self.pods = Watched(cluster, "Pod", self._changed)
        server = stack.enter_context(Server(self._answer_log, cluster.certificate))
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": server.server_port}},
        }
        cluster.patch("Node", None, NODE, {"status": status}, status=True)
        cluster.threads.repeat(self.pods.follow)

    def script(self, namespace, function):
        """At each start, `function(pod, container_name)` gives Exits, Hangs or Serves, or None to run for real.

        A missing image or Secret stops the container before the script is asked.
        """
        self.scripts[namespace] = function

    def kill(self, namespace, pod_name, reason=None):
        """SIGKILL for the pod's running containers, whose restart policy then applies."""
        pod = self.find(namespace, pod_name)
        with pod.lock:
            for container in pod.containers:
                container.kill(reason=reason)
        pod.wake.set()

    def evict(self, namespace, pod_name, message):
        """Ends the pod for good, as the eviction manager does."""
        pod = self.find(namespace, pod_name)
        with pod.lock:
            pod.eviction = {"phase": "Failed", "reason": "Evicted", "message": message}
            for container in pod.containers:
                container.stop(force=True)
        pod.wake.set()

    def find(self, namespace, name):
        return self.running[self.pods.objects[namespace, name]["metadata"]["uid"]]

    def _changed(self, doc):
        uid = doc["metadata"]["uid"]
        if pod := self.running.get(uid):
            pod.wake.set()
        elif doc["spec"].get("nodeName") and self.pods.objects.get(key(doc)) is doc:
            pod = self.running[uid] = Pod(self._cluster, self, doc)
            self._cluster.threads.repeat(pod.step)

    def _answer_log(self, request):
        url = urlsplit(request.path)
        query = dict(parse_qsl(url.query))
        match url.path.split("/"):
            case ["", "containerLogs", namespace, pod, name]:
                try:
                    [container] = [each for each in self.find(namespace, pod).containers if each.name == name]
                    lines = container.log(query.get("previous") == "true")
                except (KeyError, FileNotFoundError):
                    request.reply(404, f'pod "{pod}" does not exist'.encode())
                except LookupError as error:
                    request.reply(400, str(error).encode())
                else:
                    lines = lines[max(0, len(lines) - int(query.get("tailLines", len(lines)))) :]
                    since = datetime.fromisoformat(query.get("sinceTime", "1970-01-01T00:00:00Z"))
                    stamp = "%Y-%m-%dT%H:%M:%S.%f000Z " * (query.get("timestamps") == "true")
                    text = b"".join(at.strftime(stamp).encode() + line for at, line in lines if at >= since)
                    request.reply(200, text[: int(query.get("limitBytes", len(text)))])
            case _:
                request.reply(404, b"the stand-in kubelet serves only logs")


class Pod:
    def __init__(self, cluster, kubelet, doc):
        self._cluster, self._kubelet, self._key, self._uid = cluster, kubelet, key(doc), doc["metadata"]["uid"]
        self.namespace = self._key[0]
        self._folder = cluster.folder / "pods" / self._uid[:8]
        self._folder.mkdir(parents=True)
        spec = doc["spec"]
        self._inits = [Container(cluster, doc, each, self._folder, True) for each in spec.get("initContainers", [])]
        self._mains = [Container(cluster, doc, each, self._folder, False) for each in spec["containers"]]
        self.containers = self._inits + self._mains
        self.lock, self.wake = threading.Lock(), threading.Event()
        self.eviction = {}
        self._began, self._deleted, self._reported = now(), None, None

    def port(self, port):
        return next(filter(None, (container.port(port) for container in self._mains)), None)

    def listens_on(self, loopback_port):
        return any(each.listens_on(loopback_port) for each in self._mains)

    def step(self):
        self.wake.clear()
        doc = self._kubelet.pods.objects.get(self._key)
        if not doc or doc["metadata"]["uid"] != self._uid:
            return self._forget()
        deleted = "deletionTimestamp" in doc["metadata"]
        with self.lock:
            if deleted:
                self._stop(doc["metadata"]["deletionGracePeriodSeconds"])
            else:
                waiting_for = [container for container in self._inits if not container.succeeded]
                for container in waiting_for[:1] or self._mains:
                    container.step(self._kubelet.scripts.get(self.namespace))
            status = self._status() | self.eviction
        self._report(doc, status)
        ended = status["phase"] in ("Succeeded", "Failed")
        if ended and deleted and doc["metadata"]["deletionGracePeriodSeconds"]:
            self._cluster.delete("Pod", *self._key, gracePeriodSeconds=0, preconditions={"uid": self._uid})
        self.wake.wait(None if ended else 0.1)
        return False

    def _stop(self, grace):
        self._deleted = self._deleted or time.monotonic()
        for container in self.containers:
            container.stop(force=time.monotonic() - self._deleted >= grace)

    def _forget(self):
        with self.lock:
            self._stop(0)
        shutil.rmtree(self._folder, ignore_errors=True)
        del self._kubelet.running[self._uid]
        return True

    def _phase(self):
        if all(container.succeeded for container in self._mains):
            return "Succeeded"
        if all(each.done for each in self._mains) or any(each.done and not each.succeeded for each in self._inits):
            return "Running" if any("running" in each.state for each in self.containers) else "Failed"
        begun = all("waiting" not in each.state or each.status()["lastState"] for each in self._mains)
        return "Running" if begun else "Pending"

    def _status(self):
        ready = all(container.ready for container in self._mains)
        return {
            "phase": self._phase(),
            "startTime": self._began,
            "initContainerStatuses": [container.status() for container in self._inits],
            "containerStatuses": [container.status() for container in self._mains],
            "conditions": {
                "Initialized": all(container.succeeded for container in self._inits),
                "ContainersReady": ready,
                "Ready": ready,
            },
        }

    def _report(self, doc, status):
        if status == self._reported:
            return
        conditions = {condition["type"]: condition for condition in doc["status"].get("conditions", [])}
        for kind, holds in status["conditions"].items():
            if conditions.get(kind, {}).get("status") != str(holds):
                conditions[kind] = {"type": kind, "status": str(holds), "lastTransitionTime": now()}
                if not holds:
                    unmet = "ContainersNotInitialized" if kind == "Initialized" else "ContainersNotReady"
                    conditions[kind]["reason"] = "PodCompleted" if status["phase"] == "Succeeded" else unmet
        patch = {"metadata": {"uid": self._uid}, "status": status | {"conditions": list(conditions.values())}}
        try:
            self._cluster.patch("Pod", *self._key, patch, status=True)
        except ApiError as error:
            if error.code == 422 and "metadata.uid" not in error.message:
                raise RuntimeError(f"the status of {self._key} was refused") from error
            raise
        self._reported = status
