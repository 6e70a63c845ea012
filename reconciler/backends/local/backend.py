"""The local backend: a folder for each process, and a file for each address."""

import signal
import socket
import sys
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import httpx
import psutil

from reconciler.backends import Live
from reconciler.backends.local import files, servers
from reconciler.backends.local.planner import LocalPlanner
from reconciler.backends.local.process import Process
from reconciler.backends.logs import clean_lines, last_lines, with_log
from reconciler.core.digests import digest
from reconciler.core.types.plans import JobPlan, WorkloadPlan
from reconciler.core.types.world import Address, Attempt, Job, Promotion, Run, Workload
from reconciler.faults import Failure

_SPEC = "spec.json"
_REPORT = "report.json"
_JOB_ADVICE = "Raise redeploy to try again."
_SERVER_ADVICE = "Mend the cause and raise redeploy."


@dataclass(frozen=True)
class _Started:
    at: float
    attempt: Attempt
    log_start: int


@dataclass(frozen=True)
class _JobSpec:
    plan: JobPlan
    started: _Started


@dataclass(frozen=True)
class _ServiceSpec:
    plan: WorkloadPlan
    started: _Started
    port: int
    reserved: dict[str, int] = field(default_factory=dict)


class LocalBackend:
    def __init__(self, root: Path, planner: LocalPlanner, size_of: Callable[[str], int] = lambda key: 0) -> None:
        """`size_of` gives the bytes of an artifact in a remote store."""
        self._size_of = size_of
        self.planner = planner
        self._root = root
        self._http = httpx.Client(trust_env=False, timeout=1, verify=False)  # plain HTTP on loopback

    def close(self) -> None:
        self._http.close()

    def observe(self) -> Live:
        jobs = {
            folder.name: job for folder in files.folders(self._root / "jobs") if (job := self._job(Process(folder)))
        }
        paths = (path for path in files.entries(self._root / "addresses") if path.suffix == ".json")
        addresses = {path.stem: Address(files.read(path, Promotion)) for path in paths}
        promoted = {address.promotion.plan.name for address in addresses.values() if address.promotion}
        services = {}
        for name, spec in self._service_specs().items():
            service = self._service(name, spec)
            may_drain = service.run.phase == "done" and name not in promoted
            services[name] = replace(service, idle=may_drain and not self._server(name).has_clients(spec.port))
        return Live(jobs, services, addresses)

    def start_job(self, plan: JobPlan, attempt: Attempt) -> None:
        process, log = Process(self._root / "jobs" / plan.artifact), self._job_log(plan.artifact)
        if process.stop():
            files.write(process.folder / _SPEC, _JobSpec(plan, _starting(attempt, log)))
            command = [sys.executable, "-m", "reconciler", *plan.manifest["args"], f"--report={_REPORT}"]
            process.start(command, {"TMPDIR": str(process.folder / "tmp")}, log)

    def delete_job(self, artifact: str) -> None:
        self._delete("jobs", artifact)

    def start_workload(self, plan: WorkloadPlan, attempt: Attempt) -> None:
        process, log = self._server(plan.name), self._service_log(plan)
        others = [spec for name, spec in self._service_specs().items() if name != plan.name]
        reserved = sum(
            (Counter(spec.reserved) for spec in others if self._server(spec.plan.name).alive), Counter[str]()
        )
        port = _free_port(plan.name, {spec.port for spec in others})
        uri, download, size = self.planner.uri(plan.artifact), [], None
        weights = process.folder / "weights" if "://" in uri else Path(uri)
        if "://" in uri:
            download = [sys.executable, "-m", "reconciler.backends.local.download", uri, str(weights), _REPORT]
            size = self._size_of(plan.artifact)
        launch = servers.launch(plan, weights, port, servers.usable_gpus(), reserved, size)
        if process.stop():
            files.write(process.folder / _SPEC, _ServiceSpec(plan, _starting(attempt, log), port, launch.reserved))
            process.start([*download, *launch.command], launch.env, log)

    def update_workload(self, plan: WorkloadPlan) -> None:
        """All that a process is started with is in its name, so only the note of it can differ."""
        path = self._server(plan.name).folder / _SPEC
        if spec := files.read(path, _ServiceSpec):
            files.write(path, replace(spec, plan=plan))

    def delete_workload(self, name: str) -> None:
        self._delete("services", name)

    def promote(self, promotion: Promotion) -> None:
        files.write(self._root / "addresses" / f"{promotion.submission.id}.json", promotion)

    def withdraw(self, id: str) -> None:
        (self._root / "addresses" / f"{id}.json").unlink(missing_ok=True)

    def logs(self, id: str, artifacts: Collection[str], lines: int) -> Mapping[str, str]:
        found = {f"job {key}": log for key in artifacts if (log := self._job_log(key)).exists()}
        of_services = (log for log in files.entries(self._root / "logs/services") if log.name.startswith(f"{id}."))
        for log in sorted(of_services, key=lambda log: log.stat().st_mtime):
            found[f"service {log.stem.rpartition('.')[2]}"] = log
        tails = {title: files.tail(log, size=max(lines * 1000, 2**20)) for title, log in found.items()}
        return {title: "\n".join(clean_lines(tail)[-lines:]) for title, tail in tails.items()}

    def _job(self, process: Process) -> Job | None:
        if (spec := files.read(process.folder / _SPEC, _JobSpec)) is None:
            return None
        run, log = _run(process, spec.started, self._job_log(spec.plan.artifact))
        if run.phase == "failed" and process.exit_status == 0:
            run = replace(run, phase="done")
        elif run.phase == "failed":
            died = Failure("retry", "JobDied", with_log(f"The pack job {_ending(process)}. {_JOB_ADVICE}", log))
            run = replace(run, failure=files.read(process.folder / _REPORT, Failure) or died)
        report = process.folder / _REPORT
        return Job(run, digest(spec.plan), report=files.tail(report) if run.ended and report.exists() else "")

    def _service(self, name: str, spec: _ServiceSpec) -> Workload:
        process, plan, url = self._server(name), spec.plan, f"http://127.0.0.1:{spec.port}"
        run, log = _run(process, spec.started, self._service_log(plan))
        if run.phase == "failed":
            message = with_log(f"The server {_ending(process)}. {_SERVER_ADVICE}", log)
            died = Failure("retry", "ServerDied", message)
            run = replace(run, failure=files.read(process.folder / _REPORT, Failure) or died)
        elif run.phase == "running" and (process.marked("ready") or self._answers(process, spec.port)):
            run = replace(run, phase="done", ended=process.mark("ready"))
        return Workload(run, plan.submission_id, plan.artifact, plan.pin, url, plan.manifest, plan.gpus)

    def _answers(self, process: Process, port: int) -> bool:
        with suppress(httpx.HTTPError):
            return process.listens_on(port) and self._http.get(f"http://127.0.0.1:{port}/health").is_success
        return False

    def _delete(self, kind: str, name: str) -> None:
        if Process(self._root / kind / name).stop():
            files.trim_logs(self._root / "logs" / kind, {folder.name for folder in files.entries(self._root / kind)})

    def _service_specs(self) -> dict[str, _ServiceSpec]:
        folders = files.folders(self._root / "services")
        return {folder.name: spec for folder in folders if (spec := files.read(folder / _SPEC, _ServiceSpec))}

    def _server(self, name: str) -> Process:
        return Process(self._root / "services" / name)

    def _job_log(self, artifact: str) -> Path:
        return self._root / "logs/jobs" / f"{artifact}.log"

    def _service_log(self, plan: WorkloadPlan) -> Path:
        return self._root / "logs/services" / f"{plan.submission_id}.{plan.name}.log"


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
            spec = files.read(path, _JobSpec) if kind == "jobs" else files.read(path, _ServiceSpec)
            cut_off = spec and spec.started.at < booted and not process.alive and process.exit_status is None
            if spec is None or cut_off or not process.began:
                left.append(process)
    _wait_until_stopped(left)


