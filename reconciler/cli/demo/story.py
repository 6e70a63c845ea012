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

from reconciler.cli.demo.fine_tune import CASES, swap_roles
from reconciler.cli.inspecting.tables import plain
from reconciler.faults import Terminal

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FINE_TUNE = "demo/smollm2-tuned"
SUBMISSION = """\
model_repo: {model}
quantization: fp8
generation_params: {{max_input_tokens: 256, max_output_tokens: 16}}
gates:
  stress: {{requests: 5}}
  fidelity: {{baseline: chat_v1}}
  eval: {{cases: capitals}}
"""


@dataclass(frozen=True)
class Story:
    """`fleet` is an empty folder, and `env` is that of every command."""

    fleet: Path
    env: dict[str, str]

    def tell(self) -> None:
        heading("Make a fleet: a model in FP8, the team's cases, and a name for clients")
        self.reconciler("init", capture=True)
        self.configure()
        self.write("submissions/chat_v1.yaml", SUBMISSION.format(model=MODEL))
        self.write("evals/capitals.csv", CASES, lines=4)
        self.write("routes/chat.yaml", "to: chat_v1\n")
        self.commit("Add chat")

        heading("The loop packs it, serves it and gates it")
        self.reconciler("sync")
        self.ask("What is the capital of France?")

        heading("Commit a bad fine-tune: the same weights, with the roles of the chat template swapped")
        models = self.fleet.parent / "models"
        self.reconciler("pack", MODEL, "--quantization=none", f"--to={models / FINE_TUNE}", capture=True, typed=False)
        swap_roles(models / FINE_TUNE)
        settings = (self.fleet / "reconciler.yaml").read_text(encoding="utf-8")
        folders = f"models: {{folders: [{json.dumps(self.share(models))}]}}\n"
        self.write("reconciler.yaml", settings + folders, lines=0)
        self.write("submissions/chat_v1.yaml", SUBMISSION.format(model=FINE_TUNE), lines=1)
        self.commit("Ship the fine-tune")
        self.reconciler("sync", expect=1)

        heading("Its cases stopped it, and the revision before still answers")
        self.ask("What is the capital of Japan?")

        heading("Delete the files, and it is all taken down")
        self.git("rm", "--quiet", "submissions/chat_v1.yaml", "routes/chat.yaml")
        self.commit("Remove chat")
        self.reconciler("sync", capture=True)

        heading("Git history is the audit log")
        self.reconciler("history")

    def configure(self) -> None:
        """A laptop needs no settings beyond those of `init`."""

    def share(self, folder: Path) -> str:
        """Where the loop and its jobs can read a folder of models."""
        return str(folder)

    def commit(self, subject: str) -> None:
        _typed("git", "commit", "-m", subject)
        self.git("add", "--all")
        self.git("commit", "--quiet", "--no-verify", "--no-gpg-sign", "-m", subject)

    def git(self, *arguments: str) -> None:
        self._run(["git", "-c", "user.name=demo", "-c", "user.email=demo@localhost", *arguments], capture=True)

    def write(self, path: str, text: str, lines: int | None = None) -> None:
        """Writes a file of the fleet, and shows it or its first `lines`."""
        (self.fleet / path).parent.mkdir(exist_ok=True)
        (self.fleet / path).write_text(text, encoding="utf-8")
        if shown := text.splitlines()[:lines]:
            print("\n  | ".join([f"  {path}", *shown, *["..."] * bool(lines)]), flush=True)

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
