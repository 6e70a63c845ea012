"""Uploads one object from a stream of parts: in parallel, checked by the server, and resumable."""

import hashlib
from base64 import b64encode
from collections.abc import Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import TYPE_CHECKING

from reconciler.store.s3.bucket import if_absent
from reconciler.store.s3.errors import ignoring
from reconciler.store.s3.prefix import Prefix

if TYPE_CHECKING:
    from mypy_boto3_s3.type_defs import CompletedPartTypeDef, PartTypeDef

# Part size times threads is most of a job's memory, so a part is the smallest that S3 allows.
PART_BYTES = 5 * 2**20
THREADS = 4
_MAX_PARTS = 10_000


def part_size(object_size: int) -> int:
    return max(PART_BYTES, -(-object_size // _MAX_PARTS))


def checksum(data: bytes) -> str:
    return b64encode(hashlib.sha256(data).digest()).decode()


def upload(prefix: Prefix, name: str, parts: Iterable[bytes]) -> str:
    """Creates the object `name`, which must not exist, and returns its ETag. Call it within `Bucket.using`.

    All parts but the last need at least 5 MiB. Parts are read only as fast as they are sent, so about THREADS of them
    are in memory. A failure leaves the upload open, and the next call sends only the parts that differ.
    """
    client, bucket, key = prefix.bucket.transfers, prefix.bucket.name, prefix.path + name
    upload_id, stored = _resume(prefix, name) or (
        client.create_multipart_upload(Bucket=bucket, Key=key, ChecksumAlgorithm="SHA256")["UploadId"],
        {},
    )

    def send(number: int, data: bytes) -> "CompletedPartTypeDef":
        digest = checksum(data)
        if number in stored and stored[number].get("ChecksumSHA256") == digest:
            etag = stored[number]["ETag"]
        else:
            etag = client.upload_part(
                Bucket=bucket, Key=key, UploadId=upload_id, PartNumber=number, Body=data, ChecksumSHA256=digest
            )["ETag"]
        return {"PartNumber": number, "ETag": etag, "ChecksumSHA256": digest}

    sent: list[CompletedPartTypeDef] = []
    sending: set[Future[CompletedPartTypeDef]] = set()
    with ThreadPoolExecutor(THREADS) as pool:
        for number, data in enumerate(parts, 1):
            sending.add(pool.submit(send, number, data))
            if len(sending) == THREADS:
                done, sending = wait(sending, return_when=FIRST_COMPLETED)
                sent += (future.result() for future in done)
        sent += (future.result() for future in sending)
    # Each part is named with its checksum, so this fails if another job has put different bytes in its place.
    listed = {"Parts": sorted(sent, key=lambda part: part["PartNumber"])}
    reply = if_absent(
        client.complete_multipart_upload, Bucket=bucket, Key=key, UploadId=upload_id, MultipartUpload=listed
    )
    return reply["ETag"].strip('"')


def _resume(prefix: Prefix, name: str) -> "tuple[str, dict[int, PartTypeDef]] | None":
    paginator = prefix.bucket.client.get_paginator("list_parts")
    for earlier in reversed(prefix.uploads_of(name)):
        with ignoring("NoSuchUpload"):
            pages = list(paginator.paginate(Bucket=prefix.bucket.name, Key=prefix.path + name, UploadId=earlier.id))
            if pages[0].get("ChecksumAlgorithm") == "SHA256":
                return earlier.id, {part["PartNumber"]: part for page in pages for part in page.get("Parts", ())}
    return None
