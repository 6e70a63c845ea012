"""Where models come from: the Hugging Face Hub, local folders and prefixes in S3."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from reconciler.core.types.artifact import Model
from reconciler.faults import Terminal
from reconciler.hub.adapters.base import BaseFault, base_name, of_base, on_base, open_kept
from reconciler.hub.checkpoint import Checkpoint, Opener, open_checkpoint
from reconciler.hub.folder import is_folder, open_folder
from reconciler.hub.source import COMMIT, DIGEST

__all__ = [
    "BaseFault",
    "Checkpoint",
    "Folder",
    "Served",
    "is_in_folders",
    "locate_folders",
    "open_folder",
    "open_model",
    "open_served",
    "pin",
    "resolve",
]

Folder = Path | str
"""One of `models.folders`: a path, or an s3:// URL."""
_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)


@dataclass(frozen=True)
class Served:
    """What a submission names: its `model`, the `whole` one that a server loads, and the `adapter` on that, if any."""

    model: Model
    whole: Checkpoint
    adapter: Checkpoint | None = None


def locate_folders(root: Path, folders: Iterable[str]) -> list[Folder]:
    """Resolves `models.folders`, in which a relative path starts at `root`."""
    # Path.expanduser raises for a user who is unknown on this machine.
    return [each if each.startswith("s3://") else root / os.path.expanduser(each) for each in folders]  # noqa: PTH111


def resolve(
    repo: str,
    revision: str | None,
    folders: Sequence[Folder],
    base_repo: str | None = None,
    base_revision: str | None = None,
) -> Model:
    """Pins a model's version, and an adapter's base, and checks that it can be packed. It downloads no weights."""
    return open_served(repo, revision, folders, base_repo, base_revision).model


def open_served(
    repo: str,
    revision: str | None,
    folders: Sequence[Folder],
    base_repo: str | None = None,
    base_revision: str | None = None,
    *,
    hashed: bool = True,
) -> Served:
    """Opens a whole model, or an adapter with its base. A base is read once for each of its versions."""
    own = open_model(repo, revision, folders, hashed=hashed)
    if not own.model.rank:
        if base_repo or base_revision:
            message = (
                f"{repo} is a whole model, and only a LoRA adapter has a base. Remove base_repo and base_revision."
            )
            raise BaseFault("NotAnAdapter", message)
        return Served(own.model, own)
    name = base_repo or base_name(own)
    try:
        base = open_model(name, base_revision, folders, hashed=hashed, opener=partial(open_kept, hashed=hashed))
    except Terminal as fault:
        raise of_base(own, fault) from fault
    return Served(on_base(own, base), base, own)


def pin(repo: str, revision: str | None, folders: Sequence[Folder]) -> str:
    """The commit that `revision` points to now. A full commit hash is taken on trust, so it needs no network."""
    if checkpoint := _open_from_folders(repo, revision, folders):
        return checkpoint.model.commit
    if revision and (COMMIT.fullmatch(revision) or DIGEST.fullmatch(revision)):
        return revision.lower()

    from reconciler.hub import remote

    return remote.pin(repo, revision)


def open_model(
    repo: str, revision: str | None, folders: Sequence[Folder], *, hashed: bool = True, opener: Opener = open_checkpoint
) -> Checkpoint:
    """Opens a model from the first of `folders` that has it, or else from the Hub. See `open_folder` for `hashed`."""
    if checkpoint := _open_from_folders(repo, revision, folders, hashed=hashed, opener=opener):
        return checkpoint
    if revision and DIGEST.fullmatch(revision):
        raise Terminal(
            "ModelNotFound",
            f"{repo} is pinned to the digest of a folder, but no model folder holds it "
            f"(searched: {', '.join(map(str, folders)) or 'none'}). "
            "Put it back, or set revision to a commit on the Hub.",
        )

    from reconciler.hub import remote

    return remote.open_repo(repo, revision, opener)


def _open_from_folders(
    repo: str, revision: str | None, folders: Sequence[Folder], *, hashed: bool = True, opener: Opener = open_checkpoint
) -> Checkpoint | None:
    if not _NAME.fullmatch(repo):
        raise Terminal("ModelNotFound", f"{repo!r} is not the name of a model. Write it as owner/name.")
    for folder in folders:
        if isinstance(folder, Path):
            if is_folder(folder / repo):
                return open_folder(folder / repo, repo, revision, hashed=hashed, opener=opener)
            continue
        # boto3 is slow to import, and most fleets have no such folder.
        from reconciler.hub.bucket import open_bucket

        if checkpoint := open_bucket(f"{folder.rstrip('/')}/{repo}", repo, revision, opener):
            return checkpoint
    return None


def is_in_folders(repo: str, folders: Sequence[Folder]) -> bool:
    """Whether a folder has the model, sound or not."""
    try:
        return _open_from_folders(repo, None, folders, hashed=False) is not None
    except Terminal:
        return True
