"""What is particular to a store in a folder."""

import shutil

import pytest

from reconciler.core.types.artifact import MANIFEST_NAME
from reconciler.faults import Outage, Retry
from reconciler.store import open_artifact, open_store
from tests.store.places import FILES, KEY, Killed, kill


def test_a_folder_that_cannot_be_read_is_an_outage(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / KEY / MANIFEST_NAME).mkdir(parents=True)
    for root in (tmp_path / "file", tmp_path):
        with pytest.raises(Outage):
            open_store(str(root)).list()
        with pytest.raises(Outage):
            open_store(str(root)).check()


def test_an_interrupted_delete_leaves_no_manifest(tmp_path, write, monkeypatch):
    write(tmp_path / KEY)
    monkeypatch.setattr(shutil, "rmtree", lambda _: kill())
    with pytest.raises(Killed):
        open_store(str(tmp_path)).delete(KEY)
    assert open_store(str(tmp_path)).list() == {KEY: None}


@pytest.mark.parametrize("name", [KEY, "by-hand"])
def test_resuming_compares_content_and_leaves_nothing_stray(tmp_path, write, name):
    folder = tmp_path / name
    with pytest.raises(Killed):
        write(folder, FILES | {"old/shard": b"x"}, kill)
    (folder / "sub/weights").write_bytes(b"4321")
    written = (folder / "config.json").stat().st_mtime_ns

    write(folder)

    assert {path.name for path in folder.iterdir()} == {"config.json", "sub", MANIFEST_NAME}
    assert (folder / "sub/weights").read_bytes() == b"1234"
    assert (folder / "config.json").stat().st_mtime_ns == written


def test_two_jobs_never_write_one_folder_at_once(tmp_path, write):
    with pytest.raises(Retry, match="Another job"):
        write(tmp_path / KEY, before_manifest=lambda: write(tmp_path / KEY))


def test_downloading_makes_no_copy(tmp_path, write):
    write(tmp_path / KEY)
    assert open_artifact(str(tmp_path / KEY)).download(tmp_path / "copy") == tmp_path / KEY
    assert not (tmp_path / "copy").exists()
