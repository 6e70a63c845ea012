"""The release deploys a fleet, and this version takes it over."""

import json
import re
import shutil
from pathlib import Path

import httpx
import pytest

from tests.checks.server import Server
from tests.cli.user import until
from tests.cluster import launch
from tests.cluster.scripts import Serves
from tests.stored.release import ROOT, extract
from tests.witness.fleet import ENGINE, JUDGE, witnessed_fleet

IMPOSSIBLE = {"stress": {"max_p50_seconds": 1e-6, "rounds": 1}}
CHAT = {"profile": True, "gates": {"fidelity": {"max_perplexity": 1e9}}}
STANDINGS = {
    "chat": ("deployed", "Deployed"),
    "judge": ("deployed", "Deployed"),
    "slow": ("failed", "TooSlow"),
    "regressed": ("failed", "TooSlow"),
    "unpackable": ("failed", "JobDied"),
    "inactive": ("inactive", "Inactive"),
    "torndown": ("torndown", "TornDown"),
}


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    return extract(tmp_path_factory.mktemp("release"))


@pytest.fixture
def fleet(tmp_path, model_folders):
    with witnessed_fleet(tmp_path, model_folders) as fleet:
        yield fleet


def deploy(fleet, release):
    fleet.script(real=["chat"], crashes={"--quantization=fp8": "Out of luck."})
    fleet.configure(loop={"max_jobs": 4, "max_rollouts": 8})
    fleet.submit("judge", **JUDGE)
    fleet.submit("chat", **CHAT)
    fleet.submit("slow", gates=IMPOSSIBLE)
    fleet.submit("regressed", "torndown")
    fleet.submit("unpackable", quantization="fp8")
    fleet.submit("inactive", model_repo="acme/other")
    fleet.sync(expect=1, seconds=300)

    fleet.submit("regressed", redeploy=1, gates=IMPOSSIBLE)
    fleet.submit("inactive", model_repo="acme/other", state="inactive")
    fleet.submit("torndown", state="torndown")
    fleet.configure(safety={"scorer": "judge", "samples": 4})
    fleet.sync(expect=1, seconds=300)

    assert {id: fleet.standing(id) for id in STANDINGS} == STANDINGS
    chat = fleet.record("chat")
    assert None not in (chat["fidelity"], chat["family_friendly_score"], chat["best_throughput"]), chat
    assert None not in (fleet.record("regressed")["serving"], fleet.record("inactive")["artifact"])
    assert all(Path(process["code"]).is_relative_to(release) for process in fleet.started("sync") + jobs(fleet))


def jobs(fleet):
    return [process for command in ("pack", "score", "profile") for process in fleet.started(command)]


def ask_through_the_gateway(fleet, id):
    with fleet.user.background("gateway", "--listen=127.0.0.1:0") as gateway:
        gateway.wait_for("/v1.")
        url = re.search(r"(http://\S+/v1)", gateway.log.read_text())[1]
        body = {"model": id, "messages": [{"role": "user", "content": "Hello"}]}
        reply = httpx.post(f"{url}/chat/completions", json=body, trust_env=False, timeout=60)
    assert reply.is_success, reply.text
    assert reply.json()["choices"]


def take_over(fleet, live, requests):
    """`live()` is what must stay as it is, and `requests()` counts those that have reached a server."""

    def everything():
        commit = fleet.user.git("rev-parse", "status")
        return {"status": commit, "jobs": jobs(fleet), "live": live(), "requests": requests()}

    before = everything()
    plan = json.loads(fleet.user("plan", "--format=json").stdout)
    assert (plan["changes"], plan["errors"]) == ([], [])
    fleet.sync(expect=1)
    assert Path(fleet.started("sync")[-1]["code"]).is_relative_to(ROOT / "reconciler")
    assert everything() == before

    ask_through_the_gateway(fleet, "chat")
    assert requests() > before["requests"]


