import json
import shutil
import signal
from contextlib import contextmanager

import pytest

from tests.cli.user import answers, closed_port, scratch_user, until

ID = "acme-tiny_v1"
FILE = f"submissions/{ID}.yaml"
ENGINE = "reconciler.engine"
# Each way to stop each command, with the exit status that it gives.
STOPS = [
    ("sync", signal.SIGINT, 130),
    ("sync", signal.SIGTERM, 130),
    ("run", signal.SIGINT, 0),
    ("run", signal.SIGTERM, 0),
]
HOLD_PACK = """\
import os, sys, time
while "pack" in sys.orig_argv and not os.path.exists(os.environ["RELEASE"]):
    time.sleep(0.05)
"""


@pytest.fixture
def user(tmp_path):
    with scratch_user(tmp_path) as user:
        yield user


@contextmanager
def frozen(process):
    process.suspend()
    try:
        yield
    finally:
        process.resume()


def reasons(user):
    return [transition["reason"] for transition in json.loads(user("history", "--format=json").stdout)]


def test_a_commit_is_served_and_comes_back_after_down_and_after_its_state_folder_is_deleted(user, model_folders):
    user.init(model_folders)
    assert user("new", "acme/tiny").stdout == f"{FILE}\n"
    user.commit()
    first = user("sync")
    record = user.records()[ID]
    assert answers(record)
    assert first.stdout.split()[8:10] == [ID, "deployed"]
    assert f"{ID}: deployed at {record['serving']['url']}" in first.stderr
    assert "warning" not in first.stderr
    assert reasons(user) == ["Resolving", "Packing", "Starting", "Gating", "Deployed"]
    assert user.git("status", "--porcelain") == ""
    logs = user("logs", ID, "--tail=1").stdout.splitlines()
    assert logs[::3] == [
        f"==> pack job {record['artifact']['key']} <==",
        f"==> service {record['serving']['name']} (live) <==",
    ]
    assert "/v1/completions" in logs[4]

    commit, servers = user.git("rev-parse", "status"), user.processes(ENGINE)
    assert user("sync").stderr == ""
    assert (user.git("rev-parse", "status"), user.processes(ENGINE)) == (commit, servers)

    assert user("down").stdout == "Stopped 1 process.\n"
    assert not user.processes(ENGINE)
    assert f"not running now: {ID}" in user("status").stderr
    assert user("down").stdout == "Nothing was running.\n"
    user("sync")
    assert reasons(user)[5:] == ["Restarting", "Deployed"]
    assert answers(user.records()[ID])

    shutil.rmtree(user.scratch / "state")
    until(lambda: not user.processes())
    assert "nothing runs from the state folder" in user("status").stderr
    assert "knows of none, so they start anew" in user("sync").stderr
    assert answers(user.records()[ID])


def test_work_outlives_every_way_to_stop_the_loop_and_run_follows_commits_and_deaths(user, model_folders):
    user.init(model_folders)
    user("new", "acme/tiny")
    user.commit()
    (user.scratch / "sitecustomize.py").write_text(HOLD_PACK)
    release = user.scratch / "release"
    hold = {"PYTHONPATH": str(user.scratch), "RELEASE": str(release)}

    with user.background("sync", **hold) as loop:
        loop.wait_for("(Packing)")
        [job] = until(lambda: user.processes("pack"))
        assert loop.end(signal.SIGKILL) == -signal.SIGKILL
    for command, number, status in STOPS:
        with user.background(command, **hold) as loop:
            loop.wait_for(f"{ID}: ")
            assert loop.end(number) == status
            assert "go on running" in loop.log.read_text()
        assert user.processes("pack") == [job]
    assert f"still waiting for {ID} after 0.2 s" in user("sync", "--timeout=0.2", expect=1).stderr
    release.touch()
    user("sync")
    assert user("logs", ID).stdout.count("resolving acme/tiny") == 1

    [server] = user.processes(ENGINE)
    user.append(FILE, "  temperature: 0.9\n")
    user.commit()
    with frozen(server):
        for command, number, status in STOPS:
            with user.background(command) as loop:
                loop.wait_for(f"{ID}: ")
                assert loop.end(number) == status
    assert reasons(user)[-2:] == ["Deployed", "Gating"]

    with user.background("run") as loop:
        loop.wait_for("deployed at")
        user.append(FILE, "gates: {stress: {rounds: 1, max_p50_seconds: 0.000001}}\n")
        user.commit()
        loop.wait_for(f"{ID}: failed")
        assert "The revision before is still serving." in user("status").stdout
        assert user.processes(ENGINE) == [server]
        user.git("revert", "--no-edit", "HEAD")
        loop.wait_for("deployed at", 2)

        for options in ([], ["--state-dir", user.scratch / "other"]):
            for command in ("sync", "down"):
                assert "another reconciler is already running" in user(*options, command, expect=2).stderr

        server.kill()
        loop.wait_for("deployed at", 3)
        assert answers(user.records()[ID])
        assert loop.end(signal.SIGTERM) == 0


