"""Copies what the release stored, and what its commands print, into the fixtures."""

import subprocess
import sys
from pathlib import Path

OUT = Path(sys.argv[1])


def save(path, data):
    (OUT / path).parent.mkdir(parents=True, exist_ok=True)
    (OUT / path).write_bytes(data)


def printed(rig, *arguments):
    command = [sys.executable, "-m", "reconciler", "-C", rig.work, f"--state-dir={rig.folder / 'state'}", *arguments]
    return subprocess.check_output(command)


def save_branches(rig, name):
    for branch, folder in (("main", f"{name}/source"), ("status", name)):
        for path in rig.git("ls-tree", "-r", "--name-only", branch).splitlines():
            save(f"{folder}/{path}", subprocess.check_output(["git", "show", f"{branch}:{path}"], cwd=rig.work))
    save(f"{name}/printed/status.json", printed(rig, "status", "--format=json"))
