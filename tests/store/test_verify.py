import pytest

from reconciler.core.types.artifact import MANIFEST_NAME
from reconciler.faults import Terminal
from reconciler.store.verify import verify
from tests.packing.artifacts import with_manifest
from tests.store.places import FolderPlace, S3Place

FILES = {"config.json": b"{}", "empty": b"", "sub/weights": b"1" * 3_000_000, "tokenizer.json": b"{}"}


@pytest.fixture(params=["folder", "s3"])
def place(request, tmp_path):
    if request.param == "folder":
        place = FolderPlace(tmp_path / "artifact")
    else:
        place = S3Place(request.getfixturevalue("minio"), request.getfixturevalue("bucket"))
    for name, data in with_manifest(FILES).items():
        place.put(name, data)
    return place


def faults(place):
    return verify(place.url, lambda _: lambda _: None).faults


def test_a_whole_artifact_is_read_to_its_last_byte(place):
    blocks = {}
    assert verify(place.url, lambda total: blocks.setdefault(total, []).append).faults == []
    assert sum(blocks[3_000_004]) == 3_000_004
    assert max(blocks[3_000_004]) <= 2**20


def test_every_fault_is_named(place):
    place.remove("config.json")
    place.put("sub/weights", FILES["sub/weights"][:-1] + b"2")
    place.put("sub/stray\n", b"")
    place.put("tokenizer.json", b"{")
    missing, stray, changed, short = faults(place)
    assert missing == "config.json: is missing"
    assert stray == r"'sub/stray\n': is not in the manifest"
    assert changed.startswith("sub/weights: has SHA-256 ")
    assert short == "tokenizer.json: has 1 bytes and should have 2"


def test_a_damaged_or_missing_manifest_is_a_fault(place):
    place.put(MANIFEST_NAME, b"{")
    assert faults(place) == [f"{MANIFEST_NAME}: is not a manifest"]
    place.remove(MANIFEST_NAME)
    assert faults(place) == [f"{MANIFEST_NAME}: is missing"]


def test_an_artifact_of_a_newer_format_is_not_called_damaged(place):
    place.put(MANIFEST_NAME, b'{"format": 2}')
    with pytest.raises(Terminal, match="from a newer reconciler"):
        faults(place)


def test_nothing_outside_the_artifact_counts_as_its_file(tmp_path):
    place = FolderPlace(tmp_path / "artifact")
    for name, data in with_manifest({"../outside": b"1", "link": b"1"}).items():
        place.put(name, data)
    place.remove("link")
    (place.root / "link").symlink_to(tmp_path / "outside")
    assert faults(place) == ["../outside: is missing", "link: is not a plain file"]
