import os
import signal
import sys
import threading
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import psutil
import pytest

from reconciler.backends.local import files, servers
from reconciler.backends.local.backend import LocalBackend, clear_leftovers, is_running, stop_all
from reconciler.backends.local.planner import LocalPlanner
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

    def start(script, retries=0):
        def launch(plan, weights, port, gpus, reserved, size):
            return servers.Launch(["sh", "-c", script, sys.executable, str(port)], {}, {})

        monkeypatch.setattr(servers, "launch", launch)
        backend.start_workload(PLAN, Attempt(retries))
        return tmp_path / "services" / PLAN.name

    return start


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
    assert backend.logs("a", None, 10)["service a-1"].startswith("before\nno memory")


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


def test_only_the_newest_logs_of_what_is_gone_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "KEPT_LOGS", 1)
    for age, name in enumerate(["a.new", "a.old", "a.live"]):
        (tmp_path / f"{name}.log").touch()
        os.utime(tmp_path / f"{name}.log", (100 - age, 100 - age))
    files.trim_logs(tmp_path, {"live"})
    assert [log.stem for log in files.entries(tmp_path)] == ["a.live", "a.new"]
