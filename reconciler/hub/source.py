"""What a Hub repository, a folder and a prefix in S3 have in common: named files that can be read."""

import hashlib
import re
from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Protocol

from reconciler.faults import Retry, Terminal
from reconciler.lanes import Window
from reconciler.streams import Chunks, tapped

COMMIT = re.compile(r"[0-9a-fA-F]{40}")
DIGEST = re.compile(r"[0-9a-fA-F]{64}")
LFS_POINTER = b"version https://git-lfs"


class DamagedCache(Retry):
    """The cached copy of a file is corrupt. The source will not use it again, so an immediate retry is worthwhile."""


class Source(Protocol):
    """Read access to the files of one version of a model."""

    repo: str

    @property
    def names(self) -> Collection[str]:
        """Every file, as a relative path with forward slashes."""

    def read(self, name: str, limit: int) -> bytes:
        """The first `limit` bytes of a file, or all of a shorter one."""

    def size(self, name: str) -> int | None:
        """The size of a file that has already been read, or None if a mirror does not report it."""

    def fetch(self, name: str) -> Path:
        """The local path of the whole file, downloaded if need be and checked against its hash if it has one."""

    def local(self, name: str) -> Path | None:
        """The file's path, if it is already on this machine."""

    def stream(self, name: str, size: int, window: Window) -> Chunks:
        """Streams the file without keeping a copy. Raises before the end if the size or the hash is wrong."""

    def sha256(self, name: str) -> str | None:
        """The file's SHA-256, or None if it cannot be known without a download."""

    def identity(self, name: str) -> str:
        """A string that is equal for two files only if their content is equal."""

    def stamp(self) -> Hashable:
        """A value that is equal for two sources only if their files and pins are. It reads no file."""

    def version(self, names: Sequence[str]) -> str:
        """The commit, or the digest of the files `names`. Raises if that is not the version that was asked for."""

    def confirm(self) -> None:
        """Raises if a file has changed since it was read. Call it after using the files and before publishing."""


def measured(chunks: Chunks, repo: str, name: str, size: int, conclude: Callable[[str], None]) -> Chunks:
    """Yields exactly `size` bytes or raises, and then passes their SHA-256 to `conclude`."""
    digest, count = hashlib.sha256(), 0
    with closing(tapped(chunks, digest.update)) as hashed:
        for chunk in hashed:
            if (count := count + len(chunk)) > size:
                raise corrupt(repo, name, f"is too long: it should have {size:,} bytes")
            yield chunk
    if count < size:
        raise truncated(repo, name, count, size)
    conclude(digest.hexdigest())


def cached_sha256(path: Path) -> str | None:
    """The SHA-256 of a large file in the Hub's cache, read from the name of the blob that it links to."""
    return path.readlink().name if path.is_symlink() and DIGEST.fullmatch(path.readlink().name) else None


def truncated(repo: str, name: str, size: int, expected: int) -> Terminal:
    return corrupt(repo, name, f"is truncated: it has {size:,} bytes and should have {expected:,}")


def lfs_pointer(reason: str, repo: str, name: str) -> Terminal:
    return Terminal(
        reason, f"{name} of {repo} is only a Git LFS pointer. Run `git lfs pull`, and upload it if need be."
    )


def corrupt(repo: str, name: str, problem: str) -> Terminal:
    return Terminal("CorruptWeights", f"{name} of {repo} {problem}. Upload or copy it again.")
