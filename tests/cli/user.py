"""A fleet in a scratch folder, worked through the real command."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import httpx
import psutil

from reconciler.cli.demo.story import scratch_env

COMMAND = [sys.executable, "-m", "reconciler"]
SETTINGS = """\
loop: {poll_seconds: 0.3, backoff_seconds: 0.05, drain_seconds: 3}
defaults:
  generation_params: {max_input_tokens: 64, max_output_tokens: 4}
  gates: {stress: {requests: 3, concurrency: 2}, fidelity: {max_perplexity: null}}
"""


def until(condition):
    end = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < end, "it never came true"
        time.sleep(0.05)
    return found


@contextmanager
def closed_port():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound.getsockname()[1]}"


def answers(record):
    body = {"model": record["serving"]["model"], "prompt": "Hello", "max_tokens": 1}
    with suppress(httpx.TransportError):
        return httpx.post(f"{record['serving']['url']}/v1/completions", json=body, trust_env=False).is_success
    return False


class User:
    def __init__(self, scratch):
        self.scratch, self.folder = scratch, scratch / "fleet"
        self.folder.mkdir()
        self.env = scratch_env(scratch) | {"XDG_STATE_HOME": str(scratch / "state"), "HF_HUB_OFFLINE": "1"}
        del self.env["RECONCILER_STATE_DIR"]

    def __call__(self, *arguments, expect=0, **env):
        done = subprocess.run(
            [*COMMAND, *map(str, arguments)], cwd=self.folder, env=self.env | env, capture_output=True, text=True
        )
        assert done.returncode == expect, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    def init(self, models=None):
        """A new fleet with the tests' defaults in place of its own, so only files that say so share a workload."""
        self("init")
        settings = self.folder / "reconciler.yaml"
        settings.write_text(re.sub(r"(?m)^defaults:\n(  .*\n)*", "", settings.read_text()))
        self.append("reconciler.yaml", SETTINGS + (f"models: {{folders: ['{models}']}}\n" if models else ""))

    def git(self, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
        return subprocess.check_output(["git", *identity, *map(str, arguments)], cwd=self.folder, text=True).strip()

    def append(self, path, text):
        with (self.folder / path).open("a", encoding="utf-8") as file:
            file.write(text)

    def commit(self):
        self.git("add", "--all")
        self.git("commit", "--quiet", "-m", "Change the fleet")

    def records(self, *arguments):
        return {r["submission_id"]: r for r in json.loads(self(*arguments, "status", "--format=json").stdout)}

    def processes(self, word=""):
        """Whatever was started for this scratch folder, found without the help of the state folder."""
        found = []
        for process in psutil.process_iter(["environ", "cmdline"]):
            ours = (process.info["environ"] or {}).get("XDG_STATE_HOME") == self.env["XDG_STATE_HOME"]
            command = process.info["cmdline"]
            if ours and command and (not word or (word in command and command[0] == sys.executable)):
                found.append(process)
        return found

    @contextmanager
    def background(self, *arguments, **env):
        """The command in a process group of its own, as a shell runs it."""
        log = self.scratch / "background.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                [*COMMAND, *arguments],
                cwd=self.folder,
                env=self.env | env,
                stdout=output,
                stderr=output,
                start_new_session=True,
                # A test run in the background of a shell ignores SIGINT, and its children would inherit that.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        try:
            yield Background(process, log)
        finally:
            process.kill()
            process.wait()


class Background:
    def __init__(self, process, log):
        self.process, self.log = process, log

    def wait_for(self, text, times=1):
        until(lambda: self.log.read_text().count(text) >= times or self.process.poll() is not None)
        assert self.log.read_text().count(text) >= times, self.log.read_text()

    def end(self, number=None):
        if number:
            os.killpg(self.process.pid, number)
        status = self.process.wait(30)
        assert "Traceback" not in self.log.read_text()
        return status


@contextmanager
def scratch_user(scratch):
    user = User(scratch)
    try:
        yield user
    finally:
        if user.processes():
            user("down")
        until(lambda: not user.processes())
