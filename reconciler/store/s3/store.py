"""A store in a bucket, with one prefix for each key."""

import io
import secrets
from contextlib import suppress

from botocore.exceptions import ClientError

from reconciler.core.types.artifact import MANIFEST_NAME, Manifest
from reconciler.faults import Failure, Fault, Outage
from reconciler.lanes import Window
from reconciler.store.layout import DRAFT_NAME
from reconciler.store.protocol import KEY
from reconciler.store.s3 import markers, multipart
from reconciler.store.s3.errors import ABSENT, code_of, ignoring
from reconciler.store.s3.listing import Listing, key_of
from reconciler.store.s3.prefix import Prefix

_PROBE = "probe"


class S3Store:
    def __init__(self, root: Prefix) -> None:
        self._root = root
        self._bucket = root.bucket
        self._listing = Listing(root)

    def uri(self, key: str) -> str:
        return str(self._place(key))

    def list(self) -> dict[str, Manifest | Failure | None]:
        with self._bucket.using():
            artifacts = self._listing.read()
            uploads = self._root.uploads(only=lambda name: bool(key := key_of(name)) and key not in artifacts)
        return artifacts | dict.fromkeys(filter(None, (key_of(upload.name) for upload in uploads)))

    def delete(self, key: str) -> None:
        place = self._place(key)
        self._listing.forget(key)
        with self._bucket.using():
            objects = place.objects()
            if MANIFEST_NAME in objects:
                markers.read_published(place)  # refuses an unreadable manifest, since a listing may be out of date
                place.delete([MANIFEST_NAME])
            draft = markers.read_draft(place) if DRAFT_NAME in objects else None
            _empty(place, draft.paths if draft else frozenset())

    def check(self) -> str:
        place = self._root / f".reconciler-check-{secrets.token_hex(8)}"
        with self._bucket.using():
            try:
                self._bucket.client.list_objects_v2(Bucket=self._bucket.name, Prefix=self._root.path, MaxKeys=1)
            except ClientError as error:
                if code_of(error) != "NoSuchBucket":
                    raise
                return f"{self._bucket} does not exist yet; the first pack job creates it, which needs s3:CreateBucket"
            place.objects()
            place.uploads()
        try:
            self._probe(place)
        except BaseException:
            with suppress(Fault), self._bucket.using():
                _empty(place, frozenset([_PROBE]))
            raise
        return f"{self._bucket} can be listed, written, read and deleted from"

    def _probe(self, place: Prefix) -> None:
        client, bucket, key = self._bucket.client, self._bucket.name, place.path + _PROBE
        with self._bucket.using():
            # Deleting and aborting come first, so that nothing is written that we could not remove.
            place.delete([_PROBE])
            with ignoring("NoSuchUpload", "InvalidArgument", "InvalidRequest", *ABSENT):
                client.abort_multipart_upload(Bucket=bucket, Key=key, UploadId="none")
            upload = client.create_multipart_upload(Bucket=bucket, Key=key)["UploadId"]
            try:
                client.list_parts(Bucket=bucket, Key=key, UploadId=upload)
            finally:
                client.abort_multipart_upload(Bucket=bucket, Key=key, UploadId=upload)
            multipart.upload(place, _PROBE, len(b"probe"), io.BytesIO(b"probe").read, Window(multipart.PART_BYTES))
            data, _ = place.read(_PROBE) or (b"", {})
            if data != b"probe":
                advice = "Check that AWS_ENDPOINT_URL names the store itself, and no cache."
                raise Outage("StoreUnavailable", f"What we wrote to {self._bucket} did not come back. {advice}")
            _empty(place, frozenset())

    def _place(self, key: str) -> Prefix:
        if not KEY.fullmatch(key):
            raise ValueError(f"{key!r} is not an artifact key")
        return self._root / key


def _empty(place: Prefix, expected_uploads: frozenset[str]) -> None:
    """Uploads go first, while the draft that names them is still there."""
    place.abort(place.uploads(expected_uploads))
    place.delete_versions()
    place.delete(place.objects())
