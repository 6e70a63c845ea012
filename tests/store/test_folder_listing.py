"""A folder with too many artifacts to look at all their files on every pass."""

import os
import shutil

import pytest

from reconciler.core.types.artifact import MANIFEST_NAME
from reconciler.faults import Terminal
from reconciler.store import folder_listing, open_store
from tests.cli.user import until

KEYS = [f"{number:024x}" for number in range(5)]
FILES = {"weights": b"1234"}


@pytest.fixture
def store(tmp_path, write, monkeypatch):
    monkeypatch.setattr(folder_listing, "RECHECKED", 1)
    made = open_store(str(tmp_path))
    for key in KEYS[:3]:
        write(made.uri(key), FILES)
    assert finished(made) == dict.fromkeys(KEYS[:3], True)
    # A file system's clock moves in ticks of some milliseconds.
    clock = tmp_path / "clock"
    until(lambda: clock.touch() or clock.stat().st_ctime_ns > (tmp_path / KEYS[2]).stat().st_ctime_ns)
    return made


def finished(store):
    return {key: bool(manifest) for key, manifest in store.list().items()}


def test_what_comes_goes_or_loses_a_file_is_seen_at_once(store, tmp_path, write):
    for key in KEYS[:2]:
        (tmp_path / key / "weights").unlink()
    shutil.rmtree(tmp_path / KEYS[2])
    write(store.uri(KEYS[3]), FILES)
    assert finished(store) == {KEYS[0]: False, KEYS[1]: False, KEYS[3]: True}


@pytest.mark.parametrize("key", KEYS[:3])
def test_a_truncated_file_is_seen_within_one_round(store, tmp_path, key):
    os.truncate(tmp_path / key / "weights", 1)
    assert [finished(store) for _ in range(3)][-1] == dict.fromkeys(KEYS[:3], True) | {key: False}


def test_a_manifest_that_became_unreadable_since_its_last_turn_still_stops_a_delete(store, tmp_path):
    for key in KEYS[:3]:
        (tmp_path / key / MANIFEST_NAME).write_bytes(b'{"format": 2}')
        with pytest.raises(Terminal, match="newer"):
            store.delete(key)
    assert {found.reason for found in store.list().values()} == {"ArtifactUnreadable"}


def test_the_manifests_that_are_read_do_not_grow_with_the_store(store, write, monkeypatch):
    for key in KEYS[3:]:
        write(store.uri(key), FILES)
    store.list()
    read, real = [], folder_listing.read_manifest
    monkeypatch.setattr(folder_listing, "read_manifest", lambda folder: read.append(folder) or real(folder))
    assert finished(store) == dict.fromkeys(KEYS, True)
    assert len(read) == 1
