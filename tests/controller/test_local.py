"""The loop with nothing in memory: a Hub on loopback, real jobs, real servers and the real gate."""

import shutil

import httpx
import psutil
import pytest

from reconciler.backends.local.backend import stop_all
from reconciler.controller.observers.tasks import ThreadTasks
from reconciler.controller.platform import connect
from reconciler.controller.state_directory import StateDirectory
from reconciler.git.plumbing.remote import Remote
from tests.controller.rig import Rig
from tests.hub.server import LoopbackHub
from tests.models import SMOL

SMALL = {
    "generation_params": {"max_input_tokens": 96, "max_output_tokens": 8},
    "gates": {"stress": {"requests": 3, "concurrency": 2, "rounds": 1}, "fidelity": {"max_perplexity": None}},
}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with LoopbackHub(tmp_path / "hub-cache") as hub:
        hub.use(monkeypatch)
        yield hub


@pytest.fixture
def rig(tmp_path):
    home = StateDirectory(tmp_path / "state", Remote(str(tmp_path / "fleet")), tmp_path)
    neighbour = home.path / "store/another-fleet" / ("a" * 24) / "weights"
    neighbour.parent.mkdir(parents=True)
    neighbour.touch()
    rig = Rig(
        tmp_path,
        lambda fleet: connect(home, fleet),
        lambda: ThreadTasks(lambda: None),
        foreign=neighbour.exists,
        defaults=SMALL,
        loop={"retries": 1, "backoff_seconds": 0},
    )
    yield rig
    rig.close()
    stop_all(home.live)


def ask(serving, prompt="Hello"):
    body = {"model": serving.model, "prompt": prompt, "max_tokens": 4, "temperature": 0}
    reply = httpx.post(f"{serving.url}/v1/completions", json=body, trust_env=False, timeout=120)
    return reply.raise_for_status().json()["choices"][0]["text"]


def kill(rig, word):
    for process in psutil.process_iter(["cmdline"]):
        line = " ".join(process.info["cmdline"] or ())
        if word in line and str(rig.folder) in line and not line.startswith("/bin/sh"):
            process.kill()


def test_the_real_model_is_packed_in_fp8_served_gated_and_torn_down(rig):
    rig.submit("a", model_repo=SMOL, quantization="fp8")
    rig.settle()

    record = rig.record()
    assert (record.status, record.model_size, record.gates["stress"]["failed"]) == ("deployed", "135M", 0), (
        record.message
    )
    assert record.artifact.bytes < 0.7 * 2 * record.model_num_parameters
    assert "Paris" in ask(record.serving, "London is the capital of England. The capital of France is")

    rig.delete("a")
    rig.settle()
    assert (rig.live.workloads, rig.platform.store.list()) == ({}, {})


def test_updates_cost_what_they_must_and_a_failed_one_leaves_the_old_answering(rig, hub, tiny_model):
    hub.publish("acme/tiny", tiny_model)
    rig.submit("a", "b")
    assert rig.settle()["start_job"] == 1
    first = rig.record().serving

    rig.submit("a", generation_params={"temperature": 0.7})
    assert rig.settle().keys() == {"gate", "promote", "record"}
    promoted = rig.live.addresses["a"]

    rig.submit("a", formatter={"response_template": "Bot:"}, gates={"stress": {"max_p50_seconds": 1e-6}})
    assert rig.settle().keys() == {"gate", "record"}
    assert (rig.standing(), rig.live.addresses["a"]) == (("failed", "TooSlow"), promoted)
    assert ask(rig.record().serving) == ask(first)

    # The old service is ready all along, and that is not taken for the new one's readiness.
    requests = len(hub.requests)
    rig.submit("a", redeploy=1)
    effects = rig.settle()
    assert (effects["start_job"], effects["start_workload"], rig.record().gates["stress"]["failed"]) == (0, 1, 0)
    assert rig.record().serving.name != first.name
    assert sum(size for _, _, size in hub.requests[requests:]) < (tiny_model / "model.safetensors").stat().st_size

    # A service that is already gone is no reason to fail its teardown.
    rig.delete("a", "b")
    stop_all(rig.folder / "state/live")
    rig.settle()
    assert {rig.record(id).status for id in "ab"} == {"torndown"}


def test_each_bad_model_fails_with_its_cause_and_the_good_one_goes_on(rig, hub, tiny_model, tmp_path):
    pickled = shutil.copytree(tiny_model, tmp_path / "pickled")
    (pickled / "model.safetensors").rename(pickled / "pytorch_model.bin")
    for repo, folder in {"tiny": tiny_model, "gated": tiny_model, "pickled": pickled}.items():
        hub.publish(f"acme/{repo}", folder)
    hub.gated.add("acme/gated")
    for id in ("tiny", "gated", "pickled", "missing"):
        rig.submit(id, model_repo=f"acme/{id}")
    rig.submit("long", generation_params={"max_input_tokens": 4096})
    rig.settle()

    assert {id: entry.record.reason for id, entry in rig.repository.status.entries.items()} == {
        "tiny": "Deployed",
        "gated": "ModelGated",
        "pickled": "PickledWeights",
        "missing": "ModelNotFound",
        "long": "ContextTooLong",
    }
    assert "2048" in rig.record("long").message
    assert not any("Traceback" in entry.record.message for entry in rig.repository.status.entries.values())


def test_a_job_that_keeps_being_killed_fails_and_leaves_nothing(rig, hub, tiny_model):
    hub.publish("acme/tiny", tiny_model)
    rig.submit("a", quantization="fp8")
    rig.run_until(lambda _: kill(rig, " pack ") or rig.record().status == "failed")
    rig.settle()

    assert (rig.standing(), rig.counts["start_job"]) == (("failed", "JobDied"), 2)
    assert "killed" in rig.record().message
    assert rig.platform.store.list() == {}


def test_a_laptop_serves_from_s3_and_empties_it(rig, minio, bucket, model_folders):
    rig.configure(store={"url": f"s3://{bucket}/models"}, models={"folders": [str(model_folders)]})
    rig.submit("a")
    rig.settle()
    assert rig.standing() == ("deployed", "Deployed")
    assert f"models/test/{rig.record().artifact.key}/model.safetensors" in minio.contents(bucket)
    rig.delete("a")
    rig.settle()
    assert minio.contents(bucket) == []
