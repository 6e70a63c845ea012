"""A pull request from end to end: a real branch and clone, a real install, and the scripts out of the YAML."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from reconciler.spec.loading.folder import read_folder
from reconciler.spec.loading.loader import load_fleet
from tests.hub.checkpoints import write_checkpoint
from tests.hub.server import LoopbackHub
from tests.notify.receivers import TOKEN, Receivers
from tests.workflows import ROOT, run_step

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
CONTEXT = {
    "github.action_path": str(ROOT),
    "github.actor": "author",
    "steps.python.outputs.python-path": sys.executable,
    **{f"inputs.{name}": spec["default"] for name, spec in ACTION["inputs"].items()},
}
GOOD = "model_repo: acme/tiny\n"
TYPO = GOOD + "generation_params:\n  temprature: 0.5\n"


def git(folder, *arguments):
    identity = ["-c", "user.name=author", "-c", "user.email=author@localhost", "-c", "commit.gpgsign=false"]
    subprocess.run(["git", "-C", folder, *identity, *arguments], capture_output=True, check=True)


def commit(folder, files):
    for name, text in files.items():
        (folder / name).write_text(text)
    git(folder, "add", "--all")
    git(folder, "commit", "-m", "Change the fleet")


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    """The runner's scratch folder after the install step, which ran beside a file that must not be imported."""
    scratch, workspace = tmp_path_factory.mktemp("runner"), tmp_path_factory.mktemp("workspace")
    (workspace / "venv.py").write_text("raise SystemExit('a file of the pull request ran')")
    done = run_step(ACTION["runs"]["steps"][-3], workspace, CONTEXT, {"RUNNER_TEMP": str(scratch)})
    assert done.returncode == 0, done.stdout + done.stderr
    return scratch


@pytest.fixture
def hub(tmp_path):
    with LoopbackHub(tmp_path / "cache") as hub:
        hub.publish("acme/tiny", write_checkpoint(tmp_path / "model"))
        yield hub


@pytest.fixture
def fleet(tmp_path):
    folder = tmp_path / "fleet"
    git(tmp_path, "init", "--initial-branch=trunk", folder)
    subprocess.run([sys.executable, "-m", "reconciler", "-C", folder, "init"], capture_output=True, check=True)
    commit(folder, {"submissions/old_v1.yaml": GOOD})
    git(folder, "switch", "--create", "topic")
    return folder


@pytest.fixture
def job(runner, fleet, hub, tmp_path):
    def run(step=ACTION["runs"]["steps"][-2], base="trunk", clone=(), **inputs):
        workspace, summary = tmp_path / "workspace", tmp_path / "summary.md"
        git(tmp_path, "clone", *clone, fleet.as_uri(), workspace)
        git(workspace, "switch", "--detach")
        summary.touch()
        variables = {"RUNNER_TEMP": str(runner), "GITHUB_BASE_REF": base, "GITHUB_STEP_SUMMARY": str(summary)}
        context = CONTEXT | {f"inputs.{name}": value for name, value in inputs.items()}
        done = run_step(step, workspace, context, variables | hub.env)
        assert "Traceback" not in done.stderr
        return done, summary.read_text()

    return run


def test_the_action_installs_no_torch(runner):
    installed = {path.name for path in runner.glob("reconciler/lib/*/site-packages/*")}
    assert "reconciler" in installed
    assert not installed & {"torch", "transformers", "llmcompressor"}


def test_that_install_makes_validates_and_renders_a_fleet_away_from_the_checkout(runner, tmp_path):
    for words in (["init"], ["new", "acme/tiny", "--revision", "a" * 40], ["validate"], ["render"]):
        done = subprocess.run([runner / "reconciler/bin/reconciler", *words], cwd=tmp_path, capture_output=True)
        assert done.returncode == 0, done.stderr
    assert b"kind: InferenceService" in done.stdout


def test_the_workflow_annotates_bad_submissions_and_still_plans_the_good_one(fleet, job):
    files = {"good_v1": GOOD, "typo_v1": TYPO, "absent_v1": "# Not on the Hub.\nmodel_repo: acme/absent\n"}
    commit(fleet, {f"submissions/{id}.yaml": text for id, text in files.items()})
    workflow = yaml.safe_load((fleet / ".github/workflows/validate.yaml").read_text())
    done, summary = job(workflow["jobs"]["validate"]["steps"][-2])

    assert done.returncode == 1, done.stderr
    errors = re.findall(r"^::error file=submissions/(.+?),line=(\d+),col=(\d+),.*?::(.*)", done.stdout, re.MULTILINE)
    absent, typo = sorted(errors)
    assert (absent[:3], typo[:3]) == (("absent_v1.yaml", "2", "1"), ("typo_v1.yaml", "3", "3"))
    assert 'did you mean "temperature"' in typo[3]
    assert "temprature" in summary
    assert "good_v1" in summary


