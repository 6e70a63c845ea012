"""Uploads one object from a stream of parts: in parallel, checked by the server, and resumable."""

import hashlib
import zlib
from base64 import b64encode
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from reconciler.lanes import Window
from reconciler.store.s3.bucket import if_absent
from reconciler.store.s3.errors import ignoring
from reconciler.store.s3.prefix import Prefix
from reconciler.streams import Chunk

# AWS advises parts of 8 to 16 MB, and a connection for each.
PART_BYTES = 8 * 2**20
_MAX_PARTS = 10_000
# CRC32 for each part is what boto3 sends by default, so AWS, MinIO and R2 all take it. An upload that was begun with
# SHA-256 must end with it.
_CHECKSUMS: dict[str, Callable[[bytes], bytes]] = {
    "CRC32": lambda data: zlib.crc32(data).to_bytes(4),
    "SHA256": lambda data: hashlib.sha256(data).digest(),
}


@dataclass(frozen=True)
class _Upload:
    """An open upload, and the parts that it already has, by number."""

    id: str
    algorithm: str
    parts: dict[int, Any]


def part_size(object_size: int) -> int:
    return max(PART_BYTES, -(-object_size // _MAX_PARTS))


def checksum(data: bytes, algorithm: str = "SHA256") -> str:
    return b64encode(_CHECKSUMS[algorithm](data)).decode()


def upload(prefix: Prefix, name: str, size: int, read: Callable[[int], Chunk], window: Window) -> str:
    """Creates the object `name`, which must not exist, and returns its ETag. Call it within `Bucket.using`.

    `read(n)` gives its next n bytes, and is called only as fast as they are sent. A failure leaves the upload open, and
    the next call sends only the parts that differ.
    """
    client = prefix.bucket.transfers
    place: dict[str, Any] = {"Bucket": prefix.bucket.name, "Key": prefix.path + name}
    begun = _resume(prefix, name) or _Upload(
        client.create_multipart_upload(**place, ChecksumAlgorithm="CRC32")["UploadId"],
        "CRC32",
        {},
    )
    # Earlier parts can be kept only if the object is cut as it was then.
    earlier = max((part["Size"] for part in begun.parts.values()), default=0)
    length = earlier if earlier >= max(5 * 2**20, size / _MAX_PARTS) else part_size(size)
    field = f"Checksum{begun.algorithm}"

    def send(numbered: tuple[int, bytes]) -> dict[str, Any]:
        number, data = numbered
        part: dict[str, Any] = {"PartNumber": number, field: checksum(data, begun.algorithm)}
        stored = begun.parts.get(number, {})
        if (stored.get(field), stored.get("Size")) != (part[field], len(data)):
            stored = client.upload_part(**place, UploadId=begun.id, Body=data, **part)
        return part | {"ETag": stored["ETag"]}

    parts = enumerate(iter(lambda: bytes(read(length)), b""), 1)
    sent = list(window.in_order(send, parts, length))
    # Each part is named with its ETag, so this fails if another job has put different bytes in its place.
    reply = if_absent(client.complete_multipart_upload, **place, UploadId=begun.id, MultipartUpload={"Parts": sent})
    return reply["ETag"].strip('"')


def _resume(prefix: Prefix, name: str) -> _Upload | None:
    paginator = prefix.bucket.client.get_paginator("list_parts")
    for earlier in reversed(prefix.uploads_of(name)):
        with ignoring("NoSuchUpload"):
            pages = list(paginator.paginate(Bucket=prefix.bucket.name, Key=prefix.path + name, UploadId=earlier.id))
            if (algorithm := pages[0].get("ChecksumAlgorithm")) in _CHECKSUMS:
                parts = {part["PartNumber"]: part for page in pages for part in page.get("Parts", ())}
                return _Upload(earlier.id, algorithm, parts)
    return None
