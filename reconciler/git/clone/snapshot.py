"""Reads the status branch as a user's clone last fetched it, with no network and no write to the clone."""

import os
import tempfile
from contextlib import closing
from pathlib import Path

from reconciler.git.plumbing.mirror import Mirror
from reconciler.git.plumbing.process import run_git
from reconciler.git.plumbing.remote import Remote
from reconciler.git.status.branch import Status, StatusBranch


def last_seen_status(root: Path, branch: str) -> Status:
    """The status at the newest of the local and remote-tracking status branches. Empty if there is no such branch."""
    refs = (f"refs/heads/{branch}", f"refs/remotes/*/{branch}")
    newest = ("for-each-ref", "--count=1", "--sort=-committerdate", "--format=%(objectname)", *refs)
    if not (commit := run_git("-C", str(root), *newest).output):
        return Status(None, {}, None)
    objects = root / run_git("-C", str(root), "rev-parse", "--git-path", "objects").output
    # A mirror repairs and rewrites its folder, so it gets an empty one that only borrows the clone's objects.
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "mirror.git")
        with closing(Mirror(path, Remote(str(root)))) as mirror:
            (path / "objects/info/alternates").write_bytes(os.fsencode(objects.resolve()))
            return StatusBranch(mirror).read(commit)


def is_in_history(root: Path, name: str) -> bool:
    return run_git("-C", str(root), "merge-base", "--is-ancestor", "--end-of-options", name, "HEAD").status == 0
