"""Compares, uploads and downloads one file of an artifact."""

import hashlib
from base64 import b64encode
from contextlib import closing
from pathlib import Path

from boto3.s3.transfer import TransferConfig
from botocore.exceptions import ClientError
from s3transfer.exceptions import S3CopyFailedError

from reconciler.core.types.artifact import ArtifactFile
from reconciler.lanes import Window
from reconciler.store.delivery import HashingReader, NewFile, Receipt, StoredObject
from reconciler.store.s3 import multipart
from reconciler.store.s3.bucket import THREADS, if_absent
from reconciler.store.s3.errors import ABSENT, ignoring, is_race
from reconciler.store.s3.prefix import Prefix
from reconciler.streams import Reader

_COPY_BYTES = 128 * 2**20


def is_large(file: ArtifactFile | NewFile) -> bool:
    """Whether the file is transferred in several parts."""
    return file.size > multipart.PART_BYTES


def etag_if_right(prefix: Prefix, file: ArtifactFile) -> str | None:
    """The object's ETag if its content equals `file`. The object is read back only if its checksum is no proof."""
    bucket, key = prefix.bucket, prefix.path + file.path
    with ignoring(*ABSENT):
        head = bucket.client.head_object(Bucket=bucket.name, Key=key, ChecksumMode="ENABLED")
        if head["ContentLength"] != file.size:
            return None
        if head.get("ChecksumSHA256") == _checksum(file):
            return head["ETag"].strip('"')
        reply, digest = bucket.transfers.get_object(Bucket=bucket.name, Key=key), hashlib.sha256()
        for chunk in reply["Body"].iter_chunks(2**20):
            digest.update(chunk)
        if digest.hexdigest() == file.sha256:
            return reply["ETag"].strip('"')
    return None


def upload(prefix: Prefix, file: NewFile, window: Window) -> Receipt:
    """Uploads a file. The object appears only after its content has been read to the end without a fault."""
    if file.stored_as and file.sha256 and (sha256 := file.sha256()) and (copied := _copy(prefix, file, file.stored_as)):
        return Receipt(ArtifactFile(file.path, file.size, sha256), file.origin(), copied)
    hashed = HashingReader(file)
    with closing(hashed.chunks):
        try:
            if is_large(file):
                etag: str | None = multipart.upload(prefix, file.path, file.size, Reader(hashed.chunks).read, window)
            else:
                etag = if_absent(
                    prefix.bucket.transfers.put_object,
                    Bucket=prefix.bucket.name,
                    Key=prefix.path + file.path,
                    Body=b"".join(hashed.chunks),
                    ChecksumSHA256=_checksum(hashed.result()),
                )["ETag"].strip('"')
        except ClientError as error:
            # Another job stored the same content first, or this job did in an attempt whose response was lost.
            if not is_race(error) or not (etag := etag_if_right(prefix, hashed.result())):
                raise
        return Receipt(hashed.result(), file.origin(), etag)


def _copy(prefix: Prefix, file: NewFile, source: StoredObject) -> str | None:
    """Has S3 copy an object, and returns the copy's ETag. None if it will not, as between some regions and accounts."""
    client, bucket, key = prefix.bucket.transfers, prefix.bucket.name, prefix.path + file.path
    config = TransferConfig(_COPY_BYTES, THREADS * 4, _COPY_BYTES, preferred_transfer_client="classic")
    try:
        unchanged = {"CopySourceIfMatch": f'"{source.etag}"'}
        client.copy({"Bucket": source.bucket, "Key": source.key}, bucket, key, unchanged, Config=config)
    except (ClientError, S3CopyFailedError):
        return None
    return prefix.bucket.client.head_object(Bucket=bucket, Key=key)["ETag"].strip('"')


def download(prefix: Prefix, file: ArtifactFile, target: Path) -> None:
    # The other transfer client, CRT, ignores the endpoint.
    config = TransferConfig(max_concurrency=THREADS, use_threads=is_large(file), preferred_transfer_client="classic")
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    with target.open("wb") as content:
        prefix.bucket.transfers.download_fileobj(prefix.bucket.name, prefix.path + file.path, content, Config=config)


def _checksum(file: ArtifactFile) -> str:
    return b64encode(bytes.fromhex(file.sha256)).decode()
