"""A fleet's first day on a real node. `make test-node` runs these in order; only the server and the GPU are stand-ins.

With NODE_FIXTURES=1, the statuses of the pods that fail are written to tests/backends/kubernetes/statuses.
"""

import hashlib
import json
import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.node.images import ROOT
from tests.node.install import BUCKET, EMPTY_REGISTRY, NAMESPACE, installed

TINY = {"model_repo": "acme/tiny"}
OURS = "reconciler/fleet=node"
STATUSES = ROOT / "tests/backends/kubernetes/statuses"
FAULTS = {"oom": "OutOfMemory", "crash": "CrashLoop", "evicted": "Evicted", "missing": "ImageNotFound"}
# A patch for two submissions alone: an image that the registry lacks, and a volume that the server overfills.
PATCH = f"""\
{{% if submission.id == "missing" %}}
spec: {{template: {{spec: {{containers: [{{name: vllm, image: "{EMPTY_REGISTRY}/typo:1"}}]}}}}}}
{{% elif submission.id == "evicted" %}}
spec: {{template: {{spec: {{volumes: [{{name: home, emptyDir: {{sizeLimit: 8Mi}}}}]}}}}}}
{{% endif %}}
"""


@pytest.fixture(scope="module")
def install(tmp_path_factory):
    with installed(tmp_path_factory.mktemp("node")) as made:
        yield made


def chat(client, model="chat"):
    body = {"model": model, "messages": [{"role": "user", "content": "Hello?"}]}
    reply = client.post("/v1/chat/completions", json=body)
    return reply.json()["choices"][0]["message"]["content"] if reply.is_success else f"{reply.status_code} {reply.text}"


def test_the_chart_starts_the_controller_and_the_gateway_under_restricted(install):
    level = install.cluster.get("Namespace", None, NAMESPACE)["metadata"]["labels"][
        "pod-security.kubernetes.io/enforce"
    ]
    deployments = lambda: install.cluster.list("Deployment", NAMESPACE)  # noqa: E731
    install.wait(lambda: all(each["status"].get("readyReplicas") for each in deployments()), "the chart's pods")
    assert (level, {each["metadata"]["name"] for each in deployments()}) == (
        "restricted",
        {"reconciler", "reconciler-gateway"},
    )


def test_the_sidecar_delivers_adapters_with_no_restart_and_again_to_a_new_pod(install):
    weights = Path(os.environ["NODE_ADAPTER"], "adapter_model.safetensors").read_bytes()

    def add(id):
        install.push({f"submissions/{id}.yaml": {"model_repo": f"acme/{id}"}})
        record = install.settled(id)
        assert record["status"] == "deployed", record
        return record["serving"]

    def ready_pod(unlike=None):
        for pod in install.cluster.list("Pod", NAMESPACE, OURS):
            name, statuses = pod["metadata"]["name"], pod["status"].get("containerStatuses", ())
            if name.startswith(red["name"]) and name != unlike and statuses and all(each["ready"] for each in statuses):
                assert {each["name"]: each["restartCount"] for each in statuses} == {"mirror": 0, "vllm": 0}
                return name
        return None

    def both_answer_from(pod):
        with install.client() as client:
            said = f"Hello from {pod}. My adapter is {hashlib.sha256(weights).hexdigest()}."
            return [chat(client, id) for id in ("red", "blue")] == [said] * 2

    red = add("red")
    first = ready_pod()
    blue = add("blue")
    assert (blue["name"], ready_pod(), both_answer_from(first)) == (red["name"], first, True)

    install.kubectl("delete", "pod", first, "--grace-period=1")
    second = install.wait(lambda: ready_pod(unlike=first), "the new pod")
    print(log := install.kubectl("logs", second, "--container=mirror"))
    assert "has the store's adapters: 2" in log
    install.wait(lambda: both_answer_from(second), "kube-proxy")

    for id in ("red", "blue"):
        install.push({f"submissions/{id}.yaml": {"model_repo": f"acme/{id}", "state": "torndown"}})
    install.wait(lambda: red["name"] not in install.kubectl("get", "pods"), "the end of their workload")


