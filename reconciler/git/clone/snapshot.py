"""What a person's clone last saw of the loop's branches, read with no network and no write to the clone."""

import os
import tempfile
from contextlib import closing
from pathlib import Path

from reconciler.git.plumbing.mirror import Mirror
from reconciler.git.plumbing.process import run_git
from reconciler.git.plumbing.remote import Remote
from reconciler.git.status.branch import Status, StatusBranch


def last_seen_status(root: Path, branch: str) -> Status:
    """The newest of the local branch and the remote-tracking ones. Empty if there is none."""
    refs = (f"refs/heads/{branch}", f"refs/remotes/*/{branch}")
    newest = ("for-each-ref", "--count=1", "--sort=-committerdate", "--format=%(objectname)", *refs)
    if not (commit := run_git("-C", str(root), *newest).output):
        return Status(None, {}, None)
    objects = root / run_git("-C", str(root), "rev-parse", "--git-path", "objects").output
    # A mirror mends and rewrites its folder, so it gets an empty one that only borrows the clone's objects.
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "mirror.git")
        with closing(Mirror(path, Remote(str(root)))) as mirror:
            (path / "objects/info/alternates").write_bytes(os.fsencode(objects.resolve()))
            return StatusBranch(mirror).read(commit)


def is_in_history(root: Path, name: str) -> bool:
    return run_git("-C", str(root), "merge-base", "--is-ancestor", "--end-of-options", name, "HEAD").status == 0
