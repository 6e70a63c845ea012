"""A model under a prefix in S3. Its version is a digest of the sizes and ETags of the files that would be shipped."""

import hashlib
import threading
from collections.abc import Hashable, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from reconciler.faults import Terminal
from reconciler.hub.checkpoint import Checkpoint, Opener, open_checkpoint
from reconciler.hub.source import DIGEST, measured
from reconciler.lanes import Lanes, Window
from reconciler.store.s3.objects import Objects
from reconciler.store.s3.prefix import Prefix
from reconciler.streams import Chunks


class BucketSource:
    """A `Source` over one listing of a prefix. S3 gives an object another ETag whenever its content changes."""

    def __init__(self, objects: Objects, repo: str, pinned: str | None) -> None:
        self.repo, self._objects, self._pinned = repo, objects, pinned
        # Consoles make an empty object whose name ends in a slash to show a folder.
        self.names = frozenset(name for name in objects.listed if name.rpartition("/")[2])
        self._hashes: dict[str, str] = {}
        self._fetched: dict[str, Path] = {}
        self._folder: TemporaryDirectory[str] | None = None
        self._lock = threading.Lock()

    def read(self, name: str, limit: int) -> bytes:
        return self._objects.read(name, range(limit))

    def size(self, name: str) -> int:
        return self._objects.listed[name].size

    def fetch(self, name: str) -> Path:
        if name not in self._fetched:
            path = Path(self._scratch(), hashlib.sha256(name.encode()).hexdigest())
            with path.open("wb") as file:
                file.writelines(self._objects.stream(name, Lanes.within().download))
            self._fetched[name] = path
        return self._fetched[name]

    def local(self, name: str) -> Path | None:
        return None

    def stream(self, name: str, size: int, window: Window) -> Chunks:
        return measured(
            self._objects.stream(name, window), self.repo, name, size, partial(self._hashes.__setitem__, name)
        )

    def sha256(self, name: str) -> str | None:
        return self._hashes.get(name)

    def identity(self, name: str) -> str:
        return f"{self._objects.prefix}/{name} {self._objects.listed[name].etag}"

    def stamp(self) -> Hashable:
        return self._pinned, frozenset(map(self.identity, self.names))

    def version(self, names: Sequence[str]) -> str:
        listed = self._objects.listed
        lines = "".join(f"{listed[name].etag} {listed[name].size} {name}\n" for name in sorted(names))
        digest = hashlib.sha256(lines.encode()).hexdigest()
        if self._pinned not in (None, digest):
            raise Terminal(
                "ModelChanged",
                f"The objects of {self.repo} in {self._objects.prefix} are not those of revision {self._pinned}. "
                f"Set revision to their present digest, {digest}, or leave it out and raise redeploy.",
            )
        return digest

    def confirm(self) -> None:
        """Every read has named its object's ETag, so there is nothing left to check."""

    def _scratch(self) -> str:
        """A folder for fetched files, which goes when this source does."""
        with self._lock:
            self._folder = self._folder or TemporaryDirectory(prefix="reconciler-model-")
            return self._folder.name


def open_bucket(url: str, repo: str, revision: str | None, opener: Opener = open_checkpoint) -> Checkpoint | None:
    """Opens the model under the prefix `url`, or returns None if there is nothing under it."""
    if not (objects := Objects(Prefix.parse(url))).listed:
        objects.prefix.require_bucket()  # or a misspelt bucket would give the Hub's model of that name
        return None
    source = BucketSource(objects, repo, revision.lower() if revision and DIGEST.fullmatch(revision) else None)
    return opener(source, lambda contents: source.version(contents.files), None)
