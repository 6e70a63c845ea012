"""What an artifact consists of, wherever it is kept."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from reconciler.core.types.artifact import MANIFEST_NAME, ArtifactFile, Manifest
from reconciler.faults import Retry, Terminal
from reconciler.store.delivery import Receipt
from reconciler.stored import NewerFormat, Unreadable
from reconciler.stored.v1.manifest import decode_manifest

# There while an artifact is written. It tells a later job which files are ours.
DRAFT_NAME = ".reconciler-unfinished.json"


@dataclass(frozen=True)
class Draft:
    """`goal` tells jobs that write different content apart. `paths` are all that any job may have left behind."""

    goal: str
    paths: frozenset[str]
    receipts: dict[str, Receipt] = field(default_factory=dict)


def decode_draft(data: bytes) -> Draft | None:
    try:
        return msgspec.json.decode(data, type=Draft)
    except (msgspec.DecodeError, UnicodeDecodeError):
        # A folder's manifest becomes its draft, by a rename, when the artifact is replaced.
        try:
            return Draft("", frozenset(file.path for file in decode_manifest(data).files))
        except Unreadable:
            return None


def parse_manifest(place: str, data: bytes) -> Manifest:
    """Decodes the manifest of the artifact at `place`, or raises `Terminal`, so that nothing is written over it."""
    try:
        return decode_manifest(data)
    except Unreadable as error:
        raise unreadable(place, error) from error


def check_paths(manifest: Manifest) -> None:
    check_names(file.path for file in manifest.files)


def check_names(names: Iterable[str]) -> None:
    for name in names:
        if {"", ".", ".."} & set(name.split("/")):
            raise Terminal("InvalidModelFile", f"The file name {name!r} leads outside the artifact.")


def holds(folder: Path, file: ArtifactFile) -> bool:
    path = folder / file.path
    if path.is_symlink() or not path.is_file() or path.stat().st_size != file.size:
        return False
    with path.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest() == file.sha256


def unfinished(place: str) -> Retry:
    return Retry("ArtifactUnfinished", f"{place} holds no finished artifact. Let its pack job finish, or pack again.")


def unreadable(place: str, error: Unreadable) -> Terminal:
    advice = (
        "Upgrade this one."
        if isinstance(error, NewerFormat)
        else "Restore the file, or delete the whole artifact to have it packed again."
    )
    return Terminal("ArtifactUnreadable", f"Cannot read {place}/{MANIFEST_NAME}: {error}. {advice}")


def corrupt(place: str, file: ArtifactFile) -> Retry:
    return Retry("ArtifactCorrupt", f"{file.path} in {place} is missing or differs from the manifest. Pack again.")