def test_a_commit_is_packed_fetched_gated_and_answers_through_the_gateway(install):
    install.push({"submissions/chat.yaml": TINY})
    record = install.settled("chat")
    assert (record["status"], record["artifact"]["packer"], record["stress"]["failed"]) == ("deployed", "streaming", 0)
    assert "holds acme/tiny" in install.kubectl("logs", f"deployment/{record['serving']['name']}", "--container=fetch")
    assert install.git("log", "-1", "--format=%s", "status") == "chat: deployed"
    with install.client() as client:
        assert chat(client).startswith(f"Hello from {record['serving']['name']}-")


def test_an_update_and_a_scale_down_under_steady_traffic_fail_no_request(install):
    before, replies, stop = install.record("chat"), [], threading.Event()

    def call():
        with install.client() as client:
            while not stop.wait(0.2):
                replies.append(chat(client))

    def pods():
        return [pod["metadata"]["name"] for pod in install.cluster.list("Pod", NAMESPACE, OURS)]

    with ThreadPoolExecutor(3) as pool:
        callers = [pool.submit(call) for _ in range(3)]
        try:
            install.push({"submissions/chat.yaml": TINY | {"redeploy": 1, "serving": {"replicas": 2}}})
            after = install.settled("chat", unlike=before)
            new = after["serving"]["name"]
            assert [name.startswith(new) for name in pods()].count(True) == 2
            assert new in install.kubectl("get", "poddisruptionbudgets")
            install.wait(lambda: len(pods()) == 2, "the end of the old pod")
            install.push({"submissions/chat.yaml": TINY | {"redeploy": 1}})
            install.wait(lambda: len(pods()) == 1, "the scale-down")
        finally:
            stop.set()
        for caller in callers:
            caller.result()
    print(f"{len(replies)} requests, answered by {len(set(replies))} pods")
    assert [reply for reply in replies if not reply.startswith("Hello from")] == []
    assert (before["serving"]["name"] in replies[0], new in replies[-1]) == (True, True)


def test_real_faults_reach_the_record_with_their_reasons(install):
    seen = {}

    def all_have_ended():
        for pod in install.cluster.list("Pod", NAMESPACE, OURS):
            if (id := pod["metadata"].get("annotations", {}).get("reconciler/submission")) in FAULTS:
                kept = {key: pod["metadata"][key] for key in ("name", "creationTimestamp")}
                if "deletionTimestamp" not in pod["metadata"]:
                    seen.setdefault(id, {})[kept["name"]] = {"metadata": kept, "status": pod["status"]}
        return all(install.record(id).get("status") == "failed" for id in FAULTS)

    (install.work / "manifests/deployment.yaml.j2").write_text(PATCH)
    install.push({f"submissions/{id}.yaml": TINY for id in FAULTS})
    install.wait(all_have_ended, "the four failures")
    for id in FAULTS:
        print(id, install.record(id)["message"])
    assert {id: install.record(id)["reason"] for id in FAULTS} == FAULTS
    assert "was told to crash" in install.record("crash")["message"]
    if os.environ.get("NODE_FIXTURES"):
        STATUSES.mkdir(exist_ok=True)
        for id, pods in seen.items():
            (STATUSES / f"{id}.json").write_text(json.dumps(list(pods.values()), indent=2) + "\n")


def test_deleting_the_files_leaves_nothing(install):
    install.push({f"submissions/{id}.yaml": TINY | {"state": "torndown"} for id in FAULTS})
    install.wait(lambda: all(install.record(id)["status"] == "torndown" for id in FAULTS), "the teardowns")
    install.push({"submissions/chat.yaml": None})
    install.wait(lambda: install.record("chat")["reason"] == "FileDeleted", "the deletion")
    kinds = "deployments,replicasets,pods,jobs,services,endpointslices,poddisruptionbudgets,horizontalpodautoscalers"
    install.wait(lambda: not install.kubectl("get", kinds, "--selector", OURS, "--output=name"), "the objects' end")
    install.wait(lambda: not install.minio.contents(BUCKET), "the weights' end")
    with install.client() as client:
        assert re.match("404|410|503", chat(client))
