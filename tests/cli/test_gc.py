import json

import pytest
from typer.testing import CliRunner

from reconciler.cli import app
from reconciler.controller.state_directory import StateDirectory
from reconciler.core.types.artifact import MANIFEST_NAME, ArtifactFile, Manifest, Model
from reconciler.core.types.state import ControllerState, StoredStatus
from reconciler.faults import CannotRun, Outage, Terminal
from reconciler.git.plumbing.remote import Remote
from reconciler.git.repository import Repository
from reconciler.stored.v1.manifest import encode_manifest
from tests.git.clones import Clone, entries

ORPHAN, UNFINISHED, PREVIOUS, UNRESOLVED = (letter * 24 for letter in "abcd")
SETTINGS = "name: ours\nstore: {url: ../store}\n"


class Site:
    """Two orphans, two artifacts that are still named, and one of another fleet."""

    def __init__(self, folder):
        self.clone, self.store = Clone(folder / "fleet"), folder / "store"
        self.home = StateDirectory(folder / "state", Remote(str(self.clone.path)), self.clone.path)
        self.clone.path.mkdir()
        self.clone.git("init", "-b", "main")
        self.clone.commit({"reconciler.yaml": SETTINGS, "submissions/a.yaml": "model_repo: acme/new\n"})
        places = {f"ours/{ORPHAN}": "old", f"ours/{PREVIOUS}": "last", f"ours/{UNRESOLVED}": "new"}
        for place, name in (places | {f"theirs/{ORPHAN}": "old"}).items():
            manifest = Manifest(Model(f"acme/{name}", "e" * 40, None, 1), "fp8", (ArtifactFile("w", 2000, "f" * 64),))
            (self.store / place).mkdir(parents=True)
            (self.store / place / MANIFEST_NAME).write_bytes(encode_manifest(manifest))
            (self.store / place / "w").write_bytes(bytes(2000))
        (self.store / "ours" / UNFINISHED).mkdir()
        repository = Repository(folder / "mirror", self.home.remote)
        repository.fetch()
        repository.record({"a": StoredStatus(entries("a")["a"].record, ControllerState(previous_artifact=PREVIOUS))})
        repository.close()

    def gc(self, *options):
        arguments = ["-C", str(self.clone.path), "--state-dir", str(self.home.path), "gc", *options]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

    def stored(self):
        return {str(path.relative_to(self.store)) for path in self.store.glob("*/*")}


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "xdg"))
    return Site(tmp_path)


def test_a_dry_run_lists_what_gc_then_deletes(site):
    before, status = site.stored(), site.clone.git("rev-parse", "status")
    rows = [line.split() for line in site.gc("--dry-run").splitlines()[1:3]]
    assert [row[:2] for row in rows] == [[ORPHAN, "acme/old"], [UNFINISHED, "(unfinished)"]]
    assert site.stored() == before
    deleted = json.loads(site.gc("--format=json"))
    assert [(each["key"], each["bytes"]) for each in deleted] == [(ORPHAN, 2000), (UNFINISHED, None)]
    assert site.stored() == {f"ours/{PREVIOUS}", f"ours/{UNRESOLVED}", f"theirs/{ORPHAN}"}
    assert site.gc() == "No orphaned artifacts.\n"
    assert site.clone.git("rev-parse", "status") == status


@pytest.mark.parametrize("lock", [StateDirectory.lock, StateDirectory.repository_lock])
def test_only_a_dry_run_works_beside_a_loop(site, lock):
    before = site.stored()
    with lock(site.home):
        assert "Would delete 2 artifacts" in site.gc("--dry-run")
        with pytest.raises(CannotRun, match="already running"):
            site.gc()
    assert site.stored() == before


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (SETTINGS + "nme: typo", "invalid"),
        (SETTINGS + "suspend: true", "suspended"),
        (SETTINGS + "git: {branch: gone}", "no branch"),
        (SETTINGS.replace("ours", "theirs"), "Change it back"),
    ],
)
def test_nothing_is_deleted_unless_the_fleet_is_known(site, settings, cause):
    before = site.stored()
    site.clone.commit({"reconciler.yaml": settings})
    with pytest.raises((CannotRun, Outage, Terminal), match=cause):
        site.gc()
    assert site.stored() == before