def test_the_action_passes_a_good_branch_and_shows_its_plan_in_the_summary_and_a_comment(fleet, job, hub, runner):
    commit(fleet, {"submissions/good_v1.yaml": GOOD})
    done, summary = job()
    assert (done.returncode, "::error" in done.stdout) == (0, False), done.stdout + done.stderr
    assert "good_v1" in summary
    assert hub.requests
    with Receivers() as github:
        context = {"github.event.pull_request.number": "7", "inputs.github-token": TOKEN}
        variables = {"RUNNER_TEMP": str(runner), "GITHUB_REPOSITORY": "acme/fleet", "GITHUB_API_URL": github.url}
        assert run_step(ACTION["runs"]["steps"][-1], fleet, context, variables).returncode == 0
    assert [each["body"].partition("\n")[2] for each in github.comments] == [summary]


def test_a_merge_that_would_stop_the_loop_fails_the_check(fleet, job):
    commit(fleet, {"reconciler.yaml": "name: another\n"})
    done, _ = job()
    assert (done.returncode, "::error file=reconciler.yaml,line=1," in done.stdout) == (1, True), done.stdout


def test_a_failure_that_only_the_plan_finds_fails_the_check(fleet, job):
    models = fleet / "models/acme"
    write_checkpoint(models / "short", max_position_embeddings=64)
    settings = (fleet / "reconciler.yaml").read_text() + "models: {folders: [models]}\n"
    commit(fleet, {"reconciler.yaml": settings, "submissions/new_v1.yaml": "model_repo: acme/short\n"})
    done, summary = job(online="false")
    assert (done.returncode, "::error" in done.stdout, "ContextTooLong" in summary) == (1, False, True), done.stdout


def test_a_file_that_the_base_has_broken_too_blocks_no_other_change(fleet, job):
    git(fleet, "switch", "trunk")
    commit(fleet, {"submissions/typo_v1.yaml": TYPO})
    git(fleet, "switch", "--create", "later")
    commit(fleet, {"submissions/good_v1.yaml": GOOD})
    done, _ = job()
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_action_asks_nothing_of_the_hub_when_online_is_off(fleet, job, hub):
    commit(fleet, {"submissions/absent_v1.yaml": "model_repo: acme/absent\n"})
    done, summary = job(online="false")
    assert (done.returncode, hub.requests) == (0, []), done.stdout + done.stderr
    assert "absent_v1" in summary


def test_a_push_is_validated_without_a_base_or_history(fleet, job):
    commit(fleet, {"submissions/typo_v1.yaml": TYPO})
    done, _ = job(base="", clone=["--depth=1"])
    assert done.returncode == 1
    assert "::error file=submissions/typo_v1.yaml,line=3" in done.stdout


def test_a_shallow_clone_of_a_pull_request_is_refused_with_the_fix(job):
    done, _ = job(clone=["--depth=1"])
    assert done.returncode == 2
    assert "fetch-depth: 0" in done.stdout


def test_the_hook_stops_a_commit_with_a_typo(fleet, tmp_path):
    hooks = tmp_path / "hooks"
    git(tmp_path, "init", hooks)
    shutil.copy(ROOT / ".pre-commit-hooks.yaml", hooks)
    commit(hooks, {})
    git(hooks, "tag", "v1")
    # `system` takes the program from this environment, which saves a second install.
    config = {
        "repos": [{"repo": str(hooks), "rev": "v1", "hooks": [{"id": "reconciler-validate", "language": "system"}]}]
    }
    commit(fleet, {".pre-commit-config.yaml": yaml.safe_dump(config)})
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "PRE_COMMIT_HOME": str(tmp_path / "pre-commit")}

    def hook(text):
        (fleet / "submissions/new_v1.yaml").write_text(text)
        git(fleet, "add", "--all")
        return subprocess.run(["pre-commit", "run"], cwd=fleet, env=environment, capture_output=True, text=True)

    refused = hook(TYPO)
    assert refused.returncode == 1
    assert "submissions/new_v1.yaml:3:3" in refused.stdout
    assert hook(GOOD).returncode == 0


def test_this_repository_is_a_fleet_without_warnings():
    fleet = load_fleet(read_folder(ROOT))
    assert fleet.submissions
    assert fleet.findings == ()
