"""The two objects that say how far an artifact has come: the draft while it is written, and then the manifest."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace

import msgspec

from reconciler.core.types.artifact import MANIFEST_NAME, Manifest
from reconciler.store.delivery import Receipt
from reconciler.store.layout import DRAFT_NAME, Draft, decode_draft, parse_manifest
from reconciler.store.s3.bucket import only_if
from reconciler.store.s3.errors import ABSENT, ignoring
from reconciler.store.s3.multipart import checksum
from reconciler.store.s3.prefix import Object, Prefix
from reconciler.stored.v1.manifest import encode_manifest


@dataclass(frozen=True)
class Published:
    """S3 cannot change several objects at once, so a manifest carries a seal: a digest of its files' ETags.

    One listing then shows whether they are still the objects that were checked. Copies made by other tools have none.
    """

    manifest: Manifest
    seal: str | None

    def fits(self, objects: Mapping[str, Object]) -> bool:
        files = self.manifest.files
        if not all(file.path in objects and objects[file.path].size == file.size for file in files):
            return False
        return self.seal in (None, seal_of({file.path: objects[file.path].etag for file in files}))


def seal_of(etags: Mapping[str, str]) -> str:
    return hashlib.sha256(msgspec.json.encode(sorted(etags.items()))).hexdigest()


def read_published(prefix: Prefix) -> Published | None:
    """None if the artifact has no manifest. Raises `Terminal` if the manifest is unreadable."""
    if not (found := prefix.read(MANIFEST_NAME)):
        return None
    data, metadata = found
    return Published(parse_manifest(str(prefix), data), metadata.get("seal"))


def publish(prefix: Prefix, manifest: Manifest, seal: str) -> None:
    _put(prefix, MANIFEST_NAME, encode_manifest(manifest), {"seal": seal})


def read_draft(prefix: Prefix) -> Draft | None:
    data, _ = prefix.read(DRAFT_NAME) or (b"", {})
    return decode_draft(data)


def write_draft(prefix: Prefix, draft: Draft) -> None:
    _put(prefix, DRAFT_NAME, msgspec.json.encode(draft), {})


def add_receipt(prefix: Prefix, goal: str, receipt: Receipt) -> None:
    """Never over a rival's draft, or where a twin has finished. A lost receipt costs only time."""
    listed = prefix.objects().get(DRAFT_NAME)
    if listed and (draft := read_draft(prefix)) and draft.goal == goal:
        data = msgspec.json.encode(replace(draft, receipts=draft.receipts | {receipt.file.path: receipt}))
        with ignoring("PreconditionFailed", "ConditionalRequestConflict", *ABSENT):
            _put(prefix, DRAFT_NAME, data, {}, IfMatch=f'"{listed.etag}"')


def _put(prefix: Prefix, name: str, data: bytes, metadata: dict[str, str], **condition: str) -> None:
    only_if(
        condition,
        prefix.bucket.client.put_object,
        Bucket=prefix.bucket.name,
        Key=prefix.path + name,
        Body=data,
        ChecksumSHA256=checksum(data),
        ContentType="application/json",
        Metadata=metadata,
    )
