"""Reads the objects under a prefix as they were when it was listed."""

from contextlib import closing

from botocore.exceptions import ClientError, IncompleteReadError, ReadTimeoutError, ResponseStreamingError

from reconciler.faults import Retry
from reconciler.lanes import Window, in_ranges
from reconciler.store.s3.errors import ABSENT, code_of
from reconciler.store.s3.prefix import Prefix
from reconciler.streams import Chunks

_TRIES = 4


class Objects:
    """One listing of a prefix. Every read names the ETag in it, so that an object which has changed is never read."""

    def __init__(self, prefix: Prefix) -> None:
        self.prefix = prefix
        with prefix.bucket.using():
            self.listed = prefix.objects()

    def stream(self, name: str, window: Window) -> Chunks:
        yield from in_ranges(lambda span: self.read(name, span), self.listed[name].size, window)

    def read(self, name: str, span: range) -> bytes:
        """The bytes of an object in `span`, or as many of them as it has."""
        if not (span := range(span.start, min(span.stop, self.listed[name].size))):
            return b""
        with self.prefix.bucket.using():
            # boto3 tries a request again, but not the reading of its body.
            for _ in range(_TRIES - 1):
                try:
                    return self._get(name, span)
                except (IncompleteReadError, ReadTimeoutError, ResponseStreamingError):
                    continue
            return self._get(name, span)

    def _get(self, name: str, span: range) -> bytes:
        bucket, changed = (
            self.prefix.bucket,
            Retry("ModelChanged", f"{self.prefix}/{name} changed while it was read. Try again."),
        )
        try:
            reply = bucket.transfers.get_object(
                Bucket=bucket.name,
                Key=self.prefix.path + name,
                Range=f"bytes={span.start}-{span.stop - 1}",
                IfMatch=f'"{self.listed[name].etag}"',
            )
        except ClientError as error:
            if code_of(error) in ("PreconditionFailed", "InvalidRange", *ABSENT):
                raise changed from None
            raise
        with closing(reply["Body"]) as body:
            if reply["ETag"].strip('"') != self.listed[name].etag or reply["ContentLength"] != len(span):
                raise changed
            return body.read()