def is_running(root: Path, service: str) -> bool:
    return Process(root / "services" / service).alive


def _wait_until_stopped(processes: list[Process]) -> None:
    while processes := [process for process in processes if not process.stop()]:
        time.sleep(0.05)


def _starting(attempt: Attempt, log: Path) -> _Started:
    return _Started(time.time(), attempt, log.stat().st_size if log.exists() else 0)


def _run(process: Process, started: _Started, log_path: Path) -> tuple[Run, str]:
    """Any process that has ended comes back as failed. With it comes this try's part of the log."""
    run, alive = Run("running", started.at, attempt=started.attempt), process.alive
    log_start = 0 if process.log_was_cut else started.log_start
    log = "" if alive and process.marked("ready") else files.tail(log_path, log_start)
    if process.marked("stopping"):
        return replace(run, phase="stopping"), log
    if alive:
        return replace(run, progress="".join(last_lines(log, 1))), log
    return replace(run, phase="failed", ended=process.mark("exit")), log


def _ending(process: Process) -> str:
    status = process.exit_status
    if status is None:
        return "was stopped from outside"
    if status == 128 + signal.SIGKILL:
        return "was killed, perhaps for want of memory"
    return f"died of signal {status - 128}" if status > 128 else f"ended with exit status {status}"


def _free_port(name: str, taken: set[int]) -> int:
    """A service gets the same port each time if it is free, so its URL outlasts a restart."""
    first = int(digest(name), 16)
    for port in (20_000 + (first + step) % 12_000 for step in range(12_000)):  # below the ephemeral range
        with socket.socket() as probe, suppress(OSError):
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            if port not in taken:
                probe.bind(("127.0.0.1", port))
                return port
    raise OSError("no port is free on 127.0.0.1")
