"""Reads a stored artifact in full and compares it with its manifest. The store's own checksums are not trusted."""

import hashlib
import os
import threading
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from reconciler.core.types.artifact import MANIFEST_NAME, ArtifactFile, Manifest
from reconciler.store import folder_of, is_s3, layout
from reconciler.store.folder import using_store
from reconciler.stored import NewerFormat, Unreadable
from reconciler.stored.v1.manifest import decode_manifest

_BLOCK_BYTES = 2**20
_THREADS = 4

Metering = Callable[[int], Callable[[int], None]]


class Place(Protocol):
    """Raw read access to the files at an artifact's location."""

    def sizes(self) -> dict[str, int | None]:
        """The size of everything at the location, by path. The size is None for anything but a plain file."""

    def blocks(self, name: str) -> Generator[bytes, None, None]:
        """Yields a file's content, or nothing if the file has gone since it was listed."""


@dataclass(frozen=True)
class Verdict:
    """The result of verifying an artifact. Each of `faults` is one line that starts with a file's name."""

    manifest: Manifest | None
    faults: list[str]


def stored_manifest(url: str) -> Manifest:
    """Reads an artifact's manifest without checking its files. Raises if the artifact is unfinished or unreadable."""
    place = _open(url)
    if MANIFEST_NAME not in (sizes := place.sizes()):
        raise layout.unfinished(url)
    return layout.parse_manifest(url, _manifest_bytes(place, sizes))


def verify(url: str, meter: Metering) -> Verdict:
    """Hashes every file of an artifact, and reports each difference from the manifest.

    `meter` is called with the total bytes to read. The function that it returns is called with the size of each block,
    from several threads.
    """
    place = _open(url)
    sizes = place.sizes()
    try:
        manifest = decode_manifest(_manifest_bytes(place, sizes))
    except NewerFormat as error:
        raise layout.unreadable(url, error) from error  # no verdict, since nothing shows that it is damaged
    except Unreadable:
        return Verdict(None, [f"{MANIFEST_NAME}: {'is not a manifest' if MANIFEST_NAME in sizes else 'is missing'}"])

    # Only what was listed is opened, so no name in a manifest leads outside the artifact.
    faults = {file.path: fault for file in manifest.files if (fault := _listing_fault(file, sizes))}
    files = [file for file in manifest.files if file.path not in faults]
    for file, found in zip(files, _digests(place, files, meter), strict=True):
        if found != file.sha256:
            faults[file.path] = f"has SHA-256 {found} and should have {file.sha256}"
    strays = sizes.keys() - {file.path for file in manifest.files} - {MANIFEST_NAME, layout.DRAFT_NAME}
    faults |= dict.fromkeys(strays, "is not in the manifest")
    lines = [f"{name if name.isprintable() else ascii(name)}: {fault}" for name, fault in sorted(faults.items())]
    return Verdict(manifest, lines)


def _open(url: str) -> Place:
    if is_s3(url):
        from reconciler.store.s3.prefix import Prefix
        from reconciler.store.s3.verify import S3Place

        return S3Place(Prefix.parse(url))
    return _FolderPlace(folder_of(url))


def _manifest_bytes(place: Place, sizes: dict[str, int | None]) -> bytes:
    return b"".join(place.blocks(MANIFEST_NAME)) if sizes.get(MANIFEST_NAME) else b""


def _listing_fault(file: ArtifactFile, sizes: dict[str, int | None]) -> str | None:
    if file.path not in sizes:
        return "is missing"
    if (size := sizes[file.path]) is None:
        return "is not a plain file"
    return None if size == file.size else f"has {size:,} bytes and should have {file.size:,}"


def _digests(place: Place, files: list[ArtifactFile], meter: Metering) -> list[str]:
    count, over = meter(sum(file.size for file in files)), threading.Event()

    def digest(file: ArtifactFile) -> str:
        sha256 = hashlib.sha256()
        with closing(place.blocks(file.path)) as blocks:
            for block in blocks:
                if over.is_set():
                    break
                sha256.update(block)
                count(len(block))
        return sha256.hexdigest()

    with ThreadPoolExecutor(_THREADS) as pool:
        try:
            return list(pool.map(digest, files))
        finally:
            over.set()  # or Ctrl-C would wait for whole shards


class _FolderPlace:
    def __init__(self, root: Path) -> None:
        self._root = root

    def sizes(self) -> dict[str, int | None]:
        with using_store(self._root):
            try:
                return dict(self._walk(self._root, ""))
            except FileNotFoundError:
                return {}

    def blocks(self, name: str) -> Generator[bytes, None, None]:
        with using_store(self._root):
            try:
                with (self._root / name).open("rb") as file:
                    while block := file.read(_BLOCK_BYTES):
                        yield block
            except FileNotFoundError:
                return

    def _walk(self, folder: Path, prefix: str) -> Iterator[tuple[str, int | None]]:
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    if entry.name != "lost+found":
                        yield from self._walk(folder / entry.name, f"{prefix}{entry.name}/")
                else:
                    yield prefix + entry.name, entry.stat().st_size if entry.is_file(follow_symlinks=False) else None
