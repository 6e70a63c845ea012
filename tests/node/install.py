"""A fleet installed from the chart on the real node, as docs/install.md has an operator do it."""

import json
import os
import threading
import time
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import yaml

from tests.cluster.processes import until
from tests.git.servers import git_http
from tests.hub.server import LoopbackHub
from tests.minio import Minio
from tests.node.guest import GATEWAY_PORT, HOST, NodeCluster
from tests.node.images import ROOT, run
from tests.tools import tool

NAMESPACE, KEY, BUCKET = "reconciler", "a-key-for-the-gateway", "models"
PATIENCE_SECONDS = 900
# containerd speaks plain HTTP only to localhost, so a NodePort leads from there to the test's registry.
REGISTRY_PORT = 30500
EMPTY_REGISTRY = f"localhost:{REGISTRY_PORT}"
REGISTRY_SERVICE = f"""\
apiVersion: v1
kind: Service
metadata: {{name: registry}}
spec: {{type: NodePort, ports: [{{port: 80, nodePort: {REGISTRY_PORT}}}]}}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {{name: registry, labels: {{kubernetes.io/service-name: registry}}}}
addressType: IPv4
ports: [{{name: "", port: 5000}}]
endpoints: [{{addresses: [{HOST}]}}]
"""


def from_guest(url):
    return url.replace("127.0.0.1", HOST)


class Install:
    def __init__(self, folder, cluster, minio):
        self.cluster, self.minio = cluster, minio
        self.work, self._remote = folder / "fleet", folder / "fleet.git"
        run("git", "init", "--bare", "--initial-branch=main", self._remote)
        run("git", "clone", self._remote, self.work)

    def push(self, files):
        """A value is YAML data, or None to delete the file."""
        for path, data in files.items():
            (self.work / path).parent.mkdir(exist_ok=True)
            (self.work / path).unlink() if data is None else (self.work / path).write_text(yaml.safe_dump(data))
        git = ("git", "-C", self.work, "-c", "user.name=author", "-c", "user.email=author@example.org")
        for arguments in (("add", "--all"), ("commit", "--message=Change the fleet"), ("push", "origin", "HEAD:main")):
            run(*git, *arguments)

    def git(self, *arguments):
        return run("git", "--git-dir", self._remote, *arguments)

    def record(self, id):
        found = self.git("for-each-ref", "refs/heads/status") and self.git("ls-tree", "status", f"status/{id}.yaml")
        return yaml.safe_load(self.git("show", f"status:status/{id}.yaml")) if found else {}

    def wait(self, condition, what):
        try:
            return until(lambda: condition() or time.sleep(1), what, PATIENCE_SECONDS)
        except TimeoutError as error:
            raise AssertionError(f"{error}\n{self.report()}") from None

    def settled(self, id, unlike=None):
        """The record, once it is no longer pending and differs from `unlike`."""
        return self.wait(lambda: (r := self.record(id)).get("status", "pending") != "pending" and r != unlike and r, id)

    def kubectl(self, *arguments):
        return self.cluster.kubectl("--namespace", NAMESPACE, *arguments)

    def report(self):
        return self.kubectl("get", "pods,events") + self.kubectl("logs", "deployment/reconciler", "--tail=50")

    def client(self):
        """Through the gateway's Service, and so through kube-proxy."""
        headers = {"Authorization": f"Bearer {KEY}"}
        return httpx.Client(base_url=f"http://127.0.0.1:{GATEWAY_PORT}", headers=headers, trust_env=False, timeout=120)


@contextmanager
def installed(folder):
    with ExitStack() as stack:
        minio, hub = stack.enter_context(Minio(folder / "minio")), stack.enter_context(LoopbackHub(folder / "hub"))
        git = stack.enter_context(git_http(folder, "bot", "token"))
        stack.enter_context(_empty_registry())
        hub.publish("acme/tiny", Path(os.environ["NODE_MODEL"]))
        for name in ("red", "blue"):
            hub.publish(f"acme/{name}", Path(os.environ["NODE_ADAPTER"]))
        cluster = stack.enter_context(NodeCluster(folder / "cluster", Path(os.environ["NODE_ROOT"])))
        install, endpoint = Install(folder, cluster, minio), {"name": "HF_ENDPOINT", "value": from_guest(hub.url)}
        job = {"spec": {"template": {"spec": {"containers": [{"name": "pack", "env": [endpoint]}]}}}}
        install.push({"reconciler.yaml": settings(), "manifests/job.yaml.j2": job})

        cluster.kubectl("apply", "--filename", ROOT / "manifests/install/namespace.yaml")
        cluster.kubectl("apply", "--filename", "-", input=REGISTRY_SERVICE)
        login = {"url": from_guest(f"http://{git.host}/fleet.git"), "username": "bot", "password": "token"}
        s3 = minio.env | {"AWS_ENDPOINT_URL": from_guest(minio.url)}
        secrets = {"git": login, "gateway-git": login, "s3": s3, "gateway": {"keys": KEY}}
        for name, data in secrets.items():
            cluster.create(
                NAMESPACE, {"kind": "Secret", "metadata": {"name": f"reconciler-{name}"}, "stringData": data}
            )
        repository, _, tag = os.environ["NODE_CONTROLLER_IMAGE"].rpartition(":")
        # Emulation is slow, and the guest has two cores.
        small = {"replicas": 1, "startupSeconds": 600, "resources": {"requests": {"cpu": "100m"}}}
        values = {
            "image": {"repository": repository, "tag": tag},
            "controller": small | {"extraEnv": [endpoint]},
            "gateway": small | {"service": {"type": "NodePort", "nodePort": GATEWAY_PORT}},
        }
        (folder / "values.json").write_text(json.dumps(values))
        helm = (tool("helm"), "--kubeconfig", cluster.kubeconfig, "--namespace", NAMESPACE)
        run(*helm, "install", "reconciler", ROOT / "charts/reconciler", "--values", folder / "values.json")
        yield install


def settings(**kubernetes):
    images = {"job": os.environ["NODE_CONTROLLER_IMAGE"], "vllm": os.environ["NODE_SERVER_IMAGE"]}
    return {
        "name": "node",
        "backend": "kubernetes",
        "store": {"url": f"s3://{BUCKET}/fleets"},
        "kubernetes": {
            "workload": "deployment",
            "gpus": ["NVIDIA L40S"],
            "images": images,
            "service_account": "reconciler-models",
            "secrets": {"s3": "reconciler-s3"},
            "job": {"cpu": 0.1, "memory_gib": 1},
            "server": {"cpu": 0.25, "memory_gib": 1},
        }
        | kubernetes,
        "loop": {"retries": 1, "drain_seconds": 10},
        "defaults": {"quantization": "fp8", "gates": {"stress": {"requests": 5, "concurrency": 2}}},
    }


@contextmanager
def _empty_registry():
    """It answers as a registry that lacks the image."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(404)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 5000), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield
        server.shutdown()
