"""The mirror, over both kinds of store."""

import json
import signal
import subprocess
from threading import Event

import pytest
from botocore.client import BaseClient

from reconciler.core.types.artifact import MANIFEST_NAME
from reconciler.faults import CannotRun, Outage
from reconciler.store import open_store
from reconciler.store.mirror import syncing
from reconciler.store.mirror.folder import AdapterFolder
from reconciler.store.mirror.sources import open_source
from reconciler.store.mirror.syncing import Mirror
from tests.cli.user import COMMAND, until
from tests.store.adapters import BASE, CONFIG, WEIGHTS, key, put_artifact
from tests.store.places import FolderPlace, S3Place

A, B, C = map(key, range(3))


class Rig:
    def __init__(self, place, path):
        self.place, self.folder, self.now, self.log = place, AdapterFolder(path, "/mnt/models"), 0, []
        put_artifact(place, BASE, base=None)
        self.restart()

    def restart(self):
        self.folder.prepare()
        self.mirror = Mirror(open_source(self.place.url), BASE, self.folder, self.log.append, lambda: self.now)

    def sync(self, after=0):
        self.now += after
        self.mirror.sync()
        return self.folder.keys()


@pytest.fixture(params=["folder", "s3"])
def rig(request, tmp_path):
    if request.param == "folder":
        return Rig(FolderPlace(tmp_path / "store"), tmp_path / "adapters")
    return Rig(S3Place(request.getfixturevalue("minio"), request.getfixturevalue("bucket")), tmp_path / "adapters")


on_s3, in_a_folder = (pytest.mark.parametrize("rig", [kind], indirect=True) for kind in ("s3", "folder"))


def test_only_the_finished_adapters_of_the_base_are_copied_and_they_name_the_servers_model(rig):
    put_artifact(rig.place, A)
    put_artifact(rig.place, B, base="c" * 24)
    rig.place.put(f"{C}/{WEIGHTS}", b"half")
    assert rig.sync() == {A}
    assert (rig.folder.path / A / WEIGHTS).read_text() == A
    config = json.loads((rig.folder.path / A / CONFIG).read_bytes())
    assert config == {"peft_type": "LORA", "r": 8, "base_model_name_or_path": "/mnt/models"}
    assert b"acme/tiny" in rig.place.contents()[f"{A}/{CONFIG}"]
    put_artifact(rig.place, C)
    assert rig.sync() == {A, C}


@pytest.mark.parametrize(
    "damage",
    [
        lambda place: place.put(f"{A}/{WEIGHTS}", B.encode()),
        lambda place: place.remove(f"{A}/{WEIGHTS}"),
        lambda place: place.put(f"{A}/{MANIFEST_NAME}", b"{"),
        lambda place: put_artifact(place, A, config=b"[]"),
    ],
    ids=["changed", "lost", "manifest", "config"],
)
def test_a_damaged_adapter_holds_up_no_other_and_comes_once_it_is_mended(rig, damage):
    put_artifact(rig.place, A)
    put_artifact(rig.place, B)
    damage(rig.place)
    assert rig.sync() == rig.sync() == {B}
    assert sum(f"skips {A}" in line for line in rig.log) == 1
    put_artifact(rig.place, A)
    assert rig.sync(after=syncing.LONGEST_PAUSE_SECONDS) == {A, B}


def test_a_deleted_adapter_goes_after_the_grace_period_unless_it_comes_back(rig):
    for each in (A, B):
        put_artifact(rig.place, each)
    rig.sync()
    for each in (A, B):
        open_store(rig.place.url).delete(each)
    assert rig.sync() == rig.sync(after=syncing.GRACE_SECONDS - 1) == {A, B}
    put_artifact(rig.place, B)
    assert rig.sync(after=1) == {B}


@in_a_folder
def test_a_store_that_is_gone_or_shows_as_empty_removes_nothing(rig, tmp_path):
    put_artifact(rig.place, A)
    rig.sync()
    rig.place.root.rename(tmp_path / "unmounted")
    with pytest.raises(Outage):
        rig.sync()
    rig.place.root.mkdir()
    assert rig.sync() == rig.sync(after=2 * syncing.GRACE_SECONDS) == {A}


@in_a_folder
def test_a_restart_keeps_what_is_there_and_drops_what_was_half_copied(rig):
    put_artifact(rig.place, A)
    put_artifact(rig.place, B)
    rig.sync()
    (rig.folder.path / B).rename(rig.folder.path / ".staging" / B).joinpath("stray").touch()
    rig.log.clear()
    rig.restart()
    assert (rig.sync(), len(rig.log)) == ({A, B}, 1)
    assert {path.name for path in (rig.folder.path / B).iterdir()} == {CONFIG, WEIGHTS}


@on_s3
def test_a_poll_is_one_request(rig, monkeypatch):
    for number in range(4):
        put_artifact(rig.place, key(number), base=[BASE, None][number % 2])
    rig.sync()
    calls, real = [], BaseClient._make_api_call
    monkeypatch.setattr(BaseClient, "_make_api_call", lambda *arguments: calls.append(arguments[1]) or real(*arguments))
    rig.sync()
    assert calls == ["ListObjectsV2"]


@on_s3
def test_a_missing_bucket_is_no_first_sync(rig):
    with pytest.raises(Outage, match="does not exist"):
        Mirror(open_source("s3://no-such-bucket/fleet"), BASE, rig.folder, print).run(Event())
    assert not rig.folder.is_synced


@in_a_folder
def test_a_store_is_not_taken_for_the_folder_to_fill(rig):
    with pytest.raises(CannotRun, match="no mirror made"):
        AdapterFolder(rig.place.root, "/mnt/models").prepare()


@in_a_folder
def test_the_command_reports_an_outage_before_its_first_sync_and_outlasts_any_after(rig, tmp_path):
    report, log, away = tmp_path / "report", tmp_path / "log", tmp_path / "away"
    command = [*COMMAND, "mirror", f"{rig.place.url}/{BASE}", rig.folder.path, f"--report={report}"]
    put_artifact(rig.place, A)
    rig.place.root.rename(away)
    assert subprocess.run(command, capture_output=True).returncode == 2
    assert (json.loads(report.read_bytes())["kind"], rig.folder.is_synced) == ("outage", False)

    rig.folder.mark_synced()
    with log.open("w") as output, subprocess.Popen(command, stderr=output) as process:
        try:
            until(lambda: "tries again" in log.read_text())
            away.rename(rig.place.root)
            until(lambda: rig.folder.keys() == {A})
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 0
