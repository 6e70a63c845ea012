"""Variants and adapters on the test cluster, with the real loop, a gateway and the CPU engine."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest
import yaml

from tests.adapters import make_adapter
from tests.cli.user import COMMAND, scratch_user
from tests.cluster.processes import free_ports, until
from tests.cluster.scripts import Serves

VARIANTS, ADAPTERS = ["cold", "warm"], ["red", "blue"]
GREEDY = {"messages": [{"role": "user", "content": "Hello"}], "temperature": 0, "max_tokens": 4}


class Fleet:
    def __init__(self, site, user, stack):
        self.site, self.user = site, user
        self.http = stack.enter_context(httpx.Client(trust_env=False, timeout=120))

    def submit(self, files):
        for id, fields in files.items():
            (self.user.folder / f"submissions/{id}.yaml").write_text(yaml.safe_dump(fields))
        self.user.commit()

    def record(self, id):
        path = f"status/{id}.yaml"
        found = self.user.git("for-each-ref", "refs/heads/status") and self.user.git("ls-tree", "status", path)
        return yaml.safe_load(self.user.git("show", f"status:{path}")) if found else {}

    def deployed(self, *ids):
        """The records, once each is deployed."""

        def is_settled(id):
            record = self.record(id)
            assert record.get("status") != "failed", record
            return record.get("status") == "deployed" and record

        return [until(lambda id=id: is_settled(id), id, 240) for id in ids]

    def start_gateway(self):
        """A process of ours, which the loop finds through a pod that has its port."""
        cluster, namespace, (port, counters) = self.site.cluster, self.site.namespace, free_ports(2)
        cluster.kubelet.script(namespace, lambda pod, name: Serves() if name == "gateway" else None)
        command = [*COMMAND, "gateway", f"--listen=127.0.0.1:{port}", f"--counters-listen=127.0.0.1:{counters}"]
        log, self.gateway = self.user.scratch / "gateway.log", f"http://127.0.0.1:{port}"
        process = cluster.processes.start(command, log, env=self.user.env, cwd=self.user.folder)
        until(lambda: self.gateway in log.read_text(), "the gateway")
        secure = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
        secure |= {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
        ports = [{"name": "counters", "containerPort": counters}]
        spec = {"containers": [{"name": "gateway", "image": "reconciler", "ports": ports, "securityContext": secure}]}
        metadata = {"name": "gateway", "labels": {"app.kubernetes.io/name": "reconciler-gateway"}}
        cluster.create(namespace, {"kind": "Pod", "metadata": metadata, "spec": spec})
        self.site.patch("Pod", "gateway", {"status": {"podIP": "127.0.0.1"}}, status=True)
        return process

    def chat(self, url, model):
        reply = self.http.post(f"{url}/v1/chat/completions", json=GREEDY | {"model": model})
        assert reply.is_success, reply.text
        return reply.json()["choices"][0]["message"]["content"]

    def workloads(self):
        return {each["metadata"]["name"] for each in self.site.list("InferenceService")}

    def replicas(self, workload):
        """The URL of each ready pod, by its name."""
        cluster, namespace = self.site.cluster, self.site.namespace
        return {
            name: f"http://127.0.0.1:{cluster.kubelet.find(namespace, name).port(8080)}"
            for pod in cluster.list("Pod", namespace, f"serving.kserve.io/inferenceservice={workload}")
            if (name := pod["metadata"]["name"]) and "deletionTimestamp" not in pod["metadata"]
            if any((each["type"], each["status"]) == ("Ready", "True") for each in pod["status"].get("conditions", ()))
        }

    def starts(self):
        pods = (pod for pod in self.site.list("Pod") if "predictor" in pod["metadata"]["name"])
        return {json.dumps([each["state"] for each in pod["status"]["containerStatuses"]]) for pod in pods}


@pytest.fixture
def fleet(site, tmp_path, tiny_model):
    models = tmp_path / "models"
    shutil.copytree(tiny_model, models / "acme/tiny")
    for seed, id in enumerate(ADAPTERS):
        make_adapter(tiny_model, models / "acme" / id, base_repo="acme/tiny", seed=seed)
    with scratch_user(tmp_path) as user, ExitStack() as stack:
        user.env |= site.env
        user.init(models)
        user.append("reconciler.yaml", yaml.safe_dump(site.settings))
        user.commit()
        made = Fleet(site, user, stack)
        stack.callback(site.cluster.processes.end, made.start_gateway())
        stack.enter_context(user.background("run"))
        yield made


def variant(temperature, **serving):
    return {
        "model_repo": "acme/tiny",
        "generation_params": {"temperature": temperature},
        "serving": {"share": True} | serving,
    }


def adapter(id, **serving):
    return {"model_repo": f"acme/{id}", "serving": serving}


def test_variants_and_adapters_share_two_workloads_outlive_a_pod_and_sleep(fleet, site):
    fleet.submit({"cold": variant(0.1), "warm": variant(0.9), "red": adapter("red", replicas=2)})
    cold, warm, red = (record["serving"] for record in fleet.deployed(*VARIANTS, "red"))
    assert fleet.workloads() == {cold["name"], red["name"]}
    assert cold["name"] == warm["name"] != red["name"]
    with httpx.Client(proxy=site.cluster.proxy_url, timeout=120) as inside:
        assert inside.post(f"{warm['url']}/v1/chat/completions", json=GREEDY | {"model": "warm"}).is_success

    starts = fleet.starts()
    fleet.submit({"blue": adapter("blue")})
    [blue] = (record["serving"] for record in fleet.deployed("blue"))
    assert (blue["name"], fleet.starts()) == (red["name"], starts)

    def replies(url):
        return [fleet.chat(url, model) for model in (red["model"], blue["model"], "shared:tiny")]

    (killed, one), (kept, other) = fleet.replicas(red["name"]).items()
    expected = replies(one)
    assert (len(set(expected)), replies(other)) == (3, expected)
    load = {"lora_name": "a", "lora_path": str(fleet.user.scratch / "models/acme/red")}
    assert fleet.http.post(f"{one}/v1/load_lora_adapter", json=load).status_code == 403

    site.cluster.delete("Pod", site.namespace, killed, gracePeriodSeconds=0)
    [new] = until(lambda: [url for name, url in fleet.replicas(red["name"]).items() if name != kept], "the new pod")
    assert replies(new) == expected
    awake = {id: fleet.chat(fleet.gateway, id) for id in ADAPTERS}
    assert awake["red"] != awake["blue"]

    sleepy = {"replicas": 0, "idle_seconds": 2}
    files = {"cold": variant(0.1, **sleepy), "warm": variant(0.9, **sleepy)}
    fleet.submit(files | {id: adapter(id, **sleepy) for id in ADAPTERS})
    until(lambda: not fleet.workloads(), "sleep")
    asleep = fleet.user.git("rev-parse", "status")
    with ThreadPoolExecutor(1) as client:
        reply, woken = client.submit(fleet.chat, fleet.gateway, "blue"), set()
        until(lambda: woken.update(running := fleet.workloads()) or (reply.done() and not running), "sleep again", 240)
    assert (reply.result(), woken) == (awake["blue"], {red["name"]})
    assert fleet.user.git("rev-parse", "status") == asleep
    assert {fleet.record(id)["status"] for id in (*VARIANTS, *ADAPTERS)} == {"deployed"}
