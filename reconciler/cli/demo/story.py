"""The demo: the commands that a user would type, run for real in a scratch fleet."""

import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx2
from rich.console import Console
from rich.text import Text

from reconciler.cli.inspecting.views import plain
from reconciler.faults import Terminal

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMALL_GATE = """\
generation_params: {max_input_tokens: 256, max_output_tokens: 16}
gates:
  stress:
    requests: 5
"""
# The dtype makes it a new service, which has to start beside the old one.
BAD_UPDATE = """\
    rounds: 1
    max_p50_seconds: 0.001
serving: {args: {dtype: float32}}
"""


@dataclass(frozen=True)
class Story:
    """`fleet` is an empty folder, and `env` is that of every command."""

    fleet: Path
    env: dict[str, str]

    def tell(self) -> None:
        heading("Make a fleet, and submit a model in FP8")
        self.reconciler("init", capture=True)
        self.configure()
        file = self.fleet / self.reconciler("new", MODEL, "--quantization", "fp8", capture=True).strip()
        # `new` has written token limits that suit the model. Lower ones keep the demo short.
        file.write_text(file.read_text().partition("generation_params:")[0])
        self.append(file, SMALL_GATE, show=file.read_text())
        self.commit(f"Add {file.stem}")

        heading("The loop packs it, serves it and gates it")
        self.reconciler("sync")
        self.ask("What is the capital of France?")

        heading("Commit an update that cannot pass its gate")
        self.append(file, BAD_UPDATE)
        self.commit(f"Ask {file.stem} for replies within a millisecond")
        self.reconciler("sync", expect=1)

        heading("The revision before still answers")
        self.ask("What is the capital of Japan?")

        heading("Delete the file, and it is all taken down")
        file.unlink()
        self.commit(f"Remove {file.stem}")
        self.reconciler("sync", capture=True)

        heading("Git history is the audit log")
        self.reconciler("history")

    def configure(self) -> None:
        """A laptop needs no settings beyond those of `init`."""

    def commit(self, subject: str) -> None:
        _typed("git", "commit", "-m", subject)
        self.git("add", "--all")
        self.git("commit", "--quiet", "--no-verify", "--no-gpg-sign", "-m", subject)

    def git(self, *arguments: str) -> None:
        self._run(["git", "-c", "user.name=demo", "-c", "user.email=demo@localhost", *arguments], capture=True)

    def append(self, file: Path, text: str, show: str = "") -> None:
        file.write_text(file.read_text() + text)
        print("".join(f"  | {line}\n" for line in (show + text).splitlines()), end="", flush=True)

    def reconciler(self, *arguments: str, expect: int = 0, capture: bool = False, typed: bool = True) -> str:
        if typed:
            _typed("reconciler", *arguments)
        return self._run([sys.executable, "-m", "reconciler", *arguments], expect=expect, capture=capture)

    def ask(self, question: str) -> None:
        [record] = json.loads(self.reconciler("status", "--format=json", capture=True, typed=False))
        url = f"{record['serving']['url']}/v1/chat/completions"
        body = {"model": record["serving"]["model"], "messages": [{"role": "user", "content": question}]}
        try:
            reply: Any = (
                self.client().post(url, json=body | {"temperature": 0, "max_tokens": 24}).raise_for_status().json()
            )
        except httpx2.HTTPError as error:
            raise Terminal("DemoFailed", f"the model did not answer: {error}") from None
        print(
            plain(f"\nPOST {url}\n  user:  {question}\n  model: {reply['choices'][0]['message']['content']}"),
            flush=True,
        )

    def client(self) -> httpx2.Client:
        return httpx2.Client(trust_env=False, timeout=120)

    def _run(self, command: list[str], *, capture: bool, expect: int = 0) -> str:
        output = subprocess.PIPE if capture else None
        with subprocess.Popen(command, cwd=self.fleet, env=self.env, stdout=output, text=True) as process:
            try:
                printed = process.communicate()[0]
            finally:
                process.terminate()
                process.wait()
        if process.returncode != expect:
            raise Terminal("DemoFailed", f"the demo stopped: `{shlex.join(command)}` ended with {process.returncode}")
        return printed or ""


def tell() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it cleans up as on Ctrl-C
    began = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="reconciler-demo-") as scratch:
        story = Story(Path(scratch, "fleet"), scratch_env(Path(scratch)))
        story.fleet.mkdir()
        try:
            story.tell()
        finally:
            down = [sys.executable, "-m", "reconciler", "down"]
            subprocess.run(
                down, cwd=story.fleet, env=story.env, capture_output=True, check=False, start_new_session=True
            )
    print(f"\nThat took {time.monotonic() - began:.0f} s. The scratch fleet and its processes are gone.")


def scratch_env(scratch: Path) -> dict[str, str]:
    """Nothing that points at a real fleet may reach the demo's commands."""
    real = ("RECONCILER_", "GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    env = {name: value for name, value in os.environ.items() if not name.startswith(real)}
    return env | {"XDG_STATE_HOME": str(scratch), "RECONCILER_STATE_DIR": str(scratch / "state")}


def heading(text: str) -> None:
    Console().print(Text(f"\n== {text}", "bold cyan"), soft_wrap=True)


def _typed(*command: str) -> None:
    Console().print(Text(f"$ {shlex.join(command)}", "bold"), soft_wrap=True)