def test_sync_warns_of_uncommitted_changes_and_does_not_act_on_them(user):
    user.init()
    assert "no commit yet" in user("sync", expect=2).stderr
    user.commit()
    user.append("submissions/a.yaml", "model_repo: acme/tiny\n")
    done = user("sync")
    assert done.stderr == "warning: sync reads commits, and these changes are uncommitted: submissions/a.yaml\n"
    assert "The fleet has no submissions" in done.stdout


def test_a_hub_that_is_down_is_exit_2_and_fails_no_submission(user):
    user.init()
    user.append("submissions/a.yaml", "model_repo: acme/tiny\n")
    user.commit()
    with closed_port() as url:
        done = user("sync", expect=2, HF_ENDPOINT=url, HF_HUB_OFFLINE="0", HF_HOME=str(user.scratch / "hub"))
    assert "\nerror: a: " in done.stderr
    assert user.records()["a"]["status"] == "pending"


def test_invalid_settings_stop_sync_and_make_run_wait_for_the_mend(user):
    user.init()
    user.commit()
    user.append("reconciler.yaml", "bakend: local\n")
    user.commit()
    assert 'unknown field "bakend"; did you mean "backend"?' in user("sync", expect=1).stderr
    with user.background("run") as loop:
        loop.wait_for('unknown field "bakend"')
        user.git("revert", "--no-edit", "HEAD")
        loop.wait_for("the loop is working again")
        assert loop.end(signal.SIGINT) == 0


def test_run_ends_when_its_state_folder_is_gone(user):
    user.init()
    user.append("submissions/a.yaml", "model_repo: acme/tiny\nstate: torndown\n")
    user.commit()
    with user.background("run") as loop:
        loop.wait_for("a: torndown")
        (user.scratch / "state").rename(user.scratch / "trash")
        assert loop.end() == 2
    assert "was deleted, which also ends its jobs and servers" in loop.log.read_text()


def test_a_wrong_call_is_exit_2(user):
    assert "not in a git repository" in user("sync", expect=2, GIT_CEILING_DIRECTORIES=str(user.scratch)).stderr
    assert "cannot read the git repository" in user("sync", "--repo", user.scratch / "gone", expect=2).stderr
    assert "--timeout" in user("sync", "--timeout=-1", expect=2).stderr


@pytest.mark.parametrize("command", ["init", "sync", "status"])
def test_a_missing_git_is_named(user, command):
    assert "git is not on the PATH" in user(command, expect=2, PATH=str(user.folder)).stderr


def test_a_clone_reads_and_stops_the_fleet_that_runs_from_its_origin(user, model_folders):
    origin = user.scratch / "origin.git"
    user.init(model_folders)
    user("new", "acme/tiny")
    user.commit()
    user.git("clone", "--quiet", "--bare", ".", origin)
    user.git("remote", "add", "origin", origin)
    with user.background("sync", "--repo", origin.as_uri()) as loop:
        loop.wait_for("(Starting)")
        loop.end(signal.SIGTERM)
    assert user.records()[ID]["source_commit"] == user.git("rev-parse", "HEAD")
    assert "==> pack job" in user("logs", ID).stdout
    assert user.git("branch", "--list", "status") == ""
    assert user("down").stdout.startswith("Stopped")
    assert not user.processes(ENGINE)