def edit(fleet):
    """One submission gets a new service and another comes back, both from the release's weights."""
    old, packs = fleet.record("chat"), fleet.started("pack")
    fleet.script()
    fleet.submit("chat", redeploy=1)
    fleet.submit("inactive", model_repo="acme/other")
    fleet.sync(expect=1)

    new = fleet.record("chat")
    assert fleet.standing("chat") == fleet.standing("inactive") == ("deployed", "Deployed")
    assert new["serving"]["name"] != old["serving"]["name"]
    assert (new["arena_revision"], fleet.started("pack")) == (old["arena_revision"], packs)
    return old["serving"]["name"]


def roll_once(fleet, templates):
    before, packs = fleet.record("chat"), [each for each in fleet.started("pack") if "fp8" not in str(each)]
    shutil.rmtree(templates)
    fleet.user.commit()
    plan = json.loads(fleet.user("plan", "--format=json").stdout)
    assert {change["id"]: change["action"] for change in plan["changes"]}["chat"] == "restart"
    fleet.sync(expect=1, seconds=300)

    after = fleet.record("chat")
    assert {id: fleet.standing(id) for id in STANDINGS} == STANDINGS
    assert after["serving"]["name"] != before["serving"]["name"]
    assert (after["artifact"], after["arena_revision"]) == (before["artifact"], before["arena_revision"])
    assert [each for each in fleet.started("pack") if "fp8" not in str(each)] == packs


def test_a_local_fleet_is_taken_over_with_no_pack_restart_gate_or_transition(fleet, release):
    def live():
        return {server.pid for server in fleet.user.processes(ENGINE)}, fleet.started(ENGINE), fleet.stored()

    fleet.use_code(release)
    deploy(fleet, release)
    assert len(fleet.user.processes(ENGINE)) == 3

    fleet.use_code(ROOT)
    take_over(fleet, live, lambda: len(fleet.requests()))
    [old] = fleet.user.processes("--served-model-name=chat")
    edit(fleet)
    assert old not in fleet.user.processes(ENGINE)


def test_a_fleet_on_a_cluster_is_taken_over_with_no_pack_restart_gate_or_transition(site, fleet, release, monkeypatch):
    """It has copies of the release's templates. Once those go, the corrected ones roll each service once."""

    def use_code(folder):
        fleet.use_code(folder)
        monkeypatch.setenv("PYTHONPATH", fleet.user.env["PYTHONPATH"])

    def live():
        kinds = ("InferenceService", "Job", "Service", "Deployment", "Pod")
        metadata = [found["metadata"] for kind in kinds for found in site.list(kind)]
        stored = site.minio.client().list_objects_v2(Bucket=site.bucket)["Contents"]
        return {
            "objects": {each["uid"]: (each["name"], each.get("generation")) for each in metadata},
            "writes": [write for write in site.writes() if write[1] != "leases"],
            "stored": {each["Key"]: each["LastModified"] for each in stored},
        }

    # PYTHONPATH stands for the version of the job's image.
    monkeypatch.setattr(launch, "INHERITED", re.compile(f"{launch.INHERITED.pattern}|PYTHONPATH"))
    fleet.user.env |= site.env
    copies = fleet.user.folder / "manifests"
    shutil.copytree(release / "manifests", copies, ignore=shutil.ignore_patterns("install"))
    fleet.configure(**site.settings)
    with Server(models=list(STANDINGS)) as server:
        site.script(download=Serves(), server=Serves(server.server_port))
        use_code(release)
        deploy(fleet, release)
        until(lambda: len(site.list("Deployment")) == 3 and no_orphans(site))

        use_code(ROOT)
        take_over(fleet, live, lambda: len(server.calls))
        roll_once(fleet, copies)
        old = edit(fleet)
    until(lambda: not site.get("InferenceService", old))


def no_orphans(site):
    """Whether the garbage collector has caught up with what was deleted."""
    found = [
        each["metadata"]
        for kind in ("InferenceService", "Job", "Service", "Deployment", "ReplicaSet", "Pod")
        for each in site.list(kind)
    ]
    owners = {owner["uid"] for each in found for owner in each.get("ownerReferences", ())}
    return owners <= {each["uid"] for each in found} and not any("deletionTimestamp" in each for each in found)
