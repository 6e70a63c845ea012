"""What a pack job hands to a store: files whose content is made only while it is written."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from reconciler.core.types.artifact import ArtifactFile, Manifest
from reconciler.streams import Chunks, ahead, tapped


@dataclass(frozen=True)
class NewFile:
    """`content` raises before it ends if it was wrong. Files of equal `origin` have equal content.

    A plain copy has `sha256`, which spares hashing it twice. That may give None until the content has been drawn.
    Before then, `origin` and `sha256` may cost a read of the source, so ask only if a stored file could be kept.
    """

    path: str
    size: int
    content: Callable[[], Chunks]
    origin: Callable[[], str]
    sha256: Callable[[], str | None] | None = None


@dataclass(frozen=True)
class Delivery:
    """`goal` tells jobs that write different content apart. `manifest` is asked last, and may refuse by raising."""

    goal: str
    files: Sequence[NewFile]
    manifest: Callable[[tuple[ArtifactFile, ...]], Manifest]
    on_kept: Callable[[int], None] = lambda size: None

    def conclude(self, stored: Mapping[str, ArtifactFile]) -> Manifest:
        return self.manifest(tuple(stored[path] for path in sorted(stored)))


@dataclass(frozen=True)
class Receipt:
    """A job's note of a file that it finished, by which the next job can know it without making it again."""

    file: ArtifactFile
    origin: str
    etag: str | None = None


def foresee(file: NewFile, receipt: Receipt | None) -> ArtifactFile | None:
    """What writing `file` would give, if that can be told."""
    if file.sha256 and (sha256 := file.sha256()):
        return ArtifactFile(file.path, file.size, sha256)
    return receipt.file if receipt and receipt.origin == file.origin() else None


class Drawing:
    """One pass over a file's content. Close `chunks` when done."""

    def __init__(self, file: NewFile) -> None:
        self._file = file
        self._digest = hashlib.sha256()
        self.chunks = ahead(file.content() if file.sha256 else tapped(file.content(), self._digest.update))

    def result(self) -> ArtifactFile:
        """Draws whatever is left."""
        for _ in self.chunks:
            pass
        file = self._file
        return ArtifactFile(file.path, file.size, (file.sha256 and file.sha256()) or self._digest.hexdigest())
