"""The local backend: a folder for each process, and a file for each address and each sleep note."""

import os
import signal
import socket
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import psutil
from msgspec import structs

from reconciler.backends import Live
from reconciler.backends.addresses import read_promotion, read_sleep, read_split
from reconciler.backends.local import environment, files, servers
from reconciler.backends.local.logs import LogFile, oldest_first
from reconciler.backends.local.planner import LocalPlanner
from reconciler.backends.local.process import Process
from reconciler.backends.logs import Source, last_lines, with_log
from reconciler.core.digests import digest
from reconciler.core.types.plans import JobPlan, WorkloadPlan
from reconciler.core.types.refs import OperationRef
from reconciler.core.types.routes import Split
from reconciler.core.types.sleep import Sleep
from reconciler.core.types.world import Address, Attempt, Operation, Promotion, Run, Workload
from reconciler.faults import Failure
from reconciler.store.space import disk_full
from reconciler.stored.v1.codec import copy_as
from reconciler.stored.v1.jobs import StoredAttempt, StoredJobPlan, decode_report, job_key, job_ref
from reconciler.stored.v1.processes import JobSpec, ServerSpec, Started
from reconciler.stored.v1.promotion import load_plan, store_plan, store_promotion
from reconciler.stored.v1.routes import store_split
from reconciler.stored.v1.sleep import StoredSleep, store_sleep

_SPEC = "spec.json"
_REPORT = "report.json"
_STAGING = "starting"
_JOB_ADVICE = "Raise redeploy to try again."
_SERVER_ADVICE = "Mend the cause and raise redeploy."


