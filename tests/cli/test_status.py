"""What `status` says is serving, and `status --watch`: the real command beside a controller in memory."""

import fcntl
import json
import os
import pty
import re
import signal
import subprocess
from contextlib import ExitStack, suppress

import pytest
import yaml

from reconciler.faults import Failure
from tests.cli.user import COMMAND, User
from tests.controller.conftest import make_rig, rig

__all__ = ["make_rig", "rig"]

DIES = Failure("terminal", "ServerDied", "It died.")


@pytest.fixture
def user(rig, tmp_path_factory):
    user = User(tmp_path_factory.mktemp("user"))
    user.folder, user.env["RECONCILER_STATE_DIR"] = rig.work, str(user.scratch / "state")
    (user.scratch / "state/live").mkdir(parents=True)
    return user


@pytest.fixture
def running(rig, user):
    """Holds the lock of the promoted server, as its process would, until it is closed."""
    rig.first = rig.submit("a")
    rig.settle()
    (folder := user.scratch / "state/live/services" / rig.record().serving.name).mkdir(parents=True)
    with ExitStack() as stack:
        fcntl.flock(stack.enter_context((folder / "alive").open("w")), fcntl.LOCK_EX)
        yield stack


def row(text):
    return dict(zip(*(re.split("  +", line) for line in text.splitlines()[:2]), strict=True))


def test_what_serves_is_set_apart_from_a_failed_update_and_only_while_it_runs(rig, user, running):
    before = rig.record()
    rig.backend.workload_fate = lambda plan: DIES if plan.name != before.serving.name else None
    commit = rig.submit("a", model_repo="acme/other")
    rig.settle()
    text, p50 = user("status").stdout, f"{before.p50_seconds:.2f}s"
    assert [row(text)[key] for key in ("STATUS", "MODEL", "P50")] == ["failed", "acme/tiny", p50]
    serving = f"Serving: acme/tiny at {before.revision[:12]} (quantization: none), commit {rig.first[:10]}, p50 {p50}"
    failed = f"Failed:  acme/other at {rig.record().revision[:12]} (quantization: none), commit {commit[:10]}"
    assert text.endswith(f"\na\n  {serving}\n  {failed}\n")
    record = user("status", "a").stdout
    assert record.startswith(f"# {serving}\n# {failed}\n")
    assert yaml.safe_load(record)["status"] == "failed"

    running.close()
    rig.revert()
    text = user("status").stdout
    assert row(text)["SERVING"] == "not running"
    assert not re.search("still serving|Serving:|serves", text)
    assert "It died.\n  This is from an earlier commit." in text


def test_nothing_is_said_to_serve_during_a_replace(rig, user, running):
    rig.submit("a", model_repo="acme/other", serving={"rollout": "replace"})
    rig.run_until(lambda _: rig.record().serving is None)
    text = user("status").stdout
    assert row(text)["SERVING"] == "not running"
    assert re.search(r"Not running: acme/tiny .*\n  Pending: +acme/other ", text)


def test_rows_are_in_the_order_of_their_numbers_and_a_failed_adapter_shows_its_base(rig, user):
    rig.backend.workload_fate = lambda _: DIES
    rig.submit("v10", "v2", model_repo="acme/lora-x8")
    rig.settle()
    text = user("status").stdout
    assert [row(text)[key] for key in ("ID", "STATUS", "BASE")] == ["v2", "failed", "acme/tiny"]
    assert "v2, v10: ServerDied" in text


def test_a_watch_ends_with_the_outcome_of_the_newest_commit_and_not_of_the_one_before(rig, user, running):
    name = rig.record().serving.name
    rig.backend.workload_fate = lambda plan: DIES if plan.name != name else None
    commit = rig.submit("a", redeploy=1)
    with user.background("status", "-w", "a") as watch:
        watch.wait_for("a: the loop has not yet seen the latest commit")
        rig.reach("Starting")
        watch.wait_for(f"a: pending (Starting) [commit {commit[:10]}]")
        rig.settle()
        assert watch.end() == 1
    assert re.search(r"a: failed \(ServerDied\).*\n  .*It died.\n  Serving: acme/tiny", watch.log.read_text())

    rig.revert()
    with user.background("status", "a", "--watch", "--format=json") as watch:
        watch.wait_for('"seen": false')
        rig.settle()
        assert watch.end() == 0
    first, *_, last = map(json.loads, watch.log.read_text().splitlines())
    assert [(each["status"], each["seen"]) for each in (first, last)] == [("failed", False), ("deployed", True)]
    assert last["source_commit"] == rig.git("rev-parse", "HEAD")

    user.append("submissions/a.yaml", "redeploy: 2\n")
    assert "a in the work tree differs from commit" in user("status", "-w", "a").stderr


def test_a_watch_redraws_on_a_terminal_and_waits_for_a_new_route(rig, user, running):
    rig.route(to="a")
    with user.background("status", "-w", "chat", TTY_COMPATIBLE="1", TERM="xterm") as watch:
        watch.wait_for("not yet seen the latest commit")
        rig.settle()
        assert watch.end() == 0
    assert re.search(r"(?s)\x1b\[2K.*chat .*deployed", watch.log.read_text())


def test_an_interrupted_watch_is_no_success(rig, user):
    rig.submit("a")
    with user.background("status", "-w", "a") as watch:
        watch.wait_for("not yet seen")
        assert watch.end(signal.SIGINT) == 130


def test_a_terminal_gets_a_record_without_its_empty_fields_and_a_pipe_gets_them_all(user, running):
    screen, terminal = pty.openpty()
    with subprocess.Popen([*COMMAND, "status", "a"], cwd=user.folder, env=user.env, stdout=terminal):
        os.close(terminal)
        shown = b""
        with suppress(OSError), os.fdopen(screen, "rb", buffering=0) as reader:  # on Linux, EIO ends the output
            while chunk := reader.read(4096):
                shown += chunk
    whole, short = yaml.safe_load(user("status", "a").stdout), yaml.safe_load(shown)
    assert None in whole.values()
    assert b"null" not in shown
    assert (short["status"], short["serving"]["url"]) == ("deployed", whole["serving"]["url"])
    assert not any(whole[name] for name in whole.keys() - short.keys())
