"""Brings a finished artifact into a folder of the caller's choice."""

import shutil
from pathlib import Path

from reconciler.core.types.artifact import MANIFEST_NAME, Manifest
from reconciler.faults import CannotRun
from reconciler.store import Artifact, open_artifact
from reconciler.store.folder import using_store
from reconciler.stored.v1.manifest import decode_manifest

_UNFINISHED = ".reconciler-fetching"


def fetch_artifact(url: str, folder: Path) -> Manifest:
    """Every file is checked against the manifest, which is written last. A second call fetches only what is missing."""
    if folder.exists() and not folder.is_dir():
        raise CannotRun(f"{folder} is a file. Name a folder.")
    if folder.is_dir() and any(folder.glob("*.safetensors")) and not _is_ours(folder):
        raise CannotRun(f"{folder} holds weights that were not fetched, and they could be overwritten. Name another.")
    with using_store(folder):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _UNFINISHED).touch()
    manifest = copy_artifact(open_artifact(url), folder)
    with using_store(folder):
        (folder / _UNFINISHED).unlink()
    return manifest


def copy_artifact(artifact: Artifact, folder: Path) -> Manifest:
    """Like `Artifact.download`, but it also copies an artifact that is local already."""
    source = artifact.download(folder)
    with using_store(folder):
        manifest = decode_manifest((source / MANIFEST_NAME).read_bytes())
        if not source.samefile(folder):
            for name in (*(file.path for file in manifest.files), MANIFEST_NAME):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source / name, folder / name)
    return manifest


def _is_ours(folder: Path) -> bool:
    return (folder / MANIFEST_NAME).exists() or (folder / _UNFINISHED).exists()
