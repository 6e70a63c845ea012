"""Where models come from: the Hugging Face Hub and local folders."""

import re
from collections.abc import Sequence
from pathlib import Path

from reconciler.core.types.artifact import Model
from reconciler.faults import Terminal
from reconciler.hub.checkpoint import Checkpoint
from reconciler.hub.folder import find_folder, open_folder
from reconciler.hub.source import COMMIT, DIGEST

__all__ = ["Checkpoint", "open_folder", "open_model", "pin", "resolve"]

_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)


def resolve(repo: str, revision: str | None, folders: Sequence[Path]) -> Model:
    """Pins a model's version and checks that it can be packed, without downloading its weights."""
    return open_model(repo, revision, folders).model


def pin(repo: str, revision: str | None, folders: Sequence[Path]) -> str:
    """The commit that `revision` points to now. A full commit hash is taken on trust, so it needs no network."""
    if folder := _find(repo, folders):
        return open_folder(folder, repo, revision).model.commit
    if revision and (COMMIT.fullmatch(revision) or DIGEST.fullmatch(revision)):
        return revision.lower()

    from reconciler.hub import remote

    return remote.pin(repo, revision)


def open_model(repo: str, revision: str | None, folders: Sequence[Path], *, hashed: bool = True) -> Checkpoint:
    """Opens a model from the first of `folders` that has it, or else from the Hub. See `open_folder` for `hashed`."""
    if folder := _find(repo, folders):
        return open_folder(folder, repo, revision, hashed=hashed)
    if revision and DIGEST.fullmatch(revision):
        raise Terminal(
            "ModelNotFound",
            f"{repo} is pinned to the digest of a folder, but no model folder holds it "
            f"(searched: {', '.join(map(str, folders)) or 'none'}). "
            "Put it back, or set revision to a commit on the Hub.",
        )

    from reconciler.hub import remote

    return remote.open_repo(repo, revision)


def _find(repo: str, folders: Sequence[Path]) -> Path | None:
    if not _NAME.fullmatch(repo):
        raise Terminal("ModelNotFound", f"{repo!r} is not the name of a model. Write it as owner/name.")
    return find_folder(repo, folders)
