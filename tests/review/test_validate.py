"""`validate` with its models, templates and base, as a user calls it."""

import json

import pytest

from tests.cli.user import User
from tests.hub.folders import CHAT, CONFIG, OWN_CODE, shard, write_model
from tests.hub.server import LoopbackHub


@pytest.fixture
def user(tmp_path):
    user = User(tmp_path)
    (user.folder / "submissions").mkdir()
    user.git("init", "--quiet", "--initial-branch=main")
    return user


@pytest.fixture
def hub(user, tmp_path):
    with LoopbackHub(tmp_path / "cache") as hub:
        user.env |= hub.env | {"HF_HUB_OFFLINE": "0"}
        yield hub


def write(user, **texts):
    for id, text in texts.items():
        (user.folder / ("reconciler.yaml" if id == "settings" else f"submissions/{id}.yaml")).write_text(text)


def findings(user, *arguments, expect):
    found = json.loads(user("validate", "--format=json", *arguments, expect=expect).stdout)
    return {(f["path"].removeprefix("submissions/"), f["line"], f["severity"]): f["message"] for f in found}


def assert_says(found, expected):
    assert found.keys() == expected.keys(), found
    assert all(words in found[place] for place, words in expected.items()), found


def test_online_finds_on_the_right_line_what_the_loop_would_and_downloads_no_weights(user, hub, tmp_path):
    models = {
        "good": CHAT | {"model.safetensors": shard(5_000_000), "config.json": CONFIG | {"n_positions": 2048}},
        "cut": CHAT | {"model.safetensors": shard(500_000)[:-1]},
        "plain": CHAT | {"tokenizer_config.json": None},
        "code": CHAT | {"config.json": OWN_CODE},
    }
    for name, files in models.items():
        hub.publish(f"acme/{name}", write_model(tmp_path / name, files))
        write(user, **{name: f"# {name}\nmodel_repo: acme/{name}\n"})
    write(
        user,
        settings="kubernetes: {gpus: [L4, {name: Toy, memory_gib: 1}]}",
        typo="model_repo: acme/god",
        off="model_repo: acme/god\nstate: torndown",
        branch="model_repo: acme/good\nrevision: mian",
        long="model_repo: acme/good\ngeneration_params:\n  max_input_tokens: 2048",
        large="model_repo: acme/good\nserving:\n  gpu: Toy",
    )
    assert findings(user, expect=0) == {}
    expected = {
        ("cut.yaml", 2, "error"): "is truncated",
        ("plain.yaml", 2, "error"): "no chat template",
        ("code.yaml", 2, "error"): "its own code",
        ("typo.yaml", 1, "error"): "does not exist",
        ("branch.yaml", 2, "error"): "no branch, tag or commit",
        ("long.yaml", 3, "error"): "lower it by 64",
        ("large.yaml", 3, "error"): "it fits on 1 L4",
    }
    assert_says(findings(user, "--online", expect=1), expected)
    assert max(size for *_, size in hub.requests) <= 2**17


@pytest.mark.parametrize("status", [429, 503])
def test_a_hub_that_is_down_gives_no_verdict_and_hides_no_other_finding(user, hub, status):
    hub.outage = status
    write(user, a="model_repo: acme/a", b="model_repo: acme/a\nstat: 1")
    assert findings(user, "--online", expect=2).keys() == {("b.yaml", 2, "error")}


def test_a_template_is_checked_for_each_submission(user):
    write(user, a="model_repo: acme/a\ndeveloper_uid: x", b="model_repo: acme/b")
    (user.folder / "manifests").mkdir()
    user.append("manifests/service.yaml.j2", "metadata:\n  labels: {a: {{ submission.developer_uid.upper() }}}\n")
    user.append("manifests/job.yml.j2", "")
    expected = {
        ("manifests/service.yaml.j2", 2, "error"): "(rendering b)",
        ("manifests/job.yml.j2", 1, "warning"): 'did you mean "job.yaml.j2"',
    }
    assert_says(findings(user, expect=1), expected)


def test_a_change_cannot_raise_a_limit_and_use_it_at_once(user):
    big = "model_repo: acme/a\nserving: {gpu_count: 4}"
    write(user, settings="limits: {max_gpus: 2}", waiting=big, broken="[")
    user.commit()
    write(user, settings="limits: {max_gpus: 4}")
    excused = {("broken.yaml", 2, "warning"): "on the base branch too"}
    assert_says(findings(user, "--base=main", expect=0), excused)
    write(user, mine=big)
    assert_says(findings(user, "--base=main", expect=1), excused | {("mine.yaml", 2, "error"): "base branch's limits"})
    assert 'no commit "mian"' in user("validate", "--base=mian", expect=2).stderr


def test_a_change_of_someone_elses_submission_is_pointed_out_and_only_changes_are_looked_up(user, hub, tmp_path):
    hub.publish("acme/a", write_model(tmp_path / "a", CHAT))
    theirs, mine = "model_repo: acme/a\ndeveloper_uid: team-a\n", "model_repo: acme/a\ndeveloper_uid: team-b\n"
    write(user, edited=theirs, deleted=theirs, taken=theirs, mine=mine, untouched="model_repo: acme/private")
    user.commit()
    user.git("switch", "--quiet", "--create", "work")
    write(user, edited=theirs + "redeploy: 1", taken=mine, mine=mine + "redeploy: 1", added=theirs)
    user.git("rm", "--quiet", "submissions/deleted.yaml")
    user.git("add", "--all")
    user.git("commit", "--quiet", "--author=other <other@localhost>", "-m", "Change")
    expected = {
        ("edited.yaml", 1, "warning"): 'belongs to "team-a", and this change edits it',
        ("deleted.yaml", 1, "warning"): "deletes it",
        ("taken.yaml", 1, "warning"): "takes it over",
    }
    assert_says(findings(user, "--base=main", "--online", "--author=Team-B", expect=0), expected)


@pytest.mark.parametrize(
    ("settings", "line", "words"),
    [
        ("# Ours\nname: two", 2, "name from one to two"),
        ("name: one\nstore: {url: elsewhere}", 2, "store.url from unset to elsewhere"),
        ("name: one\nbackend: kubernetes\nstore: {url: 's3://models'}", 2, "backend from local to kubernetes"),
        (None, 1, "name from one to unset"),
    ],
)
def test_a_change_that_the_loop_would_refuse_is_an_error(user, settings, line, words):
    write(user, settings="name: one", live="model_repo: acme/m")
    user.git("add", "--all")
    user.git("commit", "--quiet", "--message=Start")
    (user.folder / "reconciler.yaml").unlink()
    write(user, **{"settings": settings} if settings else {})
    assert_says(findings(user, "--base=main", expect=1), {("reconciler.yaml", line, "error"): words})


def test_a_fleet_with_nothing_live_may_move(user):
    write(user, settings="name: one", gone="model_repo: acme/m\nstate: torndown")
    user.git("add", "--all")
    user.git("commit", "--quiet", "--message=Start")
    write(user, settings="name: two")
    assert findings(user, "--base=main", expect=0) == {}