class LocalBackend:
    """Runs a fleet's processes from the folder `root`. `size_of` gives the bytes of an artifact in a remote store."""

    def __init__(self, root: Path, planner: LocalPlanner, size_of: Callable[[str], int] = lambda key: 0) -> None:
        self._size_of = size_of
        self.planner = planner
        self._root = root
        self._addresses = files.CachedFolder(root / "addresses", lambda id, data: Address(read_promotion(id, data)))
        self._splits = files.CachedFolder(root / "routes", read_split)
        self._sleeps = files.CachedFolder(root / "sleeps", read_sleep)
        self._sleepers_ports = files.CachedFolder(root / "sleeps", _noted_port)

    def close(self) -> None:
        """Holds nothing open: the processes outlive the controller."""

    def observe(self) -> Live:
        jobs = {
            ref: job
            for folder in files.folders(self._root / "jobs")
            if (ref := job_ref(folder.name)) and (job := self._job(ref))
        }
        addresses = self._addresses.read()
        promoted = {address.promotion.plan.name for address in addresses.values() if address.promotion}
        services = {}
        for name, spec in self._service_specs().items():
            service = self._service(name, spec)
            may_drain = service.run.phase == "done" and name not in promoted
            services[name] = replace(service, idle=may_drain and not self._server(name).has_clients(spec.port))
        return Live(jobs, services, addresses, self._splits.read(), self._sleeps.read())

    def start_job(self, plan: JobPlan, owner: str, attempt: Attempt) -> None:
        key, log = job_key(plan.ref), self._job_log(plan.ref, owner)
        process = Process(self._root / "jobs" / key)
        spec = JobSpec(StoredJobPlan(key, plan.gpus, plan.manifest), _starting(attempt, log), owner)
        if process.renew(_SPEC, spec, self._root / _STAGING):
            command = [sys.executable, "-m", "reconciler", *plan.manifest["args"], f"--report={_REPORT}"]
            env = environment.for_job(os.environ, plan.manifest["args"])
            process.start(command, env | {"TMPDIR": str(process.folder / "tmp")}, log)

    def delete_job(self, ref: OperationRef) -> None:
        self._delete("jobs", job_key(ref))

    def start_workload(self, plan: WorkloadPlan, attempt: Attempt) -> None:
        process, log = self._server(plan.name), self._service_log(plan.owner, plan.name)
        others = [spec for name, spec in self._service_specs().items() if name != plan.name]
        reserved = sum(
            (Counter(spec.reserved) for spec in others if self._server(spec.plan.name).alive), Counter[str]()
        )
        kept = self._sleepers_ports.read()
        former = kept.pop(plan.name, None)
        port = _free_port(plan.name, {*(spec.port for spec in others), *filter(None, kept.values())}, former)
        uri, download, size = self.planner.uri(plan.weights), [], None
        weights = process.folder / "weights" if "://" in uri else Path(uri)
        if "://" in uri:
            download = [sys.executable, "-m", "reconciler.backends.local.download", uri, str(weights), _REPORT]
            size = self._size_of(plan.weights)
        launch = servers.launch(plan, weights, port, servers.usable_gpus(), reserved, size)
        spec = ServerSpec(store_plan(plan), _starting(attempt, log), port, launch.reserved)
        if process.renew(_SPEC, spec, self._root / _STAGING):
            env = environment.for_server(os.environ, downloads=bool(download))
            process.start([*download, *launch.command], env | launch.env, log)

    def update_workload(self, plan: WorkloadPlan) -> None:
        """All that a process is started with is in its name, so only the note of it can differ."""
        path = self._server(plan.name).folder / _SPEC
        if spec := files.read(path, ServerSpec):
            files.write(path, structs.replace(spec, plan=store_plan(plan)))

    def delete_workload(self, name: str) -> None:
        self._delete("services", name)

    def promote(self, promotion: Promotion) -> None:
        files.write(self._root / "addresses" / f"{promotion.submission.id}.json", store_promotion(promotion))

    def withdraw(self, id: str) -> None:
        (self._root / "addresses" / f"{id}.json").unlink(missing_ok=True)

    def apply_split(self, split: Split) -> None:
        files.write(self._root / "routes" / f"{split.name}.json", store_split(split))

    def delete_split(self, name: str) -> None:
        (self._root / "routes" / f"{name}.json").unlink(missing_ok=True)

    def note_sleep(self, sleep: Sleep) -> None:
        """The note keeps the server's port for it, so that its URL is the same after the sleep."""
        path = self._root / "sleeps" / f"{sleep.workload}.json"
        before = files.read(self._server(sleep.workload).folder / _SPEC, ServerSpec) or files.read(path, StoredSleep)
        files.write(path, store_sleep(sleep, (before and before.port) or None))

    def delete_sleep(self, workload: str) -> None:
        (self._root / "sleeps" / f"{workload}.json").unlink(missing_ok=True)

    def logs(self, id: str, artifact: str | None) -> list[LogFile]:
        found = []
        for written, log in oldest_first(self._root / "logs/jobs"):
            owner, _, key = log.stem.rpartition(".")
            if (ref := job_ref(key)) and (owner == id or (artifact and ref.artifact == artifact)):
                found.append(LogFile(Source(f"{ref.kind} job {ref.key}", None, written), log))
        for written, log in oldest_first(self._root / "logs/services"):
            owner, _, name = log.stem.rpartition(".")
            if owner == id:
                process = self._server(name)
                spec = files.read(process.folder / _SPEC, ServerSpec) if process.alive else None
                ready = bool(spec and process.marked("ready") and not process.marked("stopping"))
                since = spec.started.at if spec else written
                found.append(LogFile(Source(f"service {name}", name, since, exists=bool(spec), ready=ready), log))
        return found

    def _job(self, ref: OperationRef) -> Operation | None:
        process = Process(self._root / "jobs" / job_key(ref))
        if (spec := files.read(process.folder / _SPEC, JobSpec)) is None:
            return None
        run, log = _run(process, spec.started, self._job_log(ref, spec.owner))
        if run.phase == "failed" and process.exit_status == 0:
            run = replace(run, phase="done")
        elif run.phase == "failed":
            died = Failure("retry", "JobDied", with_log(f"The {ref.kind} job {_ending(process)}. {_JOB_ADVICE}", log))
            run = replace(run, failure=_cause(process, died))
        report = decode_report(files.tail(process.folder / _REPORT) if run.ended else "")
        return Operation(run, spec.owner, report.result, report.checkpoint, digest(spec.plan))

    def _service(self, name: str, spec: ServerSpec) -> Workload:
        process, plan, url = self._server(name), load_plan(spec.plan), f"http://127.0.0.1:{spec.port}"
        run, log = _run(process, spec.started, self._service_log(plan.owner, name))
        if run.phase == "failed":
            message = with_log(f"The server {_ending(process)}. {_SERVER_ADVICE}", log)
            died = Failure("retry", "ServerDied", message)
            run = replace(run, failure=_cause(process, died))
        elif run.phase == "running" and (process.marked("ready") or self._answers(process, spec.port)):
            run = replace(run, phase="done", ended=process.mark("ready"))
        return Workload(run, plan.owner, plan.weights, plan.pin, url, plan.manifest, plan.gpus, role=plan.role)

    def _answers(self, process: Process, port: int) -> bool:
        with suppress(OSError, HTTPException), closing(HTTPConnection("127.0.0.1", port, timeout=1)) as server:
            if process.listens_on(port):
                server.request("GET", "/health")
                return 200 <= server.getresponse().status < 300
        return False

    def _delete(self, kind: str, name: str) -> None:
        if Process(self._root / kind / name).stop():
            files.trim_logs(self._root / "logs" / kind, {folder.name for folder in files.entries(self._root / kind)})

    def _service_specs(self) -> dict[str, ServerSpec]:
        folders = files.folders(self._root / "services")
        return {folder.name: spec for folder in folders if (spec := files.read(folder / _SPEC, ServerSpec))}

    def _server(self, name: str) -> Process:
        return Process(self._root / "services" / name)

    def _job_log(self, ref: OperationRef, owner: str | None) -> Path:
        """A job for an artifact may serve several submissions, so its log is not named after one."""
        prefix = f"{owner}." if owner and not ref.artifact else ""
        return self._root / "logs/jobs" / f"{prefix}{job_key(ref)}.log"

    def _service_log(self, owner: str, name: str) -> Path:
        return self._root / "logs/services" / f"{owner}.{name}.log"


