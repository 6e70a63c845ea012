"""A store as the mirror reads it. A poll lists only the keys, since the base that a key stands for never changes."""

import os
from pathlib import Path
from typing import Protocol

from reconciler.core.types.artifact import Manifest
from reconciler.store import folder_of, is_s3
from reconciler.store.folder import using_store
from reconciler.store.folder_artifact import FolderArtifact
from reconciler.store.folder_listing import read_manifest
from reconciler.store.protocol import KEY, Artifact


class Source(Protocol):
    poll_seconds: float

    def keys(self) -> set[str]:
        """The key of every artifact, finished or not. A failed read raises `Outage`."""

    def manifest(self, key: str) -> Manifest | None:
        """None while the artifact is unfinished. Raises `Terminal` if the manifest is unreadable."""

    def artifact(self, key: str) -> Artifact: ...


def open_source(url: str) -> Source:
    if is_s3(url):
        from reconciler.store.s3.prefix import Prefix
        from reconciler.store.s3.source import S3Source

        return S3Source(Prefix.parse(url))
    return FolderSource(folder_of(url))


class FolderSource:
    poll_seconds = 0.2

    def __init__(self, root: Path) -> None:
        self._root = root

    def keys(self) -> set[str]:
        with using_store(self._root), os.scandir(self._root) as entries:
            return {each.name for each in entries if KEY.fullmatch(each.name) and each.is_dir(follow_symlinks=False)}

    def manifest(self, key: str) -> Manifest | None:
        with using_store(self._root / key):
            return read_manifest(self._root / key)

    def artifact(self, key: str) -> Artifact:
        return FolderArtifact(self._root / key)
