"""A person's clone, and records to commit."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

from reconciler.core.types.record import Record
from reconciler.core.types.state import ControllerState, StoredStatus

MODEL = "model_repo: owner/name\n"


@dataclass
class Clone:
    path: Path

    def git(self, *arguments):
        command = ["git", "-c", "user.name=author", "-c", "user.email=author@localhost", *map(str, arguments)]
        return subprocess.run(command, cwd=self.path, check=True, capture_output=True, text=True).stdout.strip()

    def commit(self, files, message="Edit"):
        """None deletes a file."""
        for name, text in files.items():
            path = self.path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink() if text is None else path.write_text(text)
        self.git("add", "-A")
        self.git("commit", "--allow-empty", "-m", message)
        return self.git("rev-parse", "HEAD")

    def bare(self):
        """A bare copy, which becomes the origin."""
        path = self.path.parent / "fleet.git"
        self.git("clone", "--bare", ".", path)
        self.git("remote", "add", "origin", path)
        return Clone(path)


def entries(*ids, version=None, **fields):
    values = {"status": "deployed", "stage": None, "reason": "Deployed", "message": "", "source_commit": "a" * 40}
    values |= {"timestamp": "2026-01-02T03:04:05Z", **fields}
    return {id: StoredStatus(Record(submission_id=id, **values), ControllerState(version)) for id in ids}
