"""Which artifacts a folder holds, without looking at every file of a large store again and again.

Every read sees each artifact that has come or gone, or whose own folder has gained or lost a file. In a large store,
other damage to a finished artifact, such as a truncated shard, is seen when its turn comes.
"""

import os
import stat
from contextlib import suppress
from pathlib import Path

from reconciler.core.types.artifact import MANIFEST_NAME, ArtifactFile, Manifest
from reconciler.faults import Failure, Terminal
from reconciler.store.layout import parse_manifest
from reconciler.store.protocol import KEY

# Each read looks again at the files of so many finished artifacts, those that have waited longest.
RECHECKED = 200


class FolderListing:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._finished: dict[str, tuple[int, Manifest]] = {}

    def forget(self, key: str) -> None:
        self._finished.pop(key, None)

    def read(self) -> dict[str, Manifest | Failure | None]:
        changed_at = self._change_times()
        unchanged = [(key, known) for key, known in self._finished.items() if changed_at.get(key) == known[0]]
        trusted = dict(unchanged[RECHECKED:])
        examined = {key: _examine(self._root / key) for key in changed_at if key not in trusted}
        finished = {key: (changed_at[key], found) for key, found in examined.items() if isinstance(found, Manifest)}
        self._finished = trusted | finished
        return examined | {key: manifest for key, (_, manifest) in trusted.items()}

    def _change_times(self) -> dict[str, int]:
        """When each artifact's folder last changed. Unlike the modification time, no copying tool can set this back."""
        found = {}
        with suppress(FileNotFoundError), os.scandir(self._root) as entries:
            for entry in entries:
                if KEY.fullmatch(entry.name) and entry.is_dir(follow_symlinks=False):
                    with suppress(FileNotFoundError):
                        found[entry.name] = entry.stat(follow_symlinks=False).st_ctime_ns
        return found


def read_manifest(folder: Path) -> Manifest | None:
    """The manifest of the artifact in `folder`, or None if it has none. Raises `Terminal` if it is unreadable."""
    try:
        return parse_manifest(str(folder), (folder / MANIFEST_NAME).read_bytes())
    except FileNotFoundError:
        return None


def _examine(folder: Path) -> Manifest | Failure | None:
    try:
        manifest = read_manifest(folder)
    except Terminal as unreadable:
        return unreadable.failure
    return manifest if manifest and all(_has_its_size(folder, file) for file in manifest.files) else None


def _has_its_size(folder: Path, file: ArtifactFile) -> bool:
    try:
        found = os.stat(f"{folder}/{file.path}")  # noqa: PTH116 - building a Path takes longer than the call
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return False
    return stat.S_ISREG(found.st_mode) and found.st_size == file.size
