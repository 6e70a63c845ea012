"""Reads, from a user's clone, the branch that their work would be merged into."""

import io
import os
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from reconciler.faults import CannotRun
from reconciler.git.plumbing.mirror import LINK_MODES
from reconciler.git.plumbing.process import run_git, start_git
from reconciler.spec.fleet import SETTINGS_PATH, File, bytes_to_read
from reconciler.spec.loading.loader import is_fleet_file


@dataclass(frozen=True)
class Base:
    """The base branch of a work tree. `commit` is the merge base, and `tip` is where the branch is now."""

    root: Path
    commit: str
    tip: str

    @staticmethod
    def open(root: Path, ref: str) -> "Base":
        status, tip, errors = run_git("-C", str(root), "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
        if status:
            cause = "it is not in a git repository" if "not a git repo" in errors else "fetch it, or check the spelling"
            raise CannotRun(f'--base: {root} has no commit "{ref}"; {cause}')
        # A shallow clone may not reach back to the merge base.
        return Base(root, run_git("-C", str(root), "merge-base", tip, "HEAD").output or tip, tip)

    @cached_property
    def files(self) -> list[File]:
        """The fleet's files at the merge base."""
        return self._files(self.commit, ".")

    @property
    def current_settings(self) -> File | None:
        """The settings file at the base branch's tip."""
        return next(iter(self._files(self.tip, SETTINGS_PATH)), None)

    def changers(self) -> set[str]:
        """The names and emails of the authors of the commits since the base or, if none, of the clone's user."""
        log = self._git("log", "--no-merges", "--format=%an%n%ae", f"{self.tip}..HEAD")
        user = (self._git("config", "--get", f"user.{part}") for part in ("name", "email"))
        return set(filter(None, log.splitlines() or user))

    def creator(self, path: str) -> tuple[str, ...]:
        """The name and email of whoever added the file."""
        options = ("-1", "--diff-filter=A", "--format=%an%n%ae")
        return tuple(self._git("log", *options, self.commit, "--", f":(literal){path}").splitlines())

    def _git(self, *arguments: str) -> str:
        return run_git("-C", str(self.root), *arguments).output

    def _files(self, commit: str, under: str) -> list[File]:
        status, listing, errors = run_git("-C", str(self.root), "ls-tree", "-r", "-z", commit, "--", under)
        if status:
            raise CannotRun(f"--base: cannot read {commit[:12]}: {errors}")
        rows = (line.partition("\t") for line in listing.split("\0") if line)
        found = {path: about.split() for about, _, path in rows if is_fleet_file(path)}
        blobs = {path: sha for path, (mode, _, sha) in found.items() if mode not in LINK_MODES}
        data = dict(zip(blobs, self._read(blobs), strict=True))
        return [File(path, data.get(path, b""), path not in data) for path in found]

    def _read(self, blobs: Mapping[str, str]) -> list[bytes]:
        """The content of each blob, which are given by path."""
        found, limits = [], map(bytes_to_read, blobs)
        with tempfile.TemporaryFile() as names:
            names.write("".join(f"{sha}\n" for sha in blobs.values()).encode())
            names.seek(0)
            with start_git("-C", str(self.root), "cat-file", "--batch", stdin=names) as process:
                assert process.stdout is not None
                while head := process.stdout.readline().split():
                    if len(head) != 3:
                        raise CannotRun(f"--base: this clone lacks the object {os.fsdecode(head[0])}; fetch it")
                    left = int(head[2]) + 1
                    found.append(process.stdout.read(min(left - 1, next(limits))))
                    left -= len(found[-1])
                    while left and (skipped := process.stdout.read(min(left, io.DEFAULT_BUFFER_SIZE))):
                        left -= len(skipped)
        return found
