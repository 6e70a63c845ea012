"""The command as a controller: it follows a git remote, and has the shipped Role's permissions and no more."""

import json
import signal

import httpx
import pytest
import yaml

from reconciler import hub
from reconciler.sizing.memory import packed_bytes
from tests.checks.server import Server
from tests.cli.user import User, scratch_user, until
from tests.cluster.processes import free_ports
from tests.cluster.scripts import Hangs, Serves
from tests.git.servers import git_daemon
from tests.models import SMOL


@pytest.fixture
def user(site, tmp_path):
    with scratch_user(tmp_path) as user, git_daemon(tmp_path) as served:
        del user.env["HF_HUB_OFFLINE"]
        user.env |= {"NO_PROXY": "127.0.0.1", "RECONCILER_REPO": f"{served}/remote.git"}
        user.init()
        user.git("init", "--quiet", "--bare", "--initial-branch=main", tmp_path / "remote.git")
        user.append("reconciler.yaml", yaml.safe_dump(site.settings))
        yield user


def push(user):
    user.commit()
    user.git("push", "--quiet", user.env["RECONCILER_REPO"], "HEAD:main")


def on_remote(user, *arguments):
    return user.git("-C", user.scratch / "remote.git", *arguments)


def probe(port, path):
    try:
        reply = httpx.get(f"http://127.0.0.1:{port}{path}", trust_env=False)
    except httpx.TransportError:
        return None
    return reply.status_code, reply.text.strip()


def test_a_push_ends_in_a_gated_fp8_service_and_a_deletion_leaves_nothing(site, user):
    user.append(
        "submissions/smol.yaml",
        f"model_repo: {SMOL}\nquantization: fp8\ngates: {{fidelity: {{max_perplexity: 200}}}}\n",
    )
    push(user)
    user("sync")

    record = yaml.safe_load(on_remote(user, "show", "status:status/smol.yaml"))
    assert (record["status"], record["stress"]["requests"], record["stress"]["failed"]) == ("deployed", 3, 0)
    assert 5 < record["fidelity"]["perplexity"] < 100
    assert "smol: deployed" in on_remote(user, "log", "--format=%s", "status")
    assert any(e["reason"] == "Scheduled" and "pack-" in e["involvedObject"]["name"] for e in site.list("Event"))
    assert {resource for _, resource, _ in site.writes()} >= {"jobs", "inferenceservices", "services", "leases"}
    key = record["artifact"]["uri"].removeprefix(f"s3://{site.bucket}/")
    config = json.load(site.minio.client().get_object(Bucket=site.bucket, Key=f"{key}/config.json")["Body"])
    assert config["quantization_config"]["format"] == "float-quantized"
    weights = site.minio.client().head_object(Bucket=site.bucket, Key=f"{key}/model.safetensors")["ContentLength"]
    assert packed_bytes(hub.resolve(SMOL, None, []).shape, "fp8") == pytest.approx(weights, rel=0.02)
    [service] = site.list("InferenceService")
    assert service["metadata"]["name"] == record["serving"]["name"]
    question = {"role": "user", "content": "What is the capital of France?"}
    body = {"model": "smol", "messages": [question], "temperature": 0, "max_tokens": 8}
    assert "Paris" in httpx.post(f"{record['serving']['url']}/v1/chat/completions", json=body, timeout=60).text
    assert "kserve-container" in user("logs", "smol").stdout

    (user.folder / "submissions/smol.yaml").unlink()
    push(user)
    user("sync")
    assert user.records()["smol"]["status"] == "torndown"
    until(lambda: not site.objects())
    assert site.minio.contents(site.bucket) == []


def test_a_second_controller_stands_by_and_takes_over_mid_rollout(site, user, model_folders, tmp_path_factory):
    user.append("reconciler.yaml", f"models: {{folders: ['{model_folders}']}}\n")
    user.append("submissions/a.yaml", "model_repo: acme/tiny\n")
    push(user)
    other = User(tmp_path_factory.mktemp("other"))
    other.env = user.env | {"XDG_STATE_HOME": other.env["XDG_STATE_HOME"]}
    site.script(download=Serves(), server=Hangs())
    ports = free_ports(2)

    with Server(models=["a"]) as server, user.background("run", f"--listen=127.0.0.1:{ports[0]}") as first:
        until(lambda: site.list("Deployment"))
        [service] = site.list("InferenceService")
        with other.background("run", f"--listen=127.0.0.1:{ports[1]}") as second:
            until(lambda: probe(ports[1], "/readyz") == (200, "standing by"))
            assert (probe(ports[0], "/readyz"), probe(ports[1], "/healthz")) == ((200, "leading"), (200, "ok"))

            first.end(signal.SIGKILL)
            site.script(download=Serves(), server=Serves(server.server_port))
            second.wait_for("a: deployed")
            assert probe(ports[1], "/readyz") == (200, "leading")
            assert second.end(signal.SIGTERM) == 0

    assert [each["metadata"]["uid"] for each in site.list("InferenceService")] == [service["metadata"]["uid"]]
    assert [write[:2] for write in site.writes()].count(("patch", "jobs")) == 1
    [lease] = site.list("Lease")
    assert (lease["spec"]["leaseTransitions"], lease["spec"].get("holderIdentity", "")) == (1, "")
