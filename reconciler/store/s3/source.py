"""A bucket as the mirror reads it: one request for each 1,000 artifacts in a poll, over one set of connections."""

from reconciler.core.types.artifact import Manifest
from reconciler.store.protocol import Artifact
from reconciler.store.s3 import markers
from reconciler.store.s3.artifact import S3Artifact
from reconciler.store.s3.listing import keys_under
from reconciler.store.s3.prefix import Prefix


class S3Source:
    poll_seconds = 1.0

    def __init__(self, root: Prefix) -> None:
        self._root = root

    def keys(self) -> set[str]:
        with self._root.bucket.using():
            keys = keys_under(self._root)
        if not keys:
            self._root.require_bucket()
        return keys

    def manifest(self, key: str) -> Manifest | None:
        with self._root.bucket.using():
            published = markers.read_published(self._root / key)
        return published.manifest if published else None

    def artifact(self, key: str) -> Artifact:
        return S3Artifact(self._root / key)
