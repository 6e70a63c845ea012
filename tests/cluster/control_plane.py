"""A real etcd, API server, controller manager and scheduler on loopback, with one node of eight GPUs."""

import json
import os
import secrets
import subprocess
from contextlib import ExitStack
from pathlib import Path

import httpx
import yaml

from tests.cluster.api import Api, path
from tests.cluster.processes import Processes, free_ports, until
from tests.tools import tool

NODE = "gpu-node"
GPU_KIND = "NVIDIA-L40S"
ROOM = {"cpu": "256", "memory": "2Ti", "ephemeral-storage": "4Ti", "pods": "2000", "nvidia.com/gpu": "8"}
AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "Metadata", "verbs": ["create", "update", "patch", "delete", "deletecollection"]}],
}


def crd_files():
    given = os.environ.get("KSERVE_CRD")
    if not given:
        return [Path(__file__).with_name("minimal.crd.yaml")]
    files = [Path(given)] if Path(given).is_file() else sorted(Path(given).glob("*.crd.yaml"))
    if not files:
        raise FileNotFoundError(f"KSERVE_CRD={given} is neither a file nor a folder of *.crd.yaml; mend or unset it")
    return files


class ControlPlane(Api):
    advertised = "127.0.0.1"

    def __init__(self, folder):
        self.folder = Path(folder).resolve()
        self.kubeconfig = self.folder / "kubeconfig"
        self.certificate = self.folder / "certs/apiserver.crt"
        self._etcd_port, self._peer_port, self._port = free_ports(3)
        self.url = f"https://127.0.0.1:{self._port}"
        self._token = secrets.token_hex(16)

    def __enter__(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            self.processes = Processes()
            stack.callback(self.processes.close)
            self._start(stack)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def kubectl(self, *args, input=None):
        command = [tool("kubectl"), f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.folder / 'cache'}", *args]
        done = subprocess.run(command, input=input, text=True, capture_output=True, env={})
        if done.returncode:
            raise RuntimeError(f"kubectl {' '.join(map(str, args))}: {done.stderr}")
        return done.stdout

    def namespace(self):
        name = f"t{secrets.token_hex(3)}"
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.create(None, {"kind": "Namespace", "metadata": {"name": name, "labels": labels}})
        until(lambda: self.get("ServiceAccount", name, "default"), "the default ServiceAccount")
        return name

    def kubeconfig_for(self, namespace, service_account):
        """Its user is system:serviceaccount:<namespace>:<service_account>, which must exist."""
        where = path("ServiceAccount", namespace, service_account, "token")
        token = self.call("POST", where, json={"spec": {"expirationSeconds": 86400}})["status"]["token"]
        return self._write_kubeconfig(self.folder / f"kubeconfig-{namespace}-{service_account}", token, namespace)

    def writes(self, user):
        """(verb, resource, name) of every mutating request that the user has made, refused ones too."""
        lines = (self.folder / "audit.log").read_text().split("\n")[:-1]
        events = (json.loads(line) for line in lines if user in line)
        return [
            (event["verb"], event["objectRef"]["resource"], event["objectRef"].get("name"))
            for event in events
            if event["user"].get("username") == user
        ]

    def stop_api(self):
        self.processes.end(self._api)

    def start_api(self):
        self._api = self._run(
            "kube-apiserver",
            f"--etcd-servers=http://127.0.0.1:{self._etcd_port}",
            f"--secure-port={self._port}",
            "--bind-address=127.0.0.1",
            f"--advertise-address={self.advertised}",
            # Loopback cannot be the endpoint of a Service.
            f"--endpoint-reconciler-type={'none' if self.advertised == '127.0.0.1' else 'lease'}",
            "--cert-dir=certs",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=sa.key",
            "--service-account-signing-key-file=sa.key",
            "--kubelet-preferred-address-types=InternalIP",
            "--audit-policy-file=audit.json",
            "--audit-log-path=audit.log",
            "--audit-log-maxsize=10000",
        )
        until(self._ready, f"the API server, whose log is in {self.folder}")

    def _start(self, stack):
        crds = self._crds()
        subprocess.run(["openssl", "genrsa", "-out", self.folder / "sa.key", "2048"], check=True, capture_output=True)
        (self.folder / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")
        (self.folder / "audit.json").write_text(json.dumps(AUDIT_POLICY))
        self._write_kubeconfig(self.kubeconfig, self._token, "default")
        client, peer = f"http://127.0.0.1:{self._etcd_port}", f"http://127.0.0.1:{self._peer_port}"
        self._run(
            "etcd",
            "--data-dir=etcd",
            "--unsafe-no-fsync",
            f"--listen-client-urls={client}",
            f"--advertise-client-urls={client}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        )
        self.http = None
        self.start_api()
        stack.callback(self.http.close)

        # The garbage collector looks for new kinds only every 30 s, so the CRD goes in before it starts.
        for file in crds:
            self.create(None, yaml.load(file.read_bytes(), yaml.CSafeLoader))
        until(lambda: not crds or self.http.get(path("InferenceService")).is_success, "the CRD")
        self._add_node()
        flags = ["--kubeconfig=kubeconfig", "--secure-port=0", "--leader-elect=false"]
        flags += ["--kube-api-qps=500", "--kube-api-burst=1000"]
        # Nothing renews the node's lease, so the controller that would evict its pods stays off. The autoscaler
        # has no metrics here, and so only keeps a Deployment within its bounds.
        own = ["--controllers=*,-node-lifecycle-controller", "--horizontal-pod-autoscaler-sync-period=1s"]
        own += ["--flex-volume-plugin-dir=volume-plugins", f"--root-ca-file={self.certificate}"]
        self._run("kube-controller-manager", *flags, *own)
        self._run("kube-scheduler", *flags)
        until(lambda: self.get("ServiceAccount", "default", "default"), "the controller manager")

    def _crds(self):
        return crd_files()

    def _add_node(self):
        status = {"allocatable": ROOM, "capacity": ROOM, "conditions": [{"type": "Ready", "status": "True"}]}
        metadata = {
            "name": NODE,
            "labels": {"nvidia.com/gpu.product": GPU_KIND, "nvidia.com/cuda.driver-version.major": "580"},
        }
        self.create(None, {"kind": "Node", "metadata": metadata, "status": status})
        self.patch("Node", None, NODE, {"spec": {"taints": None}})

    def _run(self, name, *flags):
        # Collecting garbage less often saves the API server a fifth of its CPU time.
        env = {"GOGC": "400"}
        return self.processes.start([tool(name), *flags], self.folder / f"{name}.log", cwd=self.folder, env=env)

    def _ready(self):
        if self._api.poll() is not None:
            raise RuntimeError(f"the API server ended: {(self.folder / 'kube-apiserver.log').read_text()[-2000:]}")
        if not self.http:
            # The key is written after the certificate.
            if not self.certificate.with_suffix(".key").exists():
                return False
            self.connect(self.url, self.certificate, self._token)
        try:
            return self.http.get("/readyz").is_success
        except httpx.TransportError:
            return False

    def _write_kubeconfig(self, file, token, namespace):
        cluster = {"server": self.url, "certificate-authority": str(self.certificate)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": namespace}}],
        }
        file.write_text(yaml.safe_dump(config))
        return file
