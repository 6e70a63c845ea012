"""A fleet behind a git remote that can be stopped, worked through the real command."""

import os
import shutil
import signal
import socket
from collections import Counter
from contextlib import suppress
from pathlib import Path

import yaml

from tests.cli.user import until
from tests.cluster.processes import free_ports

# A server's port follows from the fleet's name, and other test processes run fleets too.
NAME = f"faults-{os.getpid()}"
ROOT = Path(__file__).parents[2]


class GitRemote:
    def __init__(self, processes, folder):
        self._processes, self._folder = processes, folder
        [self._port] = free_ports(1)
        self.url = f"git://127.0.0.1:{self._port}/remote.git"

    def start(self):
        options = ["--listen=127.0.0.1", f"--port={self._port}", "--reuseaddr", "--export-all", "--enable=receive-pack"]
        command = ["git", "daemon", *options, f"--base-path={self._folder}"]
        self._daemon = self._processes.start(command, self._folder / "daemon.log")
        until(self._listens)

    def stop(self):
        self._processes.end(self._daemon)

    def _listens(self):
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", self._port)):
            return True
        return False


class Fleet:
    """It has no retries, so a fault that is counted against a submission fails it."""

    def __init__(self, user, remote, model_folders):
        self.user, self.remote = user, remote
        self.models, self.state = user.scratch / "models", user.scratch / "state"
        self._journal = user.scratch / "journal"
        self._journal.touch()
        shutil.copytree(model_folders, self.models)
        (user.scratch / "sitecustomize.py").write_text("from tests.faults.hooks import install\ninstall()\n")
        user.env |= {
            "NO_PROXY": "127.0.0.1",
            "RECONCILER_REPO": remote.url,
            "PYTHONPATH": f"{user.scratch}:{ROOT}",
            "JOURNAL": str(self._journal),
        }
        user.git("init", "--quiet", "--initial-branch=main")
        user.git("init", "--quiet", "--bare", "--initial-branch=main", user.scratch / "remote.git")
        (user.folder / "submissions").mkdir()

    def configure(self, **given):
        settings = {
            "name": NAME,
            "backend": "local",
            "models": {"folders": [str(self.models)]},
            "loop": {"poll_seconds": 0.3, "backoff_seconds": 0.05, "retries": 0, "drain_seconds": 0},
            "monitor": {"interval_seconds": None},
            "defaults": {
                "generation_params": {"max_input_tokens": 64, "max_output_tokens": 4},
                "gates": {"stress": {"requests": 3, "concurrency": 2}, "fidelity": {"max_perplexity": None}},
            },
        } | given
        self.user.env["BACKEND"] = settings["backend"]
        (self.user.folder / "reconciler.yaml").write_text(yaml.safe_dump(settings))

    def push(self, **models):
        """A model for each id. None deletes the file."""
        for id, model in models.items():
            path = self.user.folder / f"submissions/{id}.yaml"
            path.write_text(f"model_repo: {model}\n") if model else path.unlink()
        self.user.commit()
        self.user.git("push", "--quiet", self.remote.url, "HEAD:main")

    def on_remote(self, *arguments):
        return self.user.git("-C", self.user.scratch / "remote.git", *arguments)

    def recorded(self, path):
        return yaml.safe_load(self.on_remote("show", f"status:status/{path}"))

    def record(self, id):
        return self.recorded(f"{id}.yaml")

    def history(self, trailer="Reason"):
        return self.on_remote("log", "--reverse", f"--format=%(trailers:key={trailer},valueonly)", "status").split()

    def work(self):
        """How often the loops have begun each kind of work."""
        return Counter(self._journal.read_text().split())

    def killed_at(self, work):
        self.user("sync", "--timeout=100", expect=-signal.SIGKILL, KILL_AT=work)

    def sync(self):
        self.user("sync", "--timeout=100")
