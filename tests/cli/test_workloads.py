"""`status`, `logs` and `verify` for submissions that share a workload that may sleep, one of them as an adapter."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from reconciler.backends.local.backend import LocalBackend
from reconciler.cli.inspecting.logs import logs_of
from reconciler.cli.inspecting.overview import overview_of
from reconciler.cli.inspecting.views import status_text
from reconciler.controller.state_directory import StateDirectory
from reconciler.core.placement import Placement
from reconciler.core.types.sleep import Sleep
from reconciler.faults import Failure
from reconciler.git.plumbing.remote import Remote
from tests.adapters import make_adapter
from tests.cli.user import closed_port, scratch_user
from tests.controller.conftest import make_rig, rig

__all__ = ["make_rig", "rig"]

SERVING = "serving: {replicas: 0}\n"


@pytest.fixture(scope="module")
def user(tmp_path_factory, tiny_model):
    """Two submissions of one adapter, on a real server."""
    models = tmp_path_factory.mktemp("models")
    make_adapter(tiny_model, models / "acme/lora", base_repo="acme/tiny")
    (models / "acme/tiny").symlink_to(tiny_model)
    with scratch_user(tmp_path_factory.mktemp("workloads")) as user:
        user.init(models)
        for id in "ab":
            user.append(f"submissions/{id}.yaml", f"model_repo: acme/lora\n{SERVING}")
        user.commit()
        user.synced = user("sync").stdout
        yield user


def test_status_logs_and_verify_look_past_the_adapter_to_its_base_and_its_server(user):
    record = user.records()["a"]
    workload, name = record["workload"], record["serving"]["name"]
    assert [workload[key] for key in ("name", "shared_with", "base_repo", "state")] == [name, 1, "acme/tiny", "awake"]
    assert all(cell in user.synced for cell in ("  awake  ", "  acme/tiny  ", f"  {name} with 1  "))
    titles = [line for line in user("logs", "b").stdout.splitlines() if line.startswith("==> ")]
    assert ([title.split()[1] for title in titles], titles[-1]) == (
        ["pack", "pack", "service"],
        f"==> service {name} (live) <==",
    )

    store = Path(record["artifact"]["uri"]).parent
    [weights] = store.glob("*/model.safetensors")
    (weights.parent / "stray").write_text("")
    lines = user("verify", "a", expect=1).stdout.splitlines()
    assert lines[0].endswith("match the manifest")
    assert lines[1] == f"the base of a: the artifact in {weights.parent} is damaged"

    user("down")
    done = user("status", "a")
    assert (yaml.safe_load(done.stdout)["workload"]["state"], done.stderr) == ("asleep", "")


def test_logs_has_the_shared_server_after_a_first_start_that_failed(rig, tmp_path):
    rig.backend.workload_fate = lambda _: Failure("terminal", "ServerDied", "It died.")
    rig.submit("a", model_repo="acme/lora-x8")
    rig.settle()
    (logs := tmp_path / "logs/services").mkdir(parents=True)
    for name in ("tiny", "other"):
        (logs / f"shared:{name}.shared-{name}-1.log").write_text(f"{name} is out of memory\n")
    backend, entry = LocalBackend(tmp_path, rig.backend.planner, lambda _: 0), rig.repository.status.entries["a"]
    assert (entry.record.status, entry.state.promotion) == ("failed", None)
    [log] = logs_of(backend, entry, rig.repository.fleet)
    assert (log.source.title, log.tail(5)[0]) == ("service shared-tiny-1", [(None, "tiny is out of memory")])


@pytest.fixture
def sleeper(rig, tmp_path):
    rig.submit("a", serving={"replicas": 0})
    rig.settle()
    return rig.repository.status, StateDirectory.of(Remote(str(rig.work)), tmp_path, tmp_path / "state")


def test_status_says_why_a_workload_cannot_wake(sleeper, rig):
    status, state_dir = sleeper
    backend = LocalBackend(state_dir.live, rig.backend.planner, lambda _: 0)
    backend.note_sleep(Sleep(rig.record().serving.name, "no room", 1.0, "The budget is full."))
    table, cause = status_text(overview_of(status, state_dir, None)).split("\n\n")
    assert table.splitlines()[1].split()[:5] == ["a", "deployed", "-", "no", "room"]
    assert cause == "a: no room\n  The budget is full."


def test_status_cannot_tell_while_the_cluster_is_out_of_reach(sleeper, tmp_path, monkeypatch):
    status, state_dir = sleeper
    status = replace(status, placement=Placement("test", "kubernetes", "s3://models", "models"))
    with closed_port() as url:
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": url}}],
            "users": [{"name": "u", "user": {"token": "none"}}],
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(config))
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        overview = overview_of(status, state_dir, None)
    assert overview.workloads["a"].state == "unknown"
    assert overview.notes[0].startswith(
        f"note: cannot tell which workloads are asleep: cannot reach the cluster at {url}"
    )
