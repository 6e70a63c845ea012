from collections import Counter

import pytest
import yaml

from tests.cli.user import User
from tests.hub.checkpoints import lora_tensors, write_adapter, write_checkpoint

PINNED = f"model_repo: acme/chat\nrevision: {'c' * 40}\nserving: {{gpu_count: 2}}\n"


@pytest.fixture
def user(tmp_path):
    user = User(tmp_path)
    user.init()
    user.append("submissions/a.yaml", PINNED)
    user.append("submissions/b.yaml", PINNED)
    return user


def kinds(done):
    return [document["kind"] for document in yaml.safe_load_all(done.stdout)]


def test_it_needs_no_cluster_and_no_network_and_prints_a_shared_job_once(user):
    user.append("submissions/off.yaml", PINNED + "state: inactive\n")
    assert kinds(user("render")) == ["Job", "InferenceService", "Service", "InferenceService", "Service"]
    assert kinds(user("render", "off")) == ["Job", "InferenceService", "Service"]


def test_it_prints_nothing_if_a_part_is_missing(user):
    user.append("submissions/b.yaml", "temprature: 1\n")
    done = user("render", expect=1)
    assert (done.stdout, "submissions/b.yaml:4:1" in done.stderr) == ("", True)
    assert 'no submission "aa"' in user("render", "aa", expect=2).stderr


def test_adapters_get_one_server_with_room_for_all_and_a_job_and_an_address_each(tmp_path):
    user = User(tmp_path)
    user.init(models := tmp_path / "models")
    write_checkpoint(models / "acme/base")
    write_adapter(models / "acme/low")
    write_adapter(models / "acme/high", lora_tensors(40), r=40, base_model_name_or_path="/workspace/base")
    user.append("submissions/a.yaml", "model_repo: acme/low\nserving: {replicas: 2}\n")
    user.append("submissions/b.yaml", "model_repo: acme/high\nbase_repo: acme/base\n")
    done = user("render")
    assert Counter(kinds(done)) == {"InferenceService": 1, "PodDisruptionBudget": 1, "Job": 3, "Service": 2}
    assert ("--max-lora-rank=64" in done.stdout, "minReplicas: 2" in done.stdout) == (True, True)
    assert done.stdout.count("--adapter-of=") == 2
