import json

import pytest

from tests.cli.user import User
from tests.hub.folders import snapshot, write_model


@pytest.fixture
def user(tmp_path, minio, bucket):
    user = User(tmp_path)
    user.env |= minio.env
    return user


def packed(user, url):
    user("pack", write_model(user.scratch / "model"), f"--to={url}")
    return url


def test_an_artifact_comes_whole_from_s3_or_a_folder_and_a_damaged_copy_is_mended(user, bucket):
    folder = packed(user, user.scratch / "packed")
    for number, url in enumerate((packed(user, f"s3://{bucket}/a"), folder)):
        target = user.scratch / f"copy {number}"
        assert "holds" in user("fetch", url, target).stdout
        (target / "model.safetensors").write_bytes(b"damaged")
        user("fetch", url, target)
        assert snapshot(target) == snapshot(folder)


def test_a_file_with_another_hash_is_refused_and_reported(user, minio, bucket):
    url, report, target = packed(user, f"s3://{bucket}/a"), user.scratch / "report.json", user.scratch / "copy"
    size = minio.client().head_object(Bucket=bucket, Key="a/model.safetensors")["ContentLength"]
    minio.client().put_object(Bucket=bucket, Key="a/model.safetensors", Body=b"x" * size)
    assert "model.safetensors" in user("fetch", url, target, f"--report={report}", expect=1).stderr
    assert json.loads(report.read_bytes())["kind"] == "retry"
    assert not snapshot(target).keys() & {"model.safetensors", "reconciler-manifest.json"}


def test_someones_own_weights_are_not_overwritten(user, bucket):
    before = snapshot(own := write_model(user.scratch / "own", {"model.safetensors": b"mine"}))
    assert "Name another" in user("fetch", packed(user, f"s3://{bucket}/a"), own, expect=2).stderr
    assert snapshot(own) == before