def stop_all(root: Path) -> int:
    """Waits until every process is gone, and returns how many ran. Addresses stay, so what was promoted comes back."""
    left = [Process(folder) for kind in ("jobs", "services") for folder in files.folders(root / kind)]
    count = sum(process.alive for process in left)
    _wait_until_stopped(left)
    return count


def clear_leftovers(root: Path) -> None:
    """Drops what a kill left half made, and what a reboot ended, since neither is a try that failed."""
    left, booted = [], psutil.boot_time()
    for kind in ("jobs", "services"):
        for process in map(Process, files.folders(root / kind)):
            path = process.folder / _SPEC
            spec = files.read(path, JobSpec) if kind == "jobs" else files.read(path, ServerSpec)
            cut_off = spec and spec.started.at < booted and not process.alive and process.exit_status is None
            if spec is None or cut_off or not process.began:
                left.append(process)
    _wait_until_stopped(left)


def is_running(root: Path, service: str) -> bool:
    return Process(root / "services" / service).alive


def _wait_until_stopped(processes: list[Process]) -> None:
    while processes := [process for process in processes if not process.stop()]:
        time.sleep(0.05)


def _starting(attempt: Attempt, log: Path) -> Started:
    return Started(time.time(), copy_as(StoredAttempt, attempt), log.stat().st_size if log.exists() else 0)


def _run(process: Process, started: Started, log_path: Path) -> tuple[Run, str]:
    """Any process that has ended comes back as failed. With it comes this try's part of the log."""
    run, alive = Run("running", started.at, attempt=copy_as(Attempt, started.attempt)), process.alive
    log_start = 0 if process.log_was_cut else started.log_start
    log = "" if alive and process.marked("ready") else files.tail(log_path, log_start)
    if process.marked("stopping"):
        return replace(run, phase="stopping"), log
    if alive:
        return replace(run, progress="".join(last_lines(log, 1))), log
    return replace(run, phase="failed", ended=process.mark("exit")), log


def _cause(process: Process, died: Failure) -> Failure:
    """The failure that the process reported, or else `died`. On a full disk it could write neither report nor log."""
    if reported := files.read(process.folder / _REPORT, Failure):
        return reported
    if process.disk_is_full:
        full = disk_full(process.folder).failure
        return replace(full, message=f"{full.message}\n{died.message}")
    return died


def _ending(process: Process) -> str:
    status = process.exit_status
    if status is None:
        return "was stopped from outside"
    if status == 128 + signal.SIGKILL:
        return "was killed, perhaps for want of memory"
    return f"died of signal {status - 128}" if status > 128 else f"ended with exit status {status}"


def _noted_port(workload: str, note: bytes) -> int | None:
    stored = files.decoded(note, StoredSleep)
    return (stored and stored.port) or None


def _free_port(name: str, taken: set[int], former: int | None) -> int:
    """A service gets the same port each time if it is free, so its URL outlasts a restart."""
    first = former - 20_000 if former else int(digest(name), 16)
    for port in (20_000 + (first + step) % 12_000 for step in range(12_000)):  # below the ephemeral range
        with socket.socket() as probe, suppress(OSError):
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            if port not in taken:
                probe.bind(("127.0.0.1", port))
                return port
    raise OSError("no port is free on 127.0.0.1")
