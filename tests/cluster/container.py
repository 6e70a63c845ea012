"""One container of the stand-in kubelet: its starts, probes, exits and back-off."""

import io
import time
from datetime import UTC, datetime

from tests.cluster.launch import Launch, WaitingError, entrypoint
from tests.cluster.probes import Probe
from tests.cluster.scripts import Exits, Hangs, Serves

LONGEST_BACK_OFF = 8


def now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Container:
    def __init__(self, cluster, pod, spec, folder, init):
        self._cluster, self._pod, self._spec, self._folder, self._init = cluster, pod, spec, folder, init
        self.name = spec["name"]
        reason = "PodInitializing" if "initContainers" in pod["spec"] else "ContainerCreating"
        self.state = {"waiting": {"reason": reason}}
        self.ready = self.started = self.done = False
        self._last = {}
        self._starts = self._due = 0
        self._stamps = {}
        self._process = self._behaviour = self._script = self._launch = None

    @property
    def succeeded(self):
        return self.done and self.state.get("terminated", {}).get("exitCode") == 0

    def status(self):
        return {
            "name": self.name,
            "image": self._spec["image"],
            "imageID": "",
            "ready": self.succeeded if self._init else self.ready,
            "started": self.started,
            "restartCount": max(0, self._starts - 1),
            "state": self.state,
            "lastState": self._last,
        }

    def step(self, script):
        if "running" in self.state:
            self._watch(script)
        elif self.done or time.monotonic() < self._due:
            return
        elif "terminated" in self.state:
            self._back_off(script)
        elif not entrypoint(self._spec["image"]):
            self._fail_to_pull()
        else:
            self._start(script)

    def stop(self, force):
        """Call until it is done."""
        if self._process and not force and self._process.poll() is None:
            if self._due != float("inf"):
                self._process.terminate()
                self._due = float("inf")
            return
        self.kill(137 if force else 0)
        self.done = True

    def kill(self, code=137, reason=None):
        if self._process:
            self._reap(reason)
        elif "running" in self.state:
            self._exit(code if isinstance(self._behaviour, Serves) else code or 143, reason)

    def port(self, port):
        """The loopback port behind one of the container's, given by number or name."""
        if isinstance(self._behaviour, Serves):
            return self._behaviour.port
        named = {entry.get("name"): entry["containerPort"] for entry in self._spec.get("ports", [])}
        return self._launch.ports.get(named.get(port, port)) if self._process else None

    def listens_on(self, loopback_port):
        if "running" not in self.state:
            return False
        return loopback_port in (getattr(self._behaviour, "port", None), *self._launch.ports.values())

    def log(self, previous):
        """Each line with the time at which it was first read. Raises LookupError in the kubelet's words if none."""
        which = f'container "{self.name}" in pod "{self._pod["metadata"]["name"]}"'
        waiting = self.state.get("waiting")
        if previous and not self._last:
            raise LookupError(f"previous terminated {which} not found")
        if waiting and not self._last:
            words = {"ErrImagePull": "image can't be pulled", "ImagePullBackOff": "trying and failing to pull image"}
            raise LookupError(f"{which} is waiting to start: {words.get(waiting['reason'], waiting['reason'])}")
        file = self._log_file(self._starts - (previous and not waiting))
        lines = enumerate(io.BytesIO(file.read_bytes()))
        return [(self._stamps.setdefault((file, number), datetime.now(UTC)), line) for number, line in lines]

    def _log_file(self, start):
        return self._folder / f"{self.name}.{start}.log"

    def _start(self, script):
        try:
            self._launch = Launch(self._cluster, self._pod, self._spec, self._folder)
        except WaitingError as error:
            return self._wait(*error.args, seconds=0.5)
        self._starts += 1
        self._log_file(self._starts).touch()
        self.state = {"running": {"startedAt": now()}}
        return self._act(script)

    def _act(self, script):
        self._script, self._behaviour = script, script and script(self._pod, self.name)
        log = self._log_file(self._starts)
        self._launch.termination_log.write_text(getattr(self._behaviour, "message", ""))
        if self._behaviour:
            log.write_text(self._behaviour.log)
        match self._behaviour:
            case Exits(code, reason):
                self._exit(code, reason)
            case Serves() if self._init:
                self._exit(0)
            case Serves():
                self.ready = self.started = True
            case None:
                self._spawn(log)

    def _spawn(self, log):
        command, env = self._launch.command(), self._launch.env()
        try:
            self._process = self._cluster.processes.start(command, log, env=env, cwd=self._folder)
        except OSError as error:
            self._launch.termination_log.write_text(f"failed to create containerd task: {error}")
            self._exit(128, "StartError")
        self._startup, self._readiness, self._liveness = self._probe("startup"), None, None

    def _probe(self, kind):
        return Probe(self._spec.get(f"{kind}Probe"), self.port)

    def _watch(self, script):
        if isinstance(self._behaviour, Hangs) and script is not self._script:
            self._act(script)
        elif self._process and self._process.poll() is not None:
            self._reap()
        elif self._process:
            self._follow_probes()

    def _follow_probes(self):
        if not self.started:
            self._startup.step()
            if self._startup.passed:
                self.started, self._readiness, self._liveness = True, self._probe("readiness"), self._probe("liveness")
            elif self._startup.failed:
                self.kill()
            return
        self._readiness.step()
        self._liveness.step()
        self.ready = self._readiness.passed and not self._readiness.failed
        if self._liveness.failed:
            self.kill()

    def _reap(self, reason=None):
        process, self._process = self._process, None
        self._cluster.processes.end(process)
        self._exit(process.returncode if process.returncode >= 0 else 128 - process.returncode, reason)

    def _exit(self, code, reason=None):
        message = self._launch.termination_log.read_bytes()[-4096:]
        if code and not message and self._spec["terminationMessagePolicy"] == "FallbackToLogsOnError":
            message = b"".join(self._log_file(self._starts).read_bytes().splitlines(keepends=True)[-80:])[-2048:]
        ended = {"exitCode": code, "reason": reason or ("Error" if code else "Completed"), "finishedAt": now()}
        ended |= {"message": message.decode(errors="replace")} if message else {}
        self.state = {"terminated": self.state["running"] | ended}
        self.ready = self.started = False
        policy = self._pod["spec"]["restartPolicy"]
        self.done = policy == "Never" or (code == 0 and (self._init or policy == "OnFailure"))

    def _back_off(self, script):
        self._last = self.state
        if self._starts > 1:
            meta = self._pod["metadata"]
            which = f"container={self.name} pod={meta['name']}_{meta['namespace']}({meta['uid']})"
            seconds = min(2 ** (self._starts - 2), LONGEST_BACK_OFF)
            self._wait("CrashLoopBackOff", f"back-off {seconds}s restarting failed {which}", seconds)
        else:
            self._start(script)

    def _fail_to_pull(self):
        image = self._spec["image"]
        cause = (
            f'rpc error: code = NotFound desc = failed to pull and unpack image "{image}": '
            f'failed to resolve reference "{image}": {image}: not found'
        )
        if self.state["waiting"]["reason"] == "ErrImagePull":
            self._wait("ImagePullBackOff", f'Back-off pulling image "{image}": ErrImagePull: {cause}', LONGEST_BACK_OFF)
        else:
            self._wait("ErrImagePull", cause, seconds=0.5)

    def _wait(self, reason, message, seconds):
        self.state = {"waiting": {"reason": reason, "message": message}}
        self._due = time.monotonic() + seconds
