import os
import shutil
import signal
import subprocess
import sys
from datetime import UTC, datetime

import psutil
import pytest

from reconciler.backends.local import process as module
from reconciler.backends.local.process import Process
from reconciler.backends.logs import clean_lines, parse_lines
from tests.cli.user import until

SLEEP = "echo $$ > pid; exec sleep 600"
DEAF = "trap '' TERM; " + SLEEP
# Popen passes on no descriptor, so this child does not hold the lock.
PARENT = f"import subprocess, sys; subprocess.Popen(['sh', '-c', {DEAF!r}]).wait()"


@pytest.fixture
def process(tmp_path):
    process = Process(tmp_path / "process")
    process.folder.mkdir()
    yield process
    until(process.stop)


def start(process, *command):
    """Returns the process that writes the file `pid`."""
    process.start(command, os.environ, process.folder.parent / "log")
    path = process.folder / "pid"
    return psutil.Process(int(until(lambda: path.exists() and path.read_text())))


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_output_environment_and_exit_status_are_kept(process, tmp_path, monkeypatch):
    monkeypatch.setenv("INHERITED", "no")
    command = ["sh", "-c", 'cat; echo "$WORD$INHERITED $1"; echo err >&2; exit 3', "sh", "$(a) 'b'"]
    process.start(command, {"WORD": "out", "PATH": os.environ["PATH"]}, tmp_path / "log")
    until(lambda: not process.alive)
    assert (process.exit_status, clean_lines((tmp_path / "log").read_text())) == (3, ["out $(a) 'b'", "err"])


def test_each_line_is_stamped_when_it_begins_and_shows_before_it_ends(process, tmp_path):
    log, before = tmp_path / "log", datetime.now(UTC)
    script = r"printf 'one\n10%%\r20'; until [ -e go ]; do sleep 0.02; done; printf '%%\r\nlast'; kill -s KILL 0"
    process.start(["sh", "-c", script], os.environ, log)
    until(lambda: clean_lines(log.read_text()) == ["one", "10%", "20"])
    between = datetime.now(UTC)
    (process.folder / "go").touch()
    until(lambda: not process.alive)
    times, texts = zip(*parse_lines(log.read_text()), strict=True)
    assert texts == ("one", "10%", "20%", "last")
    assert before <= times[0] <= times[2] <= between <= times[3]
    assert log.read_text().endswith("\n")


def test_a_log_that_cannot_be_written_does_not_harm_the_process(process, tmp_path):
    (tmp_path / "log").symlink_to("/dev/full")
    process.start(["seq", "100000"], os.environ, tmp_path / "log")
    until(lambda: not process.alive)
    assert process.exit_status == 0


def test_a_child_that_left_the_group_with_its_output_does_not_keep_the_process_alive(process):
    leaver = f"import subprocess; subprocess.Popen(['sh', '-c', {SLEEP!r}], start_new_session=True)"
    child = start(process, sys.executable, "-c", leaver)
    try:
        until(lambda: not process.alive)
    finally:
        child.kill()


def test_the_scratch_files_of_a_killed_process_are_removed(process):
    start(process, "sh", "-c", f"echo weights > tmp/partial; {SLEEP}").kill()
    until(lambda: not process.alive)
    assert (process.exit_status, (process.folder / "tmp").exists()) == (128 + signal.SIGKILL, False)


def test_nothing_runs_if_its_group_cannot_be_noted(process, tmp_path):
    (process.folder / "group").symlink_to(tmp_path / "absent/group")
    process.start(["touch", "ran"], os.environ, tmp_path / "log")
    until(lambda: not process.alive)
    assert (process.began, (process.folder / "ran").exists()) == (False, False)


def test_a_process_is_adopted_from_its_folder_and_stopped_by_sigterm(process):
    child, adopted = start(process, "sh", "-c", SLEEP), Process(process.folder)
    assert adopted.alive
    assert not adopted.stop()
    until(lambda: not adopted.alive)
    assert adopted.exit_status == 128 + signal.SIGTERM
    assert adopted.stop()
    assert is_gone(child)
    assert not process.folder.exists()


def test_a_reused_process_id_is_neither_adopted_nor_signalled(process):
    start(process, "sh", "-c", SLEEP).kill()
    until(lambda: not process.alive)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as stranger:
        (process.folder / "group").write_text(str(stranger.pid))
        assert not process.alive
        assert process.stop()
    assert stranger.returncode == 0


def test_a_process_that_ignores_sigterm_is_killed_after_the_grace(process, monkeypatch):
    child = start(process, "sh", "-c", DEAF)
    assert not process.stop()
    assert not process.stop()
    assert not is_gone(child)
    monkeypatch.setattr(module, "GRACE_SECONDS", 0)
    until(process.stop)
    until(lambda: is_gone(child))


def test_children_end_with_a_leader_that_died(process):
    child = start(process, sys.executable, "-c", PARENT)
    child.parent().kill()
    until(lambda: is_gone(child) and not process.alive)
    assert process.exit_status == 128 + signal.SIGKILL


def test_children_that_ignore_sigterm_end_with_a_leader_that_was_stopped(process):
    child = start(process, sys.executable, "-c", PARENT)
    until(process.stop)
    until(lambda: is_gone(child))


def test_a_process_whose_supervisor_was_killed_is_still_seen_and_stopped(process):
    child = start(process, "sh", "-c", SLEEP)
    supervisor = child.parent()
    supervisor.kill()
    until(lambda: is_gone(supervisor))
    assert process.alive
    process.stop()
    until(lambda: not process.alive)
    assert process.exit_status is None
    until(lambda: is_gone(child))


def test_a_process_ends_when_its_folder_is_deleted_even_if_another_takes_its_place(process):
    old = start(process, "sh", "-c", DEAF)
    shutil.rmtree(process.folder)
    process.folder.mkdir()
    new = start(process, "sh", "-c", SLEEP)
    until(lambda: is_gone(old))
    assert not is_gone(new)
    assert os.getpgid(new.pid) != os.getpgid(0)
