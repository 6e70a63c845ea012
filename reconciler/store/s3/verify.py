"""Reads an artifact in S3 as plain objects, for verification."""

from collections.abc import Generator
from contextlib import closing

from reconciler.store.s3.errors import ABSENT, ignoring
from reconciler.store.s3.prefix import Prefix

_BLOCK_BYTES = 2**20


class S3Place:
    """A `Place` over an S3 prefix."""

    def __init__(self, prefix: Prefix) -> None:
        self._prefix = prefix

    def sizes(self) -> dict[str, int | None]:
        with self._prefix.bucket.using():
            objects = self._prefix.objects()
        # Consoles make an empty object whose name ends in a slash to show a folder.
        return {name: item.size for name, item in objects.items() if item.size or name.rpartition("/")[2]}

    def blocks(self, name: str) -> Generator[bytes, None, None]:
        bucket = self._prefix.bucket
        with bucket.using(), ignoring(*ABSENT):
            reply = bucket.transfers.get_object(Bucket=bucket.name, Key=self._prefix.path + name)
            with closing(reply["Body"]) as body:
                yield from body.iter_chunks(_BLOCK_BYTES)
