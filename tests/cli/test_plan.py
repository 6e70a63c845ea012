import json

import pytest

from tests.cli.user import User

CLUSTER = """\
name: prod
backend: kubernetes
store: {url: "s3://models"}
kubernetes:
  gpus: [{name: NVIDIA L40S, price_per_hour: 2}]
"""
PINNED = f"model_repo: acme/chat\nrevision: {'c' * 40}\n"


@pytest.fixture
def user(tmp_path):
    user = User(tmp_path)
    user.git("init", "--quiet", "--initial-branch=main")
    (user.folder / "submissions").mkdir()
    return user


def test_against_a_base_it_needs_no_cluster_no_hub_and_no_state_folder(user):
    user.append("reconciler.yaml", CLUSTER)
    user.append("submissions/a.yaml", PINNED)
    user.commit()
    user.append("submissions/b.yaml", PINNED + "serving: {max_replicas: 3}\n")
    page = user("plan", "--base", "main", "--format", "markdown").stdout
    assert "| b | start | reuse the weights of a<br>start a workload<br>" in page
    assert "GPU choice is unknown" in page
    assert "| NVIDIA L40S | +1 | +3 | +48.00 (+144.00 at max_replicas) |" in page
    assert "+kind: InferenceService" in page
    assert not (user.scratch / "state").exists()

    user.append("submissions/a.yaml", "temprature: 1\n")
    text = user("plan", "--base", "main", expect=1).stdout
    assert all(part in text for part in ("a: invalid", "submissions/a.yaml:3:1", "keeps serving", "b: start"))
    assert "nowhere" in user("plan", "--base", "nowhere", expect=2).stderr


def test_a_fleet_with_no_commit_is_planned_against_nothing_and_nothing_is_written(user):
    user.append("submissions/a.yaml", PINNED)
    [change] = json.loads(user("plan", "--format", "json").stdout)["changes"]
    assert [step["kind"] for step in change["steps"]] == ["pack", "start", "gate", "promote"]
    assert not (user.scratch / "state").exists()
