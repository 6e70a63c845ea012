"""`logs`: the roles of servers, timestamps and `--follow`, over log files that the test writes."""

import signal
import subprocess

import pytest

from reconciler.backends.logs import Source, parse_lines
from reconciler.cli.inspecting.logs import roles_of
from reconciler.faults import Failure
from tests.cli.test_status import user
from tests.cli.user import COMMAND
from tests.controller.conftest import make_rig, rig

__all__ = ["make_rig", "rig", "user"]

STAMP = "2026-03-01T13:00:00.123456789+01:00"


@pytest.fixture
def log(rig, user):
    rig.submit("a")
    rig.settle()
    (folder := user.scratch / "state/live/logs/services").mkdir(parents=True)
    (log := folder / f"a.{rig.record().serving.name}.log").write_text(f"from an older version\n{STAMP} stamped\n")
    return log


def test_each_server_is_marked_through_an_update_that_fails(rig):
    def roles(sleep=None, **servers):
        sources = [Source(title, *fields) for title, fields in servers.items()]
        return list(roles_of(sources, "a", rig.repository.status, sleep).values())

    rig.submit("a")
    rig.settle()
    name, now = rig.record().serving.name, rig.clock.now
    assert roles(job=(None, now), old=("a-0", now - 99), live=(name, now - 9, True, True)) == ["old", "live"]
    assert roles(dead=(name, now)) + roles("asleep", gone=(name, now)) == ["not running", "asleep"]
    rig.backend.workload_fate = lambda plan: (
        Failure("terminal", "ServerDied", "It died.") if plan.name != name else None
    )
    rig.submit("a", redeploy=1)
    rig.reach("Starting")
    assert roles(earlier=("a-1", now + 1), new=("a-2", now + 2, True)) == ["old", "candidate"]
    assert roles(earlier=("a-1", now + 1)) == ["old"]
    rig.settle()
    assert roles(earlier=("a-1", now + 1), new=("a-2", now + 3)) == ["old", "failed candidate"]


def test_timestamps_are_in_utc_and_only_on_request(user, log):
    assert user("logs", "a").stdout.splitlines()[1:] == ["from an older version", "stamped"]
    assert user("logs", "a", "--timestamps").stdout.splitlines()[1:] == [
        "-                        from an older version",
        "2026-03-01T12:00:00.123Z stamped",
    ]


def test_a_secret_that_spans_stamped_lines_is_hidden(monkeypatch):
    monkeypatch.setattr("reconciler.redaction.environment_secrets", lambda: ["first half\nsecond half"])
    stamped = enumerate(["key: first half", "second half", "after"])
    lines = parse_lines("".join(f"2026-03-01T12:00:0{second}.000000Z {text}\n" for second, text in stamped))
    assert [(line.at.second, "half" in line.text) for line in lines] == [(0, False), (2, False)]


def test_follow_prints_each_line_once_through_a_trim_and_a_new_server(user, log):
    lines = [f"line {number}\n" for number in range(400)]
    with user.background("logs", "a", "-f", "--tail=1") as follower:
        follower.wait_for("stamped")
        with log.open("a") as file:
            file.write("".join(lines[:300]) + "line 3")
        follower.wait_for("line 299")
        (trimmed := user.scratch / "cut").write_text("".join(lines[100:]))
        trimmed.replace(log)
        follower.wait_for("line 399")
        log.with_name("a.a-2.log").write_text("one\ntwo\n")
        follower.wait_for("two")
        assert follower.end(signal.SIGINT) == 0
    printed = follower.log.read_text().partition("\n")[2]
    assert printed == f"stamped\n{''.join(lines)}\n==> service a-2 (old) <==\none\ntwo\n"


@pytest.mark.parametrize("arguments", [["logs", "a", "-f"], ["status", "-w"]])
def test_following_ends_when_its_reader_goes_though_nothing_more_is_written(user, log, arguments):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, *arguments], cwd=user.folder, env=user.env, **pipes) as follower:
        try:
            assert follower.stdout.readline()
            follower.stdout.close()
            assert (follower.wait(60), follower.stderr.read()) == (0, b"")
        finally:
            follower.kill()
