from dataclasses import replace

import pytest

from reconciler.core.placement import Placement
from reconciler.git.plumbing.mirror import Mirror
from reconciler.git.plumbing.remote import Remote
from reconciler.git.status.branch import StatusBranch
from reconciler.plan import forecast
from reconciler.plan.ideal import State
from reconciler.plan.outlook import against_base
from reconciler.plan.report import report
from tests.cli.user import User
from tests.hub.folders import shard, write_model
from tests.hub.server import LoopbackHub

SETTINGS = """\
name: prod
backend: kubernetes
store: {url: "s3://models"}
kubernetes:
  gpus: [{name: NVIDIA L40S, price_per_hour: 2}]
"""
CHAT = "model_repo: acme/chat\n"
TOKENIZER = {"tokenizer_config.json": {"chat_template": "{{ messages }}"}}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with LoopbackHub(tmp_path / "cache") as hub:
        hub.use(monkeypatch)
        for name in ("chat", "other"):
            hub.publish(f"acme/{name}", write_model(tmp_path / name, TOKENIZER))
        yield hub


@pytest.fixture
def user(tmp_path, hub):
    user = User(tmp_path)
    user.git("init", "--quiet", "--initial-branch=main")
    (user.folder / "submissions").mkdir()
    user.append("reconciler.yaml", SETTINGS)
    user.append("submissions/a.yaml", CHAT)
    user.commit()
    return user


def plan(user):
    return report(against_base(user.folder, "main"))


def kinds(change):
    return " ".join(step.kind for step in change.steps)


@pytest.mark.parametrize(
    ("edit", "action", "steps", "why"),
    [
        ("quantization: fp8", "fail", "", 'quantization: "none" -> "fp8"'),  # it has no linear layer
        ("redeploy: 1", "restart", "reuse restart gate promote stop", "redeploy: 0 -> 1"),
        ("generation_params: {top_k: 5}", "gate again", "regate promote", "generation_params.top_k: 40 -> 5"),
        ("serving: {max_replicas: 2}", "update", "update promote", "serving.max_replicas: 1 -> 2"),
        ("state: inactive", "stop", "withdraw stop", 'state: "active" -> "inactive"'),
        ("state: torndown", "delete", "withdraw stop free", 'state: "active" -> "torndown"'),
        ("revision: typo", "fail", "", 'revision: unset -> "typo"'),
    ],
)
def test_each_edit_costs_what_the_loop_would_spend_on_it(user, edit, action, steps, why):
    user.append("submissions/a.yaml", edit)
    result = plan(user)
    [change] = result.changes
    assert (change.action, kinds(change), change.why, result.ok) == (action, steps, [why], action != "fail")


def test_new_submissions_share_one_pack_job_and_queue_for_slots(user):
    user.append("reconciler.yaml", "loop: {max_rollouts: 1}\n")
    for id in "bc":
        user.append(f"submissions/{id}.yaml", "model_repo: acme/other\n")
    result = plan(user)
    assert list(map(kinds, result.changes)) == ["pack start gate promote", "queue reuse start gate promote"]
    assert result.changes[1].steps[1].text == "reuse the weights of b"
    assert [(gpus.change, gpus.cost_per_day) for gpus in result.gpus] == [(2, 96)]


def test_a_changed_setting_is_named_and_unchanged_submissions_cost_no_request(user, hub):
    assert plan(user).changes == []
    user.append("reconciler.yaml", "  images: {vllm: example/vllm:2}\n")
    [change] = plan(user).changes
    assert (change.action, hub.requests) == ("restart", [])
    assert [cause.split(": ")[:2] for cause in change.why] == [["reconciler.yaml", "kubernetes.images.vllm"]]
    assert any(line.startswith("+") and "example/vllm:2" in line for line in change.diff.splitlines())


@pytest.mark.parametrize("trouble", ["down", "private"])
def test_a_hub_that_cannot_tell_leaves_only_the_gpu_choice_unknown(user, hub, trouble):
    hub.outage = 401 if trouble == "down" else None
    user.append("submissions/b.yaml", "model_repo: acme/secret\n")
    result = plan(user)
    assert (result.ok, result.changes[0].action, bool(result.changes[0].gpus_unknown)) == (True, "start", True)


def test_what_the_budget_has_no_room_for_adds_no_gpus(user):
    user.append("reconciler.yaml", "  gpu_budget: 1\n")
    user.append("submissions/b.yaml", CHAT)
    result = plan(user)
    assert ([change.action for change in result.changes], result.gpus) == (["over budget"], [])


def test_the_guard_holds_a_mass_deletion_until_the_settings_allow_it(user):
    for id in "bcd":
        user.append(f"submissions/{id}.yaml", CHAT)
    user.commit()
    user.git("switch", "--quiet", "-c", "empty")
    user.git("rm", "-rq", "submissions")
    user.commit()
    assert [change.action for change in plan(user).changes] == ["hold"] * 4
    user.append("reconciler.yaml", f"prune: {{allow: '{user.git('rev-parse', 'HEAD')}'}}\n")
    assert [change.action for change in plan(user).changes] == ["delete"] * 4


@pytest.mark.parametrize(("edit", "error"), [("  namespace: other\n", "orphan"), ("nme: x\n", "reconciler.yaml:6:1")])
def test_settings_that_the_loop_would_refuse_change_nothing(user, edit, error):
    user.append("reconciler.yaml", edit)
    result = plan(user)
    assert (result.ok, result.changes, error in result.errors[0]) == (False, [], True)


def test_a_fetched_status_branch_gives_the_pins_though_the_hub_has_moved_on(user, hub, tmp_path):
    user.append("submissions/a.yaml", "model_name: first\n")
    outlook = against_base(user.folder, "main")
    settings, entry = outlook.fleet.settings, outlook.forecast.after.entries["a"]
    mirror = Mirror(tmp_path / "mirror.git", Remote(str(user.folder)))
    StatusBranch(mirror).commit(settings.git, {"a": replace(entry, rendered=())}, Placement.of(settings), {})
    mirror.close()
    user.git("update-ref", "refs/remotes/origin/status", "status")
    user.git("branch", "-D", "status")
    hub.publish("acme/chat", write_model(tmp_path / "chat", TOKENIZER | {"model.safetensors": shard(2000)}))
    hub.requests.clear()
    assert (kinds(plan(user).changes[0]), hub.requests) == ("promote", [])
    user.append("submissions/a.yaml", "redeploy: 1\n")
    assert kinds(plan(user).changes[0]) == "pack restart gate promote stop"


@pytest.mark.parametrize("reason", ["Deployed", "Packing", "Starting", "Gating"])
def test_a_forecast_from_any_live_state_ends_where_the_loop_does(deployed, reason):
    rig = deployed
    rig.submit("a", quantization="fp8")
    if reason == "Deployed":
        rig.repository.fetch()
    else:
        rig.reach(reason)
    live, entries = rig.live, rig.repository.status.entries
    start = State(live.with_artifacts(rig.store.list()), entries)
    desired = rig.repository.desired({"a"}, False)
    result = forecast.forecast(desired, start, rig.backend.planner, None, rig.clock.now)
    rig.settle()
    assert result.after.promotion("a").plan == rig.live.addresses["a"].promotion.plan
    assert result.after.world.workloads.keys() == rig.live.workloads.keys()
    assert result.after.world.artifacts.keys() == rig.store.list().keys()
    expected = "pack restart gate promote stop" if reason in ("Deployed", "Packing") else "restart gate promote stop"
    assert " ".join(step.kind for step in result.steps["a"] if step.kind != "reuse") == expected
