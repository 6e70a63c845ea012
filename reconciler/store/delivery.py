"""The files that a pack job hands to a store, whose content is produced only as it is written."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from reconciler.core.types.artifact import ArtifactFile, Manifest
from reconciler.faults import Retry
from reconciler.lanes import Lanes
from reconciler.streams import Chunks, ahead, tapped


@dataclass(frozen=True)
class StoredObject:
    """One version of an object in S3."""

    bucket: str
    key: str
    etag: str


@dataclass(frozen=True)
class NewFile:
    """A file to be stored, with its content as a stream.

    `content` raises before it ends if the bytes were wrong. Files with equal `origin` have equal content. A plain copy
    has `sha256`, which saves hashing it twice, and which may return None until the content has been read. Before then,
    `origin` and `sha256` may cost a read of the source, so call them only if a stored file could be kept.
    `stored_as` is an object in S3 that has this content, which S3 may copy by itself.
    """

    path: str
    size: int
    content: Callable[[], Chunks]
    origin: Callable[[], str]
    sha256: Callable[[], str | None] | None = None
    stored_as: StoredObject | None = None


@dataclass(frozen=True)
class Delivery:
    """Everything that a store needs to write one artifact.

    `goal` tells apart jobs that write different content. `manifest` is called last, and may reject the files by
    raising. `on_kept` is told how many bytes were already stored.
    """

    goal: str
    files: Sequence[NewFile]
    manifest: Callable[[tuple[ArtifactFile, ...]], Manifest]
    on_kept: Callable[[int], None] = lambda size: None
    lanes: Lanes = field(default_factory=Lanes.within)

    def conclude(self, stored: Mapping[str, ArtifactFile]) -> Manifest:
        """Builds the manifest from the stored files, in order of path."""
        return self.manifest(tuple(stored[path] for path in sorted(stored)))


@dataclass(frozen=True)
class Receipt:
    """A record of a file that a job finished, by which the next job recognizes the file without producing it again."""

    file: ArtifactFile
    origin: str
    etag: str | None = None


def known_in_advance(file: NewFile, receipt: Receipt | None) -> ArtifactFile | None:
    """The size and hash that writing `file` would give, or None if only writing it would tell."""
    if file.sha256 and (sha256 := file.sha256()):
        return ArtifactFile(file.path, file.size, sha256)
    return receipt.file if receipt and receipt.origin == file.origin() else None


def checked(chunks: Chunks, place: str, file: ArtifactFile) -> Chunks:
    """The content of a file of the artifact at `place`. Raises at its end unless it is what the manifest states."""
    digest = hashlib.sha256()
    yield from tapped(chunks, digest.update)
    if digest.hexdigest() != file.sha256:
        raise Retry("ArtifactCorrupt", f"{file.path} in {place} differs from the manifest. Pack it again there.")


def copy_of(file: ArtifactFile, content: Callable[[], Chunks], stored_as: StoredObject | None = None) -> NewFile:
    return NewFile(file.path, file.size, content, lambda: file.sha256, lambda: file.sha256, stored_as)


class HashingReader:
    """One read of a file's content, hashed on the way. Close `chunks` when done."""

    def __init__(self, file: NewFile) -> None:
        self._file = file
        self._digest = hashlib.sha256()
        self.chunks = ahead(file.content() if file.sha256 else tapped(file.content(), self._digest.update))

    def result(self) -> ArtifactFile:
        """Reads whatever is left, and returns the file's size and hash."""
        for _ in self.chunks:
            pass
        file = self._file
        return ArtifactFile(file.path, file.size, (file.sha256 and file.sha256()) or self._digest.hexdigest())
