"""The objects, uploads and versions under one prefix, named as if it were a folder."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from reconciler.faults import CannotRun, Outage
from reconciler.store.s3.bucket import Bucket, in_parallel
from reconciler.store.s3.errors import ABSENT, DENIED, ignoring


@dataclass(frozen=True)
class Object:
    """An object's entry in a listing."""

    size: int
    etag: str


@dataclass(frozen=True)
class Upload:
    """An open multipart upload."""

    name: str
    id: str


@dataclass(frozen=True)
class Prefix:
    """A prefix in a bucket. Its methods take and return names relative to the prefix."""

    bucket: Bucket
    path: str
    """Empty or ending in a slash, so that the prefix `a` never matches `a1`."""

    @classmethod
    def parse(cls, url: str) -> "Prefix":
        # No URL parser: `?`, `#` and `%` are ordinary characters in a key.
        bucket, *segments = url.removeprefix("s3://").rstrip("/").split("/")
        if not re.fullmatch(r"[\w.-]{3,255}", bucket, re.ASCII):
            raise CannotRun(
                "The s3:// URL does not start with a bucket's name. Write s3://bucket/prefix, "
                "and give the endpoint and the credentials in the AWS_* variables."
            )
        if {"", ".", ".."} & set(segments):
            raise CannotRun(f"The prefix of {url} has an empty, . or .. part, which S3 clients disagree on. Remove it.")
        return cls(Bucket(bucket), "".join(f"{segment}/" for segment in segments))

    def __str__(self) -> str:
        return f"s3://{self.bucket.name}/{self.path}".removesuffix("/")

    def __truediv__(self, name: str) -> "Prefix":
        return Prefix(self.bucket, f"{self.path}{name}/")

    def objects(self) -> dict[str, Object]:
        paginator = self.bucket.client.get_paginator("list_objects_v2")
        with ignoring("NoSuchBucket"):
            pages = list(paginator.paginate(Bucket=self.bucket.name, Prefix=self.path))
            # boto3 reads any well-formed page, such as a proxy's, as a listing of nothing.
            if not all("IsTruncated" in page for page in pages):
                advice = "Check that AWS_ENDPOINT_URL names its S3 port."
                raise Outage("StoreUnavailable", f"The answer for {self.bucket} is no S3 listing. {advice}")
            return {
                item["Key"].removeprefix(self.path): Object(item["Size"], item["ETag"].strip('"'))
                for page in pages
                for item in page.get("Contents", ())
            }
        return {}

    def require_bucket(self) -> None:
        """Raises if there is no such bucket, which a listing takes for an empty one."""
        with self.bucket.using(), ignoring("NoSuchBucket"):
            self.bucket.client.list_objects_v2(Bucket=self.bucket.name, Prefix=self.path, MaxKeys=1)
            return
        raise Outage("StoreUnavailable", f"{self.bucket} does not exist. Check its name in {self}.")

    def folders(self) -> list[str]:
        """The first parts of the names that have several."""
        paginator = self.bucket.client.get_paginator("list_objects_v2")
        pages = paginator.paginate(Bucket=self.bucket.name, Prefix=self.path, Delimiter="/")
        with ignoring("NoSuchBucket"):
            found = (each["Prefix"] for page in pages for each in page.get("CommonPrefixes", ()))
            return [name for path in found if (name := path.removeprefix(self.path).rstrip("/")) not in ("", ".", "..")]
        return []

    def uploads(self, expected: Iterable[str] = (), only: Callable[[str], bool] = lambda _: True) -> list[Upload]:
        """Lists the open multipart uploads.

        MinIO answers correctly only for an exact name. For a prefix it lists nothing. For a bucket it lists the uploads
        of all its buckets, and none from before its last restart. So that listing, like `expected`, only supplies names
        to ask about.
        """
        names = {*expected, *(upload.name for upload in self._uploads_at(""))}
        return [upload for found in in_parallel(self.uploads_of, filter(only, names)) for upload in found]

    def uploads_of(self, name: str) -> list[Upload]:
        return [upload for upload in self._uploads_at(self.path + name) if upload.name == name]

    def read(self, name: str) -> tuple[bytes, dict[str, str]] | None:
        """A small object's content and metadata."""
        with ignoring(*ABSENT):
            reply = self.bucket.client.get_object(Bucket=self.bucket.name, Key=self.path + name)
            return reply["Body"].read(), {key.lower(): value for key, value in reply["Metadata"].items()}
        return None

    def delete(self, names: Iterable[str]) -> None:
        """Deletes objects with one request each.

        Artifacts have few files, and the bulk call is the one on which endpoints differ most.
        """
        client = self.bucket.client

        def delete(name: str) -> None:
            with ignoring(*ABSENT):
                client.delete_object(Bucket=self.bucket.name, Key=self.path + name)

        in_parallel(delete, names)

    def abort(self, uploads: Iterable[Upload]) -> None:
        for upload in uploads:
            with ignoring("NoSuchUpload", *ABSENT):
                key = self.path + upload.name
                self.bucket.client.abort_multipart_upload(Bucket=self.bucket.name, Key=key, UploadId=upload.id)

    def delete_versions(self) -> None:
        """Deletes every object version, as far as permitted. MinIO answers InvalidRequest for a locked version."""
        client, bucket = self.bucket.client, self.bucket.name
        with ignoring(*DENIED, *ABSENT, "NotImplemented", "MethodNotAllowed", "InvalidRequest"):
            pages = list(client.get_paginator("list_object_versions").paginate(Bucket=bucket, Prefix=self.path))
            versions = [item for page in pages for item in page.get("Versions", ())]
            # In this order nothing old comes back to life, and the artifact stays listed until nothing is hidden.
            for batch in (
                [(item["Key"], item["VersionId"]) for item in versions if not item["IsLatest"]],
                [(item["Key"], item["VersionId"]) for page in pages for item in page.get("DeleteMarkers", ())],
                [(item["Key"], item["VersionId"]) for item in versions if item["IsLatest"]],
            ):
                in_parallel(lambda each: client.delete_object(Bucket=bucket, Key=each[0], VersionId=each[1]), batch)

    def _uploads_at(self, key: str) -> list[Upload]:
        pages = self.bucket.client.get_paginator("list_multipart_uploads").paginate(Bucket=self.bucket.name, Prefix=key)
        with ignoring("NoSuchBucket"):
            return [
                Upload(item["Key"].removeprefix(self.path), item["UploadId"])
                for page in pages
                for item in page.get("Uploads", ())
                if item["Key"].startswith(self.path)
            ]
        return []
