"""`reconciler run` as a process on the real control plane, with 100 and 1,000 submissions, or the sizes given."""

import hmac
import json
import os
import secrets
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import venv
from collections import Counter
from contextlib import closing
from datetime import datetime
from pathlib import Path
from unittest import mock

import httpx
import psutil
import urllib3

from benchmarks.fleet_setup import BUCKET, BenchFleet
from reconciler.controller.controller import Controller
from reconciler.controller.observers.tasks import ThreadTasks
from reconciler.controller.platform import connect
from reconciler.controller.state_directory import StateDirectory
from reconciler.git.plumbing.remote import Remote
from tests.cluster.cluster import Cluster
from tests.cluster.control_plane import NODE, ControlPlane
from tests.cluster.processes import free_ports, until
from tests.cluster.site import Site
from tests.minio import Minio

ROOT = Path(__file__).parents[1]
PATIENCE_SECONDS = 1200
PUSHES = 3
PASSES = 9


class BareCluster(ControlPlane):
    """Without the tests' stand-ins, which have a thread for each pod."""

    s3_secret = Cluster.s3_secret

    def _start(self, stack):
        super()._start(stack)
        [self.proxy_port] = free_ports(1)
        self.proxy_url = f"http://127.0.0.1:{self.proxy_port}"
        room = {"cpu": "100k", "memory": "1Pi", "ephemeral-storage": "1Pi", "nvidia.com/gpu": "2000"}
        self.patch("Node", None, NODE, {"status": {"allocatable": room, "capacity": room}}, status=True)


class Applies:
    """When the API server finished each of the controller's applies of an InferenceService, from its audit log."""

    def __init__(self, site):
        self._log, self._rest, self._times = (site.cluster.folder / "audit.log").open(), "", []
        self._user = f"system:serviceaccount:{site.namespace}:reconciler"

    def time_of(self, number):
        return until(lambda: self._read()[number - 1 : number], f"apply {number}", PATIENCE_SECONDS)[0]

    def _read(self):
        *lines, self._rest = (self._rest + self._log.read()).split("\n")
        for event in (json.loads(line) for line in lines if self._user in line):
            if (event["verb"], event["objectRef"]["resource"]) == ("patch", "inferenceservices"):
                self._times.append(datetime.fromisoformat(event["stageTimestamp"]).timestamp())
        return self._times


def installed(folder):
    """The command as the controller's image has it. Beside the tests' libraries it would import some of them."""
    venv.create(folder, with_pip=True)
    pip = [folder / "bin/pip", "install", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "--constraint", ROOT / "constraints.txt", f"{ROOT}[gateway]"], check=True)
    return folder / "bin/reconciler"


def measure(count, folder, program):
    with BareCluster(folder / "cluster") as cluster, Minio(folder / "minio") as minio:
        site = Site(cluster, minio, cluster.namespace(), BUCKET)
        fleet = BenchFleet(folder, site.namespace, count)
        fleet.store_artifacts(minio.client())
        found = {"`kubectl apply`, s": _kubectl(cluster, fleet, folder)}
        found |= _run(site, fleet, folder, program)
        with mock.patch.dict(os.environ, site.env):
            return found | _converged(fleet, folder)


def _kubectl(cluster, fleet, folder):
    namespace, file = cluster.namespace(), folder / "manifests.yaml"
    file.write_bytes(fleet.manifests(namespace))
    began = time.time()
    cluster.kubectl("apply", "--server-side", "--validate=false", "--filename", file)
    return time.time() - began


