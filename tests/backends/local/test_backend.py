import os
import signal
import sys
import threading
import time
from contextlib import closing
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import psutil
import pytest

from reconciler.backends.local import files, servers
from reconciler.backends.local.backend import LocalBackend, clear_leftovers, is_running, stop_all
from reconciler.backends.local.planner import LocalPlanner
from reconciler.core.types.sleep import Sleep
from reconciler.core.types.world import Attempt
from reconciler.faults import Outage
from tests.backends.local.plans import service_plan
from tests.cli.user import until
from tests.store.disks import fill_up_at, report_free

PLAN = service_plan()
LATE_SERVER = 'until [ -e health ]; do sleep 0.05; done; exec "$0" -m http.server --bind 127.0.0.1 "$1"'


class Healthy(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()


@pytest.fixture
def backend(tmp_path):
    with closing(LocalBackend(tmp_path, LocalPlanner("fleet", str))) as backend:
        yield backend
    stop_all(tmp_path)


@pytest.fixture
def serve(backend, monkeypatch, tmp_path):
    """Starts a shell script as the service, and returns its folder."""

    def start(script, retries=0, plan=PLAN):
        def launch(plan, weights, port, gpus, reserved, size):
            return servers.Launch(["sh", "-c", script, sys.executable, str(port)], {}, {})

        monkeypatch.setattr(servers, "launch", launch)
        backend.start_workload(plan, Attempt(retries))
        return tmp_path / "services" / plan.name

    return start


def logged(backend, id):
    return {log.source.title: [line.text for line in log.tail(10)[0]] for log in backend.logs(id, None)}


def service(backend):
    return backend.observe().workloads[PLAN.name]


def test_a_stranger_on_the_port_is_not_taken_for_the_service(backend, serve):
    folder = serve(LATE_SERVER)
    with HTTPServer(("127.0.0.1", int(service(backend).url.rpartition(":")[2])), Healthy) as stranger:
        threading.Thread(target=stranger.serve_forever, args=[0.01], daemon=True).start()
        phase = service(backend).run.phase
        stranger.shutdown()
    assert phase == "running"
    (folder / "health").touch()
    until(lambda: service(backend).run.phase == "done")


@pytest.mark.parametrize(
    ("end", "words"),
    [("exit 3", "exit status 3"), ("kill -s KILL $$", "want of memory"), ("kill -s KILL 0", "stopped from outside")],
)
def test_a_death_is_told_with_the_log_of_that_try_alone(backend, serve, end, words):
    serve("echo before")
    until(lambda: service(backend).run.failure)
    serve(rf"printf '\033[31mno memory\033[0m\n'; {end}")
    failure = until(lambda: service(backend).run.failure)
    assert (failure.kind, failure.reason) == ("retry", "ServerDied")
    assert words in failure.message
    assert "The log ends:\n  no memory" in failure.message
    assert logged(backend, "a")["service a-1"][:2] == ["before", "no memory"]


@pytest.mark.parametrize("foreseen", [True, False])
def test_a_try_that_cannot_start_on_a_full_disk_keeps_the_count_of_tries(
    backend, serve, monkeypatch, tmp_path, foreseen
):
    folder = serve("mkdir weights; exit 3", retries=1)
    until(lambda: service(backend).run.failure)
    with pytest.MonkeyPatch.context() as full:
        report_free(full, 0) if foreseen else fill_up_at(full, "spec.new")
        with pytest.raises(Outage, match=f"{tmp_path}.* free") as caught:
            serve("exit 3", retries=2)
    assert (caught.value.reason, service(backend).run.attempt) == ("DiskFull", Attempt(1))
    assert not (folder / "weights").exists()

    serve("exit 3", retries=2)
    assert service(backend).run.attempt == Attempt(2)


def test_a_death_with_no_report_on_a_full_disk_is_put_down_to_the_disk(backend, serve, monkeypatch):
    folder = serve("true > report.json; exit 1")
    assert until(lambda: service(backend).run.failure).reason == "ServerDied"
    report_free(monkeypatch, 0)
    failure = service(backend).run.failure
    assert (failure.kind, failure.reason) == ("retry", "DiskFull")
    assert all(words in failure.message for words in (str(folder), "0 kB of 12 MB free", "exit status 1"))


def test_half_made_folders_are_cleared_and_a_running_service_is_not(backend, serve, tmp_path):
    folder = serve("exec sleep 600")
    for kind in ("jobs", "services"):
        (tmp_path / kind / "no-spec").mkdir(parents=True)
        (tmp_path / kind / ".DS_Store").touch()
    (tmp_path / "services/never-started").mkdir()
    (tmp_path / "services/never-started/spec.json").write_bytes((folder / "spec.json").read_bytes())
    clear_leftovers(tmp_path)
    assert files.folders(tmp_path / "jobs") + files.folders(tmp_path / "services") == [folder]
    assert service(backend).run.phase == "running"


def test_a_reboot_uses_up_no_try(backend, serve, tmp_path, monkeypatch):
    folder = serve("exec sleep 600")
    os.killpg(int((folder / "group").read_text()), signal.SIGKILL)
    until(lambda: not is_running(tmp_path, PLAN.name))
    clear_leftovers(tmp_path)
    assert service(backend).run.phase == "failed"
    monkeypatch.setattr(psutil, "boot_time", time.time)
    clear_leftovers(tmp_path)
    assert backend.observe().workloads == {}


def test_a_sleeper_keeps_its_port_from_others_and_gets_it_back(backend, serve, monkeypatch):
    def started(name):
        serve("exec sleep 600", plan=replace(PLAN, name=name))
        return backend.observe().workloads[name].url

    def delete(name):
        until(lambda: backend.delete_workload(name) or name not in backend.observe().workloads)

    monkeypatch.setattr("reconciler.backends.local.backend.digest", lambda name: "abc")  # all want the same port
    first, sleeper = started("first"), started("sleeper")
    backend.note_sleep(Sleep("sleeper", "asleep", 1))
    delete("sleeper")
    assert started("later") not in (first, sleeper)
    delete("first")
    backend.note_sleep(Sleep("sleeper", "waking", 2))
    assert started("sleeper") == sleeper


@pytest.mark.parametrize("text", ["", "{}", '{"workload": "b-1", "state": "asleep", "since": 1, "message": ""}'])
def test_a_damaged_sleep_note_says_waking(backend, tmp_path, text):
    backend.note_sleep(Sleep("a-1", "asleep", 1))
    assert backend.observe().sleeps["a-1"].state == "asleep"
    (tmp_path / "sleeps/a-1.json").write_text(text)
    assert backend.observe().sleeps == {"a-1": Sleep("a-1", "waking", 0)}


def test_a_shared_workloads_log_is_found_by_its_owner(backend, serve):
    serve("echo hello", plan=replace(PLAN, owner="shared:llama-3.1"))
    until(lambda: service(backend).run.failure)
    assert logged(backend, "shared:llama-3.1") == {"service a-1": ["hello"]}


def test_a_file_is_decoded_again_only_once_it_has_changed(tmp_path):
    def write(name, text):
        (tmp_path / name).write_text(text)
        os.utime(tmp_path / name, (len(decoded), len(decoded)))

    decoded = []
    folder = files.CachedFolder(tmp_path, lambda name, data: decoded.append(name) or int(data))
    for name in ("a.json", "b.json", "c.new"):
        write(name, "1")
    assert folder.read() == folder.read() == {"a": 1, "b": 1}
    write("b.json", "2")
    (tmp_path / "a.json").unlink()
    assert (folder.read(), decoded) == ({"b": 2}, ["a", "b", "b"])


def test_only_the_newest_logs_of_what_is_gone_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "KEPT_LOGS", 1)
    for age, name in enumerate(["a.new", "a.old", "a.live"]):
        (tmp_path / f"{name}.log").touch()
        os.utime(tmp_path / f"{name}.log", (100 - age, 100 - age))
    files.trim_logs(tmp_path, {"live"})
    assert [log.stem for log in files.entries(tmp_path)] == ["a.live", "a.new"]
