"""Canaries from end to end on both backends: the loop and two gateways as processes, under steady requests."""

import itertools
import json
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from copy import copy

import psutil
import pytest
import yaml

from tests.checks.server import Server, error
from tests.cli.user import scratch_user, until
from tests.cluster.processes import free_ports
from tests.cluster.scripts import Serves
from tests.gateway.site import Front
from tests.gateway.test_cluster import INSTALL

FILE = "model_repo: acme/tiny\nformatter: {}\ngeneration_params: {max_output_tokens: 2}\n"
CANARY = "canary: {steps: [20, 50], step_seconds: 2, min_requests: %d}\n"


class Local:
    """Real engines. The fault is a server that dies whenever it starts."""

    env = {}  # noqa: RUF012

    def __init__(self, user):
        self._user = user

    def add_gateway(self, name):
        return []

    def remove_gateway(self, name):
        pass

    def harm(self, id):
        for engine in self._user.processes(f"--served-model-name={id}"):
            with suppress(psutil.NoSuchProcess):
                engine.kill()


class OnCluster:
    """Scripted servers behind real Services. The fault is a server that answers 500.

    Each gateway is a process with the gateway's Role, and a Pod that no kubelet runs says where its counters are.
    """

    def __init__(self, user, site, stack):
        self._site, self._harmed = site, set()

        def script(call):
            return error(500, "CUDA error") if call.body["model"] in self._harmed else None

        port = stack.enter_context(Server(script, models=["v1", "v2"])).server_port
        site.script(download=Serves(), server=Serves(port))
        site.cluster.kubectl("apply", "-n", site.namespace, "--validate=false", "-f", INSTALL / "role.yaml")
        self.env = {"KUBECONFIG": str(site.cluster.kubeconfig_for(site.namespace, "reconciler-gateway"))}
        user.env |= site.env
        user.append("reconciler.yaml", yaml.safe_dump(site.settings))

    def add_gateway(self, name):
        [port], site = free_ports(1), self._site
        built = yaml.safe_load_all(site.cluster.kubectl("kustomize", INSTALL))
        [pod] = [each["spec"]["template"] for each in built if each["kind"] == "Deployment"]
        [counters] = [each for each in pod["spec"]["containers"][0]["ports"] if each["name"] == "counters"]
        counters["containerPort"], pod["spec"]["schedulerName"], pod["metadata"]["name"] = port, "none", name
        site.cluster.kubectl(
            "-n", site.namespace, "create", "-f-", input=json.dumps(pod | {"apiVersion": "v1", "kind": "Pod"})
        )
        ready = {"podIP": "127.0.0.1", "conditions": [{"type": "Ready", "status": "True"}]}
        site.patch("Pod", name, {"status": ready}, status=True)
        return [f"--counters-listen=127.0.0.1:{port}"]

    def remove_gateway(self, name):
        self._site.cluster.delete("Pod", self._site.namespace, name)

    def harm(self, id):
        self._harmed.add(id)


@pytest.fixture(params=["local", pytest.param("kubernetes", marks=pytest.mark.cluster)])
def fleet(request, tmp_path, model_folders):
    with ExitStack() as stack:
        site = request.getfixturevalue("site") if request.param == "kubernetes" else None
        user = stack.enter_context(scratch_user(tmp_path))
        user.init(model_folders)
        yield user, OnCluster(user, site, stack) if site else Local(user)


@contextmanager
def gateway(user, backend, name):
    operator = copy(user)
    operator.scratch = user.scratch / name
    operator.scratch.mkdir()
    flags = ["--listen=127.0.0.1:0", "--no-access-log", *backend.add_gateway(name)]
    with operator.background("gateway", *flags, **backend.env) as running:
        running.wait_for("/v1.")
        with closing(Front(re.search(r"(http://\S+)/v1", running.log.read_text())[1])) as front:
            until(lambda: front.http.get("/v1/models/chat").is_success)
            yield running, front


@contextmanager
def steady(fronts):
    """Yields the list of each reply's status and submission."""

    def ask(number):
        for turn in itertools.takewhile(lambda _: not done.wait(0.02), itertools.count()):
            body = {"model": "chat", "messages": [{"role": "user", "content": "Hi"}], "user": f"{number}-{turn}"}
            reply = fronts[number].http.post("/v1/chat/completions", json=body)
            replies.append((reply.status_code, reply.headers.get("X-Submission")))

    done, replies = threading.Event(), []
    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(ask, number) for number in range(len(fronts))]
        try:
            yield replies
        finally:
            done.set()
        for client in clients:
            client.result()


def test_a_good_canary_takes_all_traffic_with_no_failure_and_a_faulty_one_is_rolled_back(fleet):
    def route(text):
        (user.folder / "routes/chat.yaml").write_text(text)
        user.commit()

    def settled_on(id):
        until(lambda: replies[-20:] == [(200, id)] * 20)

    user, backend = fleet
    (user.folder / "routes").mkdir(exist_ok=True)
    for id in ("v1", "v2"):
        user.append(f"submissions/{id}.yaml", FILE)
    route("to: v1\n")
    user("sync")
    with gateway(user, backend, "one") as (_, one), gateway(user, backend, "other") as (second, other):
        with steady([one, other]) as replies:
            route("to: v2\n" + CANARY % 10)
            with user.background("run") as loop:
                loop.wait_for("v2 20%")
                loop.end(signal.SIGKILL)
            user("sync")
            settled_on("v2")
        assert set(replies) == {(200, "v1"), (200, "v2")}
        history = json.loads(user("history", "chat", "--format=json").stdout)
        assert [each["traffic"] for each in history[-3:]] == ["v1 80%, v2 20%", "v1 50%, v2 50%", "v2"]

        with user.background("run") as loop:
            (user.folder / "submissions/v1.yaml").write_text(FILE.replace("tokens: 2", "tokens: 2, temperature: 0.5"))
            route("to: v1\n" + CANARY % 100_000)
            loop.wait_for("v1 20%")
            with steady([one, other]) as replies:
                until(lambda: (200, "v1") in replies)
            second.end(signal.SIGKILL)
            backend.remove_gateway("other")
            with steady([one]) as replies:
                until(lambda: backend.harm("v1") or "RolledBack" in loop.log.read_text())
                replies.append(None)
                settled_on("v2")
    [record] = json.loads(user("status", "chat", "--format=json").stdout)
    assert (record["status"], record["split"]["stable"]) == ("failed", {"v2": 100})
    assert "v1 fails more often than v2" in record["message"]
