"""Reads files out of a mirror. One process serves all reads, since a fleet has thousands of files."""

import subprocess
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from itertools import islice
from typing import Any, NamedTuple

from reconciler.git.plumbing.process import start_git

# This many object names fit in the smallest pipe, so writing a batch never blocks on answers that are not read yet.
BATCH = 60


class Blob(NamedTuple):
    """A file in a git tree. `is_link` is set for symbolic links and submodules, whose content is never read."""

    sha: str
    is_link: bool = False


class BlobReader:
    """Reads blobs through one long-lived `git cat-file --batch`."""

    def __init__(self, options: Sequence[str]) -> None:
        self._options = options
        self._process: Any = None
        self._running = ExitStack()

    def close(self) -> None:
        self._process = None
        self._running.close()

    def read(self, blobs: Iterable[Blob], limit: int) -> dict[Blob, bytes]:
        """The first `limit` bytes of each blob. Raises ValueError or OSError if a blob cannot be read."""
        found = dict.fromkeys(blobs, b"")
        wanted = deque(blob for blob in found if not blob.is_link)
        try:
            while batch := list(islice(wanted, BATCH)):
                self._ask(batch)
                for blob in batch:
                    found[blob] = self._answer(blob, limit)
                    wanted.popleft()
                    if self._process is None:
                        break
        except BaseException:
            self.close()  # or the next read would get the answers to this one
            raise
        return found

    def _ask(self, blobs: Iterable[Blob]) -> None:
        self._process = self._process or self._running.enter_context(
            start_git(*self._options, "cat-file", "--batch", stdin=subprocess.PIPE)
        )
        self._process.stdin.write("".join(f"{blob.sha}\n" for blob in blobs).encode())
        self._process.stdin.flush()

    def _answer(self, blob: Blob, limit: int) -> bytes:
        header = self._process.stdout.readline().split()
        if len(header) == 3:
            size = min(int(header[2]), limit)
            data: bytes = self._process.stdout.read(size + 1)  # a whole object ends in an added line break
            if len(data) > size:
                if size < int(header[2]):
                    self.close()  # quicker than draining the rest from git
                return data[:size]
        raise ValueError(f"cannot read {blob.sha}")
