"""Reads a single S3 object that is not part of an artifact."""

from contextlib import closing

from reconciler.store.s3.errors import ABSENT, ignoring
from reconciler.store.s3.prefix import Prefix


def read_start(url: str, size: int) -> bytes | None:
    """At most `size` bytes of the object at `url`, or None if there is no such object."""
    place = Prefix.parse(url)
    if not (key := place.path.removesuffix("/")):
        return None
    with place.bucket.using(), ignoring(*ABSENT):
        reply = place.bucket.transfers.get_object(Bucket=place.bucket.name, Key=key)
        with closing(reply["Body"]) as body:
            data = bytearray()
            # Only a read that reaches the end notices a body that was cut short.
            while len(data) < size and (part := body.read(size - len(data))):
                data += part
            return bytes(data)
    return None
