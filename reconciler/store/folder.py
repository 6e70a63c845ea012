"""A store in a folder, with one subfolder for each key."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from reconciler.core.types.artifact import MANIFEST_NAME, Manifest
from reconciler.faults import Failure, Outage, Retry
from reconciler.store.folder_listing import FolderListing, read_manifest
from reconciler.store.protocol import KEY
from reconciler.store.space import disk_full, is_disk_full


class FolderStore:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._listing = FolderListing(root)

    def uri(self, key: str) -> str:
        if not KEY.fullmatch(key):
            raise ValueError(f"{key!r} is not an artifact key")
        return str(self._root / key)

    def list(self) -> dict[str, Manifest | Failure | None]:
        with using_store(self._root):
            return self._listing.read()

    def delete(self, key: str) -> None:
        folder = Path(self.uri(key))
        self._listing.forget(key)
        with using_store(self._root), suppress(FileNotFoundError):
            if folder.is_symlink():
                return
            read_manifest(folder)  # a listing may be out of date
            (folder / MANIFEST_NAME).unlink(missing_ok=True)
            shutil.rmtree(folder)

    def check(self) -> str:
        self.list()
        try:
            with using_store(self._root):
                nearest = next(folder for folder in (self._root, *self._root.parents) if os.path.lexists(folder))
                with tempfile.TemporaryDirectory(prefix=".reconciler-check-", dir=nearest) as probe:
                    Path(probe, "probe").write_bytes(b"probe")
        except Retry as full:
            raise Outage(full.reason, full.message) from full
        if nearest != self._root:
            return f"{self._root} does not exist yet; the first pack job creates it"
        return f"{self._root} can be listed, written and deleted from"


@contextmanager
def using_store(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if is_disk_full(error):
            raise disk_full(folder) from error
        raise Outage(
            "StoreUnavailable", f"Cannot use {folder}: {error}. Check that it is a folder, mounted and open to us."
        ) from error
