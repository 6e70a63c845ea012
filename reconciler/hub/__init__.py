"""Where models come from: the Hugging Face Hub, local folders and prefixes in S3."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from reconciler.core.types.artifact import Model
from reconciler.faults import Terminal
from reconciler.hub.checkpoint import Checkpoint
from reconciler.hub.folder import is_folder, open_folder
from reconciler.hub.source import COMMIT, DIGEST

__all__ = ["Checkpoint", "Folder", "is_in_folders", "locate_folders", "open_folder", "open_model", "pin", "resolve"]

Folder = Path | str
"""One of `models.folders`: a path, or an s3:// URL."""
_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)


def locate_folders(root: Path, folders: Iterable[str]) -> list[Folder]:
    """Resolves `models.folders`, in which a relative path starts at `root`."""
    # Path.expanduser raises for a user who is unknown on this machine.
    return [each if each.startswith("s3://") else root / os.path.expanduser(each) for each in folders]  # noqa: PTH111


def resolve(repo: str, revision: str | None, folders: Sequence[Folder]) -> Model:
    """Pins a model's version and checks that it can be packed, without downloading its weights."""
    return open_model(repo, revision, folders).model


def pin(repo: str, revision: str | None, folders: Sequence[Folder]) -> str:
    """The commit that `revision` points to now. A full commit hash is taken on trust, so it needs no network."""
    if checkpoint := _open_from_folders(repo, revision, folders):
        return checkpoint.model.commit
    if revision and (COMMIT.fullmatch(revision) or DIGEST.fullmatch(revision)):
        return revision.lower()

    from reconciler.hub import remote

    return remote.pin(repo, revision)


def open_model(repo: str, revision: str | None, folders: Sequence[Folder], *, hashed: bool = True) -> Checkpoint:
    """Opens a model from the first of `folders` that has it, or else from the Hub. See `open_folder` for `hashed`."""
    if checkpoint := _open_from_folders(repo, revision, folders, hashed=hashed):
        return checkpoint
    if revision and DIGEST.fullmatch(revision):
        raise Terminal(
            "ModelNotFound",
            f"{repo} is pinned to the digest of a folder, but no model folder holds it "
            f"(searched: {', '.join(map(str, folders)) or 'none'}). "
            "Put it back, or set revision to a commit on the Hub.",
        )

    from reconciler.hub import remote

    return remote.open_repo(repo, revision)


def _open_from_folders(
    repo: str, revision: str | None, folders: Sequence[Folder], *, hashed: bool = True
) -> Checkpoint | None:
    if not _NAME.fullmatch(repo):
        raise Terminal("ModelNotFound", f"{repo!r} is not the name of a model. Write it as owner/name.")
    for folder in folders:
        if isinstance(folder, Path):
            if is_folder(folder / repo):
                return open_folder(folder / repo, repo, revision, hashed=hashed)
            continue
        # boto3 is slow to import, and most fleets have no such folder.
        from reconciler.hub.bucket import open_bucket

        if checkpoint := open_bucket(f"{folder.rstrip('/')}/{repo}", repo, revision):
            return checkpoint
    return None


def is_in_folders(repo: str, folders: Sequence[Folder]) -> bool:
    """Whether a folder has the model, sound or not."""
    try:
        return _open_from_folders(repo, None, folders, hashed=False) is not None
    except Terminal:
        return True
