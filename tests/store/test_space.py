"""Weights that do not fit on their disk."""

import pytest

from reconciler.faults import Retry
from reconciler.store import open_artifact, open_store
from reconciler.store.layout import DRAFT_NAME
from tests.store.disks import fill_up_at, report_free
from tests.store.places import KEY, FolderPlace, Killed, kill

MB = 10**6
FILES = {"first": bytes(MB), "sub/second": bytes(2 * MB)}


def names(folder):
    return FolderPlace(folder).contents().keys() - {DRAFT_NAME}


def disk_full(work):
    with pytest.raises(Retry) as caught:
        work()
    assert caught.value.reason == "DiskFull"
    return caught.value.message


@pytest.mark.parametrize(("total", "reserve"), [(10 * MB, MB), (10**12, 64 * MB)])
def test_nothing_is_written_unless_it_leaves_the_reserve_free(tmp_path, write, monkeypatch, total, reserve):
    report_free(monkeypatch, 3 * MB + reserve - 1, total)
    assert f"{tmp_path / KEY} needs 3 MB" in disk_full(lambda: write(tmp_path / KEY, FILES))
    assert names(tmp_path) == set()
    report_free(monkeypatch, 3 * MB + reserve, total)
    write(tmp_path / KEY, FILES)


def test_a_disk_that_reports_no_size_is_tried(tmp_path, write, monkeypatch):
    report_free(monkeypatch, 0, total=0)
    write(tmp_path / KEY, FILES)


def test_what_an_earlier_try_wrote_needs_no_room_again(tmp_path, write, monkeypatch):
    with pytest.raises(Killed):
        write(tmp_path / KEY, FILES, kill)
    report_free(monkeypatch, 0)
    write(tmp_path / KEY, FILES)


def test_an_artifact_outlasts_a_replacement_that_does_not_fit(tmp_path, write, monkeypatch):
    manifest = write(tmp_path / KEY)
    report_free(monkeypatch, MB)
    disk_full(lambda: write(tmp_path / KEY, FILES))
    assert open_store(str(tmp_path)).list() == {KEY: manifest}


def test_the_partial_file_of_a_killed_job_is_removed_when_the_rest_does_not_fit(tmp_path, write, monkeypatch):
    with pytest.raises(Killed):
        write(tmp_path / KEY, {"first": FILES["first"]}, kill)
    FolderPlace(tmp_path / KEY).put("sub/second", bytes(MB))
    report_free(monkeypatch, 0)
    disk_full(lambda: write(tmp_path / KEY, FILES))
    assert names(tmp_path / KEY) == {"first"}


@pytest.mark.parametrize("kept", [set(), {"first"}])
def test_a_try_that_fills_the_disk_removes_what_it_wrote(tmp_path, write, kept):
    write(tmp_path / KEY, {name: FILES[name] for name in kept})
    with pytest.MonkeyPatch.context() as full:
        fill_up_at(full, "second")
        message = disk_full(lambda: write(tmp_path / KEY, FILES))
    assert f"{tmp_path / KEY} ran out. It needs {3 - len(kept)} MB" in message
    assert (names(tmp_path / KEY), open_store(str(tmp_path)).list()) == (kept, {KEY: None})
    write(tmp_path / KEY, FILES)


@pytest.mark.parametrize("foreseen", [True, False])
def test_a_download_that_does_not_fit_leaves_no_file(bucket, tmp_path, write, monkeypatch, foreseen):
    write(url := f"s3://{bucket}/{KEY}", FILES)
    report_free(monkeypatch, MB) if foreseen else fill_up_at(monkeypatch, "second")
    message = disk_full(lambda: open_artifact(url).download(tmp_path / "copy"))
    assert (str(tmp_path / "copy") in message, "needs 3 MB" in message) == (True, True)
    assert names(tmp_path / "copy") == set()
