"""Format 1 of an artifact's manifest."""

import json

import pytest

from reconciler.core.types.artifact import MANIFEST_NAME
from reconciler.stored import NewerFormat, Unreadable
from reconciler.stored.v1.manifest import decode_manifest, encode_manifest
from tests.stored.release import FORMAT1

RELEASED = [path.read_bytes() for path in sorted(FORMAT1.rglob(MANIFEST_NAME))]


def changed(**fields):
    return json.dumps(json.loads(RELEASED[0]) | fields).encode()


def test_the_releases_manifests_are_written_again_byte_for_byte():
    assert {decode_manifest(data).quantization for data in RELEASED} == {"none", "fp8"}
    assert [encode_manifest(decode_manifest(data)) for data in RELEASED] == RELEASED


def test_a_field_that_a_later_version_adds_to_format_1_is_ignored():
    assert decode_manifest(changed(signed_by="ada")) == decode_manifest(RELEASED[0])


def test_a_newer_format_is_named_whatever_its_fields():
    for data in (changed(format=2), changed(format=2, files={})):
        with pytest.raises(NewerFormat, match="format 2"):
            decode_manifest(data)


DAMAGED = {
    "truncated": RELEASED[0][:100],
    "Expected `object`": b"[]",
    "UTF-8": RELEASED[0].replace(b"acme", b"\xff"),
    "recursion": b'{"a":' + b"[" * 100_000,
    r"\$.format": changed(format=0),
    r"\$.packer": changed(packer="Streaming"),
    r"\$.files\[0\].sha256": changed(files=[{"path": "a", "size": 1, "sha256": "f" * 64 + "\n"}]),
}


@pytest.mark.parametrize("cause", DAMAGED)
def test_damage_is_named(cause):
    with pytest.raises(Unreadable, match=f"damaged.*{cause}"):
        decode_manifest(DAMAGED[cause])
