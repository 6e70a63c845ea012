"""What is particular to a store in S3, against MinIO."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from botocore.client import BaseClient

from reconciler.core.types.artifact import MANIFEST_NAME
from reconciler.faults import CannotRun, Retry, Terminal
from reconciler.lanes import Window
from reconciler.store import open_artifact, open_store
from reconciler.store.s3 import multipart
from reconciler.store.s3.prefix import Prefix
from reconciler.streams import Reader
from tests.minio import Minio
from tests.store.places import FILES, KEY, OTHER, Killed, S3Place, kill

PART = 5 * 2**20
A, B, C = (random.Random(seed).randbytes(PART) for seed in range(3))
READS = {"ListObjectsV2", "ListMultipartUploads", "GetObject", "HeadObject"}


class Calls(list):
    """Every request made, as (operation, arguments). `before` runs a function once, ahead of an operation."""

    def __init__(self):
        self.before = {}

    def of(self, operation, argument="Key"):
        return sorted(arguments[argument] for name, arguments in self if name == operation)


@pytest.fixture
def calls(monkeypatch):
    seen, real = Calls(), BaseClient._make_api_call

    def call(client, operation, arguments):
        seen.before.pop(operation, lambda: None)()
        seen.append((operation, arguments))
        return real(client, operation, arguments)

    monkeypatch.setattr(BaseClient, "_make_api_call", call)
    return seen


@pytest.fixture
def place(minio, bucket, monkeypatch):
    monkeypatch.setattr(multipart, "PART_BYTES", PART)
    return S3Place(minio, bucket)


@pytest.fixture
def store(place):
    return open_store(place.url)


@pytest.mark.parametrize("prefix", ["", "/", "/a/b/", "/a b+c%2F?d#é&<"])
def test_any_prefix_works(minio, bucket, write, prefix):
    store = open_store(f"s3://{bucket}{prefix}")
    assert store.uri(KEY) == f"s3://{bucket}{prefix.rstrip('/')}/{KEY}"
    manifest = write(store.uri(KEY))
    assert store.list() == {KEY: manifest}
    assert f"{prefix.rstrip('/')}/{KEY}/config.json"[1:] in minio.contents(bucket)
    store.delete(KEY)
    assert minio.contents(bucket) == []


@pytest.mark.parametrize("url", ["s3://", "s3:///a", "s3://me:hunter2@models/a", "s3://models/../a", "s3://models//a"])
def test_a_malformed_url_is_refused_without_its_password(url):
    with pytest.raises(CannotRun) as caught:
        open_store(url)
    assert "hunter2" not in str(caught.value)


def test_the_bucket_is_created_in_our_region_even_if_another_job_is_quicker(place, store, write, calls, monkeypatch):
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-west-1")
    calls.before["CreateBucket"] = place.create
    manifest = write(store.uri(KEY))
    assert store.list() == {KEY: manifest}
    asked = [arguments for name, arguments in calls if name == "CreateBucket"][-1]
    assert asked["CreateBucketConfiguration"] == {"LocationConstraint": "eu-west-1"}


def test_an_interrupted_upload_sends_only_the_parts_that_differ(place, store, write, calls, tmp_path):
    calls.before["CompleteMultipartUpload"] = kill
    with pytest.raises(Killed):
        write(store.uri(KEY), {"weights": A + B + A + b"longer"})
    calls.clear()
    write(store.uri(KEY), {"weights": A + C + A})

    assert calls.of("UploadPart", "PartNumber") == [2]
    assert set(place.contents()) == {f"{KEY}/weights", f"{KEY}/{MANIFEST_NAME}"}
    assert (open_artifact(store.uri(KEY)).download(tmp_path / "copy") / "weights").read_bytes() == A + C + A


def test_an_upload_that_the_first_release_began_is_resumed_with_its_checksum_and_its_parts(
    place, store, write, calls, monkeypatch
):
    monkeypatch.setattr(multipart, "PART_BYTES", 8 * 2**20)
    place.create()
    at = {"Bucket": place.bucket, "Key": f"fleet/{KEY}/weights"}
    at["UploadId"] = place.client.create_multipart_upload(**at, ChecksumAlgorithm="SHA256")["UploadId"]
    for number, data in ((1, A), (3, C)):
        place.client.upload_part(**at, PartNumber=number, Body=data, ChecksumSHA256=multipart.checksum(data))
    calls.clear()
    write(store.uri(KEY), {"weights": A + B + C + b"end"})
    assert (calls.of("UploadPart", "PartNumber"), place.contents()[f"{KEY}/weights"]) == ([2, 4], A + B + C + b"end")


def test_parts_carry_a_crc32_and_no_sha256(store, write, calls):
    write(store.uri(KEY), {"weights": A + B})
    sent = [[key for key in arguments if "Checksum" in key] for name, arguments in calls if name == "UploadPart"]
    assert sent == [["ChecksumCRC32"]] * 2


def test_whole_files_are_kept_by_checksum_and_replaced_after_the_manifest_went(place, store, write, calls):
    write(store.uri(KEY), {"kept": A + B, "changed": A + B, "small": b"1"})
    calls.clear()
    write(store.uri(KEY), {"kept": A + B, "changed": B + A, "small": b"1"})

    made = [(name, arguments.get("Key", "").rpartition("/")[2]) for name, arguments in calls]
    assert not [name for name, file in made if file in ("kept", "small")]
    assert made.index(("DeleteObject", MANIFEST_NAME)) < made.index(("DeleteObject", "changed"))
    assert made.index(("CompleteMultipartUpload", "changed")) < made.index(("PutObject", MANIFEST_NAME))
    assert place.contents()[f"{KEY}/changed"] == B + A


def test_the_uploader_draws_parts_no_faster_than_it_sends_them(place, calls, monkeypatch):
    place.create()

    def parts():
        yield from (A, B)
        assert calls.of("UploadPart", "PartNumber")[:1] == [1]
        yield b"end"

    multipart.upload(Prefix.parse(place.url), "streamed", 2 * PART + 3, Reader(parts()).read, Window(PART))
    assert place.contents() == {"streamed": A + B + b"end"}


def test_no_file_needs_more_than_ten_thousand_parts():
    assert multipart.part_size(10**12 + 1) * 10_000 > 10**12


def test_an_abandoned_upload_is_an_unfinished_artifact_and_goes_with_it(place, store):
    place.create()
    for name in (f"fleet/{KEY}/weights", f"fleet1/{OTHER}/weights"):
        place.client.create_multipart_upload(Bucket=place.bucket, Key=name)
    assert store.list() == {KEY: None}
    store.delete(KEY)
    assert list(place.contents()) == [f"fleet1/{OTHER}/weights (upload)"]
    with pytest.raises(Terminal, match="weights"):
        open_artifact(f"{place.url}1").check_writable()


def test_an_upload_in_another_bucket_is_not_ours(place, store):
    neighbour = S3Place(place.minio, f"{place.bucket}-next")
    for each in (place, neighbour):
        each.create()
    upload = {"Bucket": neighbour.bucket, "Key": f"fleet/{KEY}/weights"}
    upload["UploadId"] = place.client.create_multipart_upload(**upload)["UploadId"]
    assert store.list() == {}
    open_artifact(place.url).check_writable()
    store.delete(KEY)
    assert list(neighbour.contents()) == [f"{KEY}/weights (upload)"]
    place.client.abort_multipart_upload(**upload)


def test_an_upload_that_minio_stopped_listing_is_aborted_too(bucket, write, calls, tmp_path, monkeypatch):
    monkeypatch.setattr(multipart, "PART_BYTES", PART)
    with Minio(tmp_path / "minio") as minio:
        for name, value in minio.env.items():
            monkeypatch.setenv(name, value)
        store, exact = open_store(f"s3://{bucket}"), {"Bucket": bucket, "Prefix": f"{KEY}/weights"}
        calls.before["CompleteMultipartUpload"] = kill
        with pytest.raises(Killed):
            write(store.uri(KEY), {"weights": A + b"x"})
        minio.stop()
        minio.start()
        assert "Uploads" in minio.client().list_multipart_uploads(**exact)
        store.delete(KEY)
        assert "Uploads" not in minio.client().list_multipart_uploads(**exact)


def test_deleting_takes_every_version(place, store, write):
    place.create()
    place.client.put_bucket_versioning(Bucket=place.bucket, VersioningConfiguration={"Status": "Enabled"})
    write(store.uri(KEY))
    write(store.uri(KEY), {"config.json": b"[]"})
    store.check()
    store.delete(KEY)
    assert not place.client.list_object_versions(Bucket=place.bucket).keys() & {"Versions", "DeleteMarkers"}


def test_an_interrupted_delete_leaves_no_manifest(store, write, calls):
    write(store.uri(KEY))
    calls.before["ListMultipartUploads"] = kill
    with pytest.raises(Killed):
        store.delete(KEY)
    assert store.list() == {KEY: None}


def test_more_than_a_page_of_objects_is_listed_and_deleted(place, store, write):
    kept = write(store.uri(OTHER))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: place.client.put_object(Bucket=place.bucket, Key=f"fleet/{KEY}/{n}"), range(1001)))
    assert store.list() == {KEY: None, OTHER: kept}
    store.delete(KEY)
    assert store.list() == {OTHER: kept}


def test_listing_again_is_two_reads(store, write, calls):
    manifests = {key: write(store.uri(key)) for key in (KEY, OTHER)}
    store.list()
    calls.clear()
    assert store.list() == manifests
    assert [name for name, _ in calls] == ["ListObjectsV2", "ListMultipartUploads"]


def test_a_changed_file_is_listed_as_unfinished_until_it_is_mended(place, store, write):
    manifest = write(store.uri(KEY))
    assert store.list() == {KEY: manifest}
    place.put(f"{KEY}/sub/weights", b"4321")
    assert store.list() == {KEY: None}
    write(store.uri(KEY))
    assert store.list() == {KEY: manifest}


def test_a_copy_made_by_another_tool_is_judged_by_content(place, store, write, calls):
    manifest = write(store.uri(KEY))
    for name, data in place.contents().items():
        place.put(name.replace(KEY, OTHER), data)
    calls.clear()
    assert open_artifact(store.uri(OTHER)).finished() == store.list()[OTHER] == manifest
    assert {name for name, _ in calls} <= READS
    place.put(f"{OTHER}/sub/weights", b"4321")
    assert open_artifact(store.uri(OTHER)).finished() is None


@pytest.mark.parametrize("moment", ["CreateMultipartUpload", "CompleteMultipartUpload"])
def test_a_slow_job_cannot_overwrite_a_finished_artifact(place, store, write, calls, moment):
    calls.before[moment] = lambda: write(store.uri(KEY), {"weights": A + b"new"})
    with pytest.raises(Retry, match="Another job"):
        write(store.uri(KEY), {"weights": A + b"old"})
    assert store.list()[KEY]
    assert place.contents()[f"{KEY}/weights"] == A + b"new"


def test_twin_jobs_both_succeed(store, write, calls):
    calls.before["CompleteMultipartUpload"] = lambda: write(store.uri(KEY), {"weights": A + b"x"})
    manifest = write(store.uri(KEY), {"weights": A + b"x"})
    assert store.list() == {KEY: manifest}


def test_a_manifest_is_taken_back_if_a_rival_began_just_before_it(place, store, write, calls):
    def rival():
        with suppress(Killed):
            write(store.uri(KEY), FILES | {"sub/weights": b"4321"}, kill)

    with pytest.raises(Retry, match="Another job"):
        write(store.uri(KEY), before_manifest=lambda: calls.before.update(PutObject=rival))
    assert f"{KEY}/{MANIFEST_NAME}" not in place.contents()
