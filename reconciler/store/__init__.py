"""Where artifacts are kept."""

from pathlib import Path

from reconciler.faults import CannotRun
from reconciler.store.folder import FolderStore, using_store
from reconciler.store.folder_artifact import FolderArtifact
from reconciler.store.protocol import KEY, Artifact, Store

__all__ = ["Artifact", "Store", "fleets_in", "is_s3", "open_artifact", "open_store"]


def open_store(url: str) -> Store:
    """Opens the store at a folder's path or an s3:// URL."""
    if is_s3(url):
        # boto3 is slow to import, and most commands never need it.
        from reconciler.store.s3.prefix import Prefix
        from reconciler.store.s3.store import S3Store

        return S3Store(Prefix.parse(url))
    return FolderStore(folder_of(url))


def open_artifact(url: str) -> Artifact:
    """Opens the artifact at `url`, which is `Store.uri(key)` or any location that a user names."""
    if is_s3(url):
        from reconciler.store.s3.artifact import S3Artifact
        from reconciler.store.s3.prefix import Prefix

        return S3Artifact(Prefix.parse(url))
    return FolderArtifact(folder_of(url))


def fleets_in(url: str) -> list[str]:
    """The folders directly under a `store.url`, less those of artifacts. Each may be the store of one fleet.

    It raises if the folder or the bucket does not exist.
    """
    if is_s3(url):
        from reconciler.store.s3.prefix import Prefix

        with (prefix := Prefix.parse(url)).bucket.using():
            names = prefix.folders()
        if not names:
            prefix.require_bucket()
    else:
        with using_store(folder := folder_of(url)):
            names = [path.name for path in folder.iterdir() if path.is_dir()]
    return [f"{url.rstrip('/')}/{name}" for name in sorted(names) if not KEY.fullmatch(name)]


def is_s3(url: str) -> bool:
    return url.startswith("s3://")


def folder_of(url: str) -> Path:
    if not url or "://" in url:
        raise CannotRun(f"Cannot keep artifacts at {url!r}. Give the path of a folder, or s3://bucket/prefix.")
    return Path(url).expanduser().absolute()
