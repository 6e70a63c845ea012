"""A model in a folder. Its version is a digest of the files that would be shipped."""

import hashlib
import os
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from reconciler.faults import Outage, Retry, Terminal
from reconciler.hub.checkpoint import Checkpoint, Opener, open_checkpoint
from reconciler.hub.source import DIGEST, cached_sha256, measured
from reconciler.lanes import Window
from reconciler.streams import Chunks, of_file


class FolderSource:
    """A `Source` over a local folder, which notices a file that changes while it is packed."""

    def __init__(self, root: Path, repo: str, pinned: str | None = None) -> None:
        self.repo = repo
        self.root = root.absolute()
        self.names = frozenset(_walk(self.root))
        self._pinned = pinned
        self._stamps: dict[str, tuple[int, int, int]] = {}
        self._hashes: dict[str, str] = {}

    def read(self, name: str, limit: int) -> bytes:
        with self._use(name).open("rb") as file:
            return file.read(limit)

    def size(self, name: str) -> int:
        return (self.root / name).stat().st_size

    def fetch(self, name: str) -> Path:
        self.sha256(name)
        return self.root / name

    def local(self, name: str) -> Path:
        return self.root / name

    def stream(self, name: str, size: int, window: Window) -> Chunks:
        with _reading(self.root):
            try:
                yield from measured(of_file(self._use(name)), self.repo, name, size, partial(self._note, name))
            except Terminal:
                self.confirm()
                raise

    def sha256(self, name: str) -> str:
        if name not in self._hashes:
            with _reading(self.root), self._use(name).open("rb") as file:
                self._note(name, hashlib.file_digest(file, "sha256").hexdigest())
        return self._hashes[name]

    def identity(self, name: str) -> str:
        return self.sha256(name)

    def stamp(self) -> Hashable:
        # A copy that keeps times can put other bytes under the same mtime, but not under the same ctime.
        stamps = ((name, self._stamp(name), (self.root / name).stat().st_ctime_ns) for name in self.names)
        return self.root, self._pinned, frozenset(stamps)

    def version(self, names: Sequence[str]) -> str:
        """The SHA-256 of what `sha256sum` prints for the files in order of name."""
        lines = "".join(f"{self.sha256(name)}  {name}\n" for name in sorted(names))
        digest = hashlib.sha256(lines.encode()).hexdigest()
        if self._pinned not in (None, digest):
            raise Terminal(
                "ModelChanged",
                f"The files of {self.repo} in {self.root} are not those of revision {self._pinned}. "
                f"Put them back, or set revision to their present digest, {digest}.",
            )
        return digest

    def confirm(self) -> None:
        with _reading(self.root):
            changed = [name for name, stamp in self._stamps.items() if stamp != self._stamp(name)]
        if changed:
            raise self._changed(changed[0])

    def _note(self, name: str, sha256: str) -> None:
        if self._hashes.setdefault(name, sha256) != sha256:
            raise self._changed(name)

    def _changed(self, name: str) -> Retry:
        return Retry("ModelChanged", f"{name} of {self.repo} changed while it was packed. Try again.")

    def _use(self, name: str) -> Path:
        self._stamps.setdefault(name, self._stamp(name))
        return self.root / name

    def _stamp(self, name: str) -> tuple[int, int, int]:
        status = (self.root / name).stat()
        return status.st_ino, status.st_size, status.st_mtime_ns


class CachedSource(FolderSource):
    """A snapshot in the Hub's cache, whose folder is named by its commit."""

    def version(self, names: Sequence[str]) -> str:
        return self.root.name

    def _note(self, name: str, sha256: str) -> None:
        if cached_sha256(self.root / name) not in (None, sha256):
            advice = "Pack again when the Hub can be reached."
            raise Outage("HubUnavailable", f"The cached copy of {name} of {self.repo} is damaged. {advice}")
        super()._note(name, sha256)


def is_folder(path: Path) -> bool:
    with _reading(path):
        return path.is_dir()


def open_folder(
    folder: Path, repo: str, revision: str | None, *, hashed: bool = True, opener: Opener = open_checkpoint
) -> Checkpoint:
    """Opens the model in a folder, hashing its files to get its version.

    Without `hashed`, the model's commit is the pinned digest or empty, and the caller must ask the source for its
    version.
    """
    pinned = revision.lower() if revision and DIGEST.fullmatch(revision) else None
    with _reading(folder):
        source = FolderSource(folder, repo, pinned)
        return opener(source, lambda contents: source.version(contents.files) if hashed else pinned or "", None)


def _walk(folder: Path, prefix: str = "") -> Iterator[str]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_file():
                yield prefix + entry.name
            elif entry.is_dir(follow_symlinks=False) and not entry.name.startswith(".") and os.access(entry, os.R_OK):
                yield from _walk(folder / entry.name, f"{prefix}{entry.name}/")


@contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Outage(
            "FolderUnreadable", f"Cannot read the model folder {folder}: {error}. Check its permissions and its mount."
        ) from error
