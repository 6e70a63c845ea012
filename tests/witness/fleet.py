"""A fleet that is seen only from outside: by the command, git, its files, and the processes that it starts."""

import json
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import yaml

from tests.cli.user import scratch_user

ROOT = Path(__file__).parents[2]
ENGINE = "reconciler.engine"
SETTINGS = {
    "name": "witnessed",
    "loop": {"poll_seconds": 0.3, "backoff_seconds": 0.05, "retries": 0, "drain_seconds": 0},
    "monitor": {"interval_seconds": None},
    "profiler": {"max_batch_size": 1, "samples": 3},
    "defaults": {
        "generation_params": {"max_input_tokens": 64, "max_output_tokens": 4},
        "gates": {"stress": {"requests": 3, "concurrency": 2}, "fidelity": {"max_perplexity": None}},
    },
}
JUDGE = {"model_repo": "acme/judge", "task": "classify"}


class Fleet:
    """Jobs run for real. Local servers are scripted, and so start at once, unless `script` says otherwise."""

    def __init__(self, user, model_folders):
        self.user, self.state = user, user.scratch / "state"
        self.store = self.state / "store" / SETTINGS["name"]
        self._witness = user.scratch / "witness"
        self._witness.mkdir()
        shutil.copy(Path(__file__).with_name("sitecustomize.py"), self._witness)
        self.script()
        self.use_code(ROOT)
        user.env |= {"RECONCILER_STATE_DIR": str(self.state), "NO_PROXY": "127.0.0.1"}
        user.git("init", "--quiet", "--initial-branch=main")
        (user.folder / "submissions").mkdir()
        self._settings = SETTINGS | {"models": {"folders": [str(model_folders)]}}
        self.configure()

    def use_code(self, folder):
        self.user.env["PYTHONPATH"] = f"{self._witness}:{folder}"

    def script(self, real=(), crashes=None):
        """The ids in `real` get the CPU engine. `crashes` maps an argument to the last words of a process with it."""
        (self._witness / "script.json").write_text(json.dumps({"real": real, "crashes": crashes or {}}))

    def configure(self, **settings):
        """A section is merged into the one that is there."""
        for name, value in settings.items():
            self._settings[name] = self._settings.get(name, {}) | value if isinstance(value, dict) else value
        self.write("reconciler.yaml", self._settings)

    def submit(self, *ids, **fields):
        for id in ids:
            self.write(f"submissions/{id}.yaml", {"model_repo": "acme/tiny"} | fields)

    def write(self, path, document):
        (self.user.folder / path).write_text(yaml.safe_dump(document))
        self.user.commit()

    def sync(self, expect=0, seconds=100):
        """Fails unless it ends by itself, with one of the codes in `expect`. Returns all that it printed."""
        with self.user.background("sync") as sync:
            try:
                status = sync.process.wait(seconds)
            except subprocess.TimeoutExpired:
                status = "no end"
            said = sync.log.read_text()
        assert status in (expect if isinstance(expect, tuple) else [expect]), f"sync: {status}\n{said[-4000:]}"
        assert "Traceback" not in said
        return said

    def recorded(self, path):
        """A file of the status branch."""
        return self.user.git("show", f"status:status/{path}")

    def record(self, id):
        return yaml.safe_load(self.recorded(f"{id}.yaml"))

    def standing(self, id):
        record = self.record(id)
        return record["status"], record["reason"]

    def started(self, word):
        """Each process so far with that argument: its `words`, the names of its `variables`, and its `code`."""
        return [process for process in self._journal("processes") if word in process["words"]]

    def requests(self):
        """The id of the local server, for each POST so far."""
        return self._journal("requests")

    def stored(self):
        """Differs once a file of the folder store is deleted or written again."""
        files = (path for path in self.store.rglob("*") if path.is_file())
        return {str(path.relative_to(self.store)): (path.stat().st_size, path.stat().st_mtime_ns) for path in files}

    def _journal(self, name):
        path = self._witness / name
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


@contextmanager
def witnessed_fleet(scratch, model_folders):
    with scratch_user(scratch) as user:
        yield Fleet(user, model_folders)