def _run(site, fleet, folder, program):
    cluster, applies, secret, [port] = site.cluster, Applies(site), secrets.token_hex(16), free_ports(1)
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "RECONCILER_WEBHOOK_SECRET": secret} | site.env
    env["MALLOC_ARENA_MAX"] = "1"  # as in the controller's image
    command = [program, "--state-dir", folder / "state", "run", "--repo", fleet.remote, f"--listen=127.0.0.1:{port}"]
    began = time.time()
    controller = cluster.processes.start(command, folder / "controller.log", env=env)
    found = {"Start to the last apply, s": applies.time_of(fleet.count) - began}
    found["Its CPU until then, s"] = _cpu(controller)
    found["That, in times `kubectl`"] = None
    _say(found)

    # Only now, so that the controller and kubectl have both applied to a cluster in which nothing else goes on.
    stand_ins = [sys.executable, "-m", "benchmarks.fleet_stand_ins", cluster.kubeconfig, site.namespace]
    cluster.processes.start([*stand_ins, str(cluster.proxy_port)], folder / "stand-ins.log")
    _await_deployed(fleet, fleet.count, controller, folder)
    found["Start to all `deployed`, s"] = time.time() - began
    found["Its CPU until all are, s"] = _cpu(controller)
    _say(found)

    def first_action(number, total):
        fleet.push()
        signature = f"sha256={hmac.new(secret.encode(), b'{}', 'sha256').hexdigest()}"
        sent = time.time()
        client.post("/webhook", content=b"{}", headers={"X-Hub-Signature-256": signature}).raise_for_status()
        seconds = applies.time_of(fleet.count + number) - sent
        _await_deployed(fleet, total, controller, folder)
        return seconds

    edits, additions = [], []
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client:
        for number in range(PUSHES):
            fleet.write(f"chat{number}", number, serving={"args": {"max-num-seqs": 8}})
            edits.append(first_action(2 * number + 1, fleet.count + number))
            fleet.write(f"new{number}", number)
            additions.append(first_action(2 * number + 2, fleet.count + number + 1))
    found["Webhook to apply, an edited file, s"] = statistics.median(edits)
    found["Webhook to apply, a new file, s"] = statistics.median(additions)
    peak = Path(f"/proc/{controller.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
    found["Peak memory, MiB"] = int(peak) / 1024
    controller.send_signal(signal.SIGTERM)
    controller.wait(60)
    _say(found)
    return found


def _await_deployed(fleet, total, controller, folder):
    """Until the records are those of the last push, and have come to rest."""
    tip, end = fleet.git("rev-parse", "HEAD"), time.time() + PATIENCE_SECONDS
    while True:
        time.sleep(0.5)
        said = fleet.git("--git-dir", fleet.remote, "log", "-1", "--format=%B", "status")
        if (statuses := Counter(fleet.statuses())) == {"deployed": total} and tip in said:
            return
        if statuses["failed"] or controller.poll() is not None or time.time() > end:
            logs = ((folder / name).read_text()[-2000:] for name in ("controller.log", "stand-ins.log"))
            raise SystemExit("\n".join([f"not deployed: {dict(statuses)}", *logs]))


def _converged(fleet, folder):
    """In this process, where a pass can be timed and its requests counted. Both clients send through urllib3."""
    home, requests = StateDirectory(folder / "state", Remote(str(fleet.remote)), folder), []
    send = urllib3.HTTPConnectionPool.urlopen

    def counted(pool, method, url, *arguments, **options):
        if "watch=true" not in url:
            requests.append((method, pool.scheme, "continuation-token" in url))
        return send(pool, method, url, *arguments, **options)

    def one_pass():
        began, cpu = time.perf_counter(), time.process_time()
        repository.fetch()
        return controller.run_pass().converged, time.perf_counter() - began, time.process_time() - cpu

    with closing(home.open_repository(None)) as repository:
        controller = Controller(repository, lambda fleet: connect(home, fleet), ThreadTasks(lambda: None))
        with closing(controller):
            until(lambda: one_pass()[0], "a converged pass")
            before = fleet.status_commit()
            with mock.patch.object(urllib3.HTTPConnectionPool, "urlopen", counted):
                converged, seconds, cpu = zip(*(one_pass() for _ in range(PASSES)), strict=True)
    assert all(converged)
    first_pages = Counter(scheme for _, scheme, is_paging in requests if not is_paging)
    return {
        "Converged pass with its fetch, s": statistics.median(seconds),
        "Its CPU, s": statistics.median(cpu),
        "Its requests to the cluster": first_pages["https"] / PASSES,
        "Its requests to the store": first_pages["http"] / PASSES,
        "Its writes": sum(method != "GET" for method, *_ in requests) + (fleet.status_commit() != before),
    }


def _cpu(process):
    """With the git commands that it ran."""
    return sum(psutil.Process(process.pid).cpu_times()[:4])


def _say(found):
    print({name: round(value, 2) for name, value in found.items() if value}, file=sys.stderr, flush=True)


def main():
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sizes, columns = [int(size) for size in sys.argv[1:]] or [100, 1000], []
    with tempfile.TemporaryDirectory(prefix="reconciler-bench-") as scratch:
        program = installed(Path(scratch, "venv"))
        for size in sizes:
            with tempfile.TemporaryDirectory(dir=scratch) as folder:
                columns.append(measure(size, Path(folder), program))
    for found in columns:
        found["That, in times `kubectl`"] = found["Start to the last apply, s"] / found["`kubectl apply`, s"]
    print(f"| | {' | '.join(f'{size:,}' for size in sizes)} | Growth |\n{'|---' * (len(sizes) + 2)}|")
    for name, first in columns[0].items():
        growth = f"{columns[-1][name] / first:.1f}" if first else ""
        print(f"| {name} | {' | '.join(f'{column[name]:.3g}' for column in columns)} | {growth} |")


if __name__ == "__main__":
    main()
