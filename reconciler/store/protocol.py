"""What every kind of store does."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from reconciler.core.types.artifact import Manifest
from reconciler.faults import Failure
from reconciler.lanes import Window
from reconciler.store.delivery import Delivery, NewFile

KEY = re.compile(r"[0-9a-f]{24}")


class Store(Protocol):
    def uri(self, key: str) -> str:
        """Where the artifact of this key is, or will be."""

    def list(self) -> Mapping[str, Manifest | Failure | None]:
        """Every artifact by key. A failed read raises Outage.

        The value is None if the artifact is unfinished or has lost a file, and a `Failure` if its manifest is damaged
        or has a newer format.
        """

    def delete(self, key: str) -> None:
        """Remove an artifact, its manifest first. Deleting what is gone succeeds.

        Raises Terminal, and deletes nothing, if the manifest is unreadable.
        """

    def check(self) -> str:
        """Try all that the store must allow, leaving nothing behind. Returns what it found, or raises Outage."""


class Artifact(Protocol):
    """The place of one artifact, as the pack job sees it. Each method raises Terminal at an unreadable manifest."""

    def finished(self) -> Manifest | None:
        """The manifest, if there is one and every file has the content that it states."""

    def check_writable(self) -> None:
        """Raise if writing here would harm files that no pack job wrote."""

    def write(self, delivery: Delivery) -> Manifest:
        """Make the place hold exactly these files, and then their manifest.

        A file that is known to have the right content already is left alone, and its content is never drawn.
        """

    def as_new_files(self, manifest: Manifest, window: Window) -> list[NewFile]:
        """The files of this artifact, whose `finished` gave `manifest`, for writing to another place."""

    def download(self, folder: Path) -> Path:
        """A local folder that holds the artifact, checked against its manifest: `folder`, unless it is local already.

        Raises Retry if the artifact is unfinished or corrupt.
        """
