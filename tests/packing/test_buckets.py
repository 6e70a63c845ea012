"""Models under a prefix in S3, and artifacts that are copied from another fleet's store."""

import random

import pytest
from botocore.client import BaseClient
from botocore.exceptions import ClientError

from reconciler import hub
from reconciler.core.digests import artifact_key
from reconciler.faults import Outage, Retry, Terminal
from reconciler.packing import job
from reconciler.store import open_artifact
from tests.hub.folders import shard, snapshot, write_model
from tests.store.places import FolderPlace, S3Place

SIZE = 20 * 2**20
WEIGHTS = shard(SIZE)[:-SIZE] + random.Random(0).randbytes(SIZE)


def pack(to, folder, quantization="none", **options):
    lines = []
    return job.pack("acme/m", quantization, str(to), folders=[folder], progress=lines.append, **options), lines


@pytest.fixture
def calls(monkeypatch):
    seen, real = [], BaseClient._make_api_call

    def call(client, operation, arguments):
        seen.append((operation, arguments))
        return real(client, operation, arguments)

    monkeypatch.setattr(BaseClient, "_make_api_call", call)
    return seen


@pytest.fixture
def models(tmp_path):
    write_model(tmp_path / "models/acme/m", {"model.safetensors": WEIGHTS})
    return tmp_path / "models"


@pytest.fixture
def runs(minio, bucket, models):
    """Where a training job has left acme/m."""
    place = S3Place(minio, bucket)
    for name, data in (snapshot(models) | {"acme/m/optimizer.pt": b"1", "acme/m/logs/": b""}).items():
        place.put(name, data)
    return place


def test_a_model_in_s3_packs_as_the_same_one_in_a_folder_does(runs, models, tmp_path):
    assert pack(tmp_path / "a", runs.url)[0].files == pack(tmp_path / "b", models)[0].files
    assert (tmp_path / "a/model.safetensors").read_bytes() == WEIGHTS


def test_a_prefix_can_be_packed_by_hand(runs, tmp_path):
    assert job.pack(f"{runs.url}/acme/m/", "none", str(tmp_path / "a"), progress=print).model.repo == "acme/m"
    with pytest.raises(Terminal, match="There is nothing under s3://"):
        job.pack(f"{runs.url}/acme/n", "none", str(tmp_path / "b"), progress=print)


def test_resolving_reads_no_weights(runs, calls):
    hub.resolve("acme/m", None, [runs.url])
    spans = [each["Range"] for name, each in calls if name == "GetObject" and each["Key"].endswith(".safetensors")]
    assert spans
    assert all(int(span.rpartition("-")[2]) < SIZE / 10 for span in spans)


def test_the_pin_covers_what_is_shipped_and_nothing_else(runs, tmp_path):
    pinned = hub.pin("acme/m", None, [runs.url])
    runs.put("acme/m/optimizer.pt", b"2")
    runs.put("acme/m/model.safetensors", WEIGHTS)
    assert hub.pin("acme/m", None, [runs.url]) == pinned
    runs.put("acme/m/model.safetensors", WEIGHTS[:-1] + b"x")
    assert hub.pin("acme/m", None, [runs.url]) != pinned
    with pytest.raises(Terminal, match=f"are not those of revision {pinned}"):
        pack(tmp_path / "out", runs.url, revision=pinned)


def test_an_object_that_changes_during_the_job_gives_no_artifact(runs, tmp_path):
    def progress(line):
        if line.startswith("storing"):
            runs.put("acme/m/model.safetensors", WEIGHTS[:-1] + b"x")

    with pytest.raises(Retry, match=r"model\.safetensors changed while it was read"):
        job.pack("acme/m", "none", str(tmp_path / "out"), folders=[runs.url], progress=progress)
    assert open_artifact(str(tmp_path / "out")).finished() is None


def test_a_bucket_that_refuses_us_is_never_taken_for_a_model_that_is_elsewhere(runs, models, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(Outage):
        hub.resolve("acme/m", None, [runs.url, models])


@pytest.fixture(params=["folder", "s3"])
def staging(request, tmp_path, minio, bucket, models):
    """Another fleet's store, and the key of acme/m in it."""
    place = FolderPlace(tmp_path / "stores") if request.param == "folder" else S3Place(minio, bucket)
    key = artifact_key(hub.resolve("acme/m", None, [models]), "none")
    pack(f"{place.url}/staging/{key}", models)
    return place, key


@pytest.mark.parametrize("into", ["folder", "s3"])
@pytest.mark.parametrize("named", ["", "/staging/"])
def test_an_artifact_is_copied_from_another_fleet(staging, models, tmp_path, bucket, calls, into, named):
    place, key = staging
    url = str(tmp_path / "out") if into == "folder" else f"s3://{bucket}-production/{key}"
    calls.clear()
    (tmp_path / "empty").mkdir()
    copied, lines = pack(url, models, copy_from=[str(tmp_path / "empty"), place.url + named])
    assert f"copying {place.url}/staging/{key}" in lines
    assert copied == open_artifact(url).finished() == open_artifact(f"{place.url}/staging/{key}").finished()
    if into == "folder":
        assert (tmp_path / "out/model.safetensors").read_bytes() == WEIGHTS
    elif isinstance(place, S3Place):
        moved = {name for name, each in calls if each.get("Key", "").endswith(".safetensors")}
        assert "CopyObject" in moved
        assert not moved & {"GetObject", "UploadPart", "PutObject"}


def test_where_s3_will_not_copy_the_bytes_pass_through_the_job(staging, models, bucket, monkeypatch):
    real = BaseClient._make_api_call

    def call(client, operation, arguments):
        if "Copy" in operation:
            raise ClientError({"Error": {"Code": "AccessDenied"}}, operation)
        return real(client, operation, arguments)

    monkeypatch.setattr(BaseClient, "_make_api_call", call)
    place, key = staging
    copied, _ = pack(f"s3://{bucket}-production/{key}", models, copy_from=[place.url])
    assert copied == open_artifact(f"{place.url}/staging/{key}").finished()


@pytest.mark.parametrize("into", ["folder", "s3"])
def test_a_damaged_artifact_is_never_copied(staging, models, tmp_path, bucket, into):
    place, key = staging
    place.put(f"staging/{key}/model.safetensors", WEIGHTS[:-1] + b"x")
    url = str(tmp_path / "out") if into == "folder" else f"s3://{bucket}-production/{key}"
    made, lines = pack(url, models, copy_from=[place.url])
    assert not [line for line in lines if line.startswith("copying")]
    assert made.files == pack(tmp_path / "afresh", models)[0].files


@pytest.mark.parametrize("by_hand", [False, True])
def test_an_artifact_is_not_packed_over_itself(minio, bucket, models, by_hand):
    pack(url := f"s3://{bucket}/acme/m", models)
    before = minio.contents(bucket)
    with pytest.raises(Terminal, match="holds the model itself"):
        job.pack(url if by_hand else "acme/m", "none", url, folders=[f"s3://{bucket}"], progress=print)
    assert minio.contents(bucket) == before


def test_a_misspelt_place_is_an_outage_and_neither_the_hubs_model_nor_a_new_artifact(runs, models, tmp_path):
    with pytest.raises(Outage, match="does not exist"):
        hub.resolve("acme/m", None, ["s3://misspelt/runs"])
    for store in ("s3://misspelt", str(tmp_path / "misspelt")):
        with pytest.raises(Outage, match="misspelt"):
            pack(tmp_path / "out", models, copy_from=[store])
