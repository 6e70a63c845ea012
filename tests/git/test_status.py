from dataclasses import replace

import pytest

from reconciler.cli.context import Context
from reconciler.cli.fleet import read_fleet
from reconciler.faults import CannotRun, Outage
from tests.git.clones import MODEL, entries

SAME_BRANCH = {"reconciler.yaml": "git: {status_branch: main}"}


def edit_status(clone, path, change):
    clone.git("switch", "status")
    clone.commit({path: change((clone.path / path).read_text())}, "Edit by hand\n\nSource-Commit: abc")
    clone.git("switch", "main")


def test_a_push_that_loses_a_race_is_built_again(clone, fetched):
    first, second = fetched(clone), fetched(clone, mirror="other")
    first.record(entries("a"))
    second.record(entries("b"))
    first.record(entries("c"))
    assert first.status.entries == entries("a", "b", "c")
    assert clone.git("log", "--format=%an %s", "status").splitlines() == [f"reconciler {id}: deployed" for id in "cba"]
    assert "[b](b.yaml)" in clone.git("show", "status:status/README.md")


def test_status_on_the_source_branch_never_sets_itself_off(clone, fetched):
    clone.commit(SAME_BRANCH)
    repository = fetched(clone.bare())
    before = repository.desired(set(), False)
    repository.record(entries("a", version=before.versions["a"], source_commit=before.source_commits["a"]))
    repository.fetch()
    assert repository.tip == repository.status.commit
    assert repository.desired(set(), False) == before


def test_a_status_commit_does_not_restore_what_a_force_push_dropped(clone, fetched):
    kept = clone.commit(SAME_BRANCH)
    clone.commit({"submissions/b.yaml": MODEL})
    repository = fetched(bare := clone.bare())
    clone.git("push", "--force", "origin", f"{kept}:main")
    repository.record(entries("a"))
    assert bare.git("rev-parse", "main^") == kept


@pytest.mark.parametrize("policy", ["refuse", "updateInstead", "ignore"])
def test_a_status_branch_that_is_checked_out_is_left_alone(clone, fetched, policy):
    tip = clone.commit(SAME_BRANCH)
    clone.git("config", "receive.denyCurrentBranch", policy)
    with pytest.raises(Outage, match='"main" while it is checked out'):
        fetched(clone).record(entries("a"))
    assert clone.git("rev-parse", "main") == tip


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("format: 1", "{"),
        ("status: deployed", "status: fine"),
        ("2026-01-02T03:04:05Z", "yesterday"),
        ("2026-01", "2026-13"),
        ("reason: Deployed", 'reason: "A\\nStatus: failed"'),
        ("submission_id: a", "submission_id: b"),
        pytest.param("format: 1", "#" * 5_000_000, id="huge"),
    ],
)
def test_a_damaged_record_is_reported_and_its_state_is_kept(clone, fetched, old, new):
    fetched(clone).record(entries("a", "b", version="kept"))
    edit_status(clone, "status/a.yaml", lambda text: text.replace(old, new))
    repository = fetched(clone)
    damaged = repository.status.entries["a"]
    assert (damaged.record.reason, damaged.state.version) == ("RecordUnreadable", "kept")
    assert "status/a.yaml" in damaged.damage.message
    repository.record(entries("a", version="kept"))
    assert repository.status.entries == entries("a", "b", version="kept")


@pytest.mark.parametrize(("old", "new"), [("{", "<"), ('"pin"', '"Pin"'), ('"since": 0.0', '"since": "now"')])
def test_a_damaged_state_never_reads_as_empty(clone, fetched, old, new):
    fetched(clone).record(entries("a"))
    edit_status(clone, "status/loop/a.json", lambda text: text.replace(old, new))
    entry = fetched(clone).status.entries["a"]
    assert (entry.has_unreadable_state, entry.record.reason) == (True, "StatusUnreadable")


@pytest.mark.parametrize(("version", "left"), [("kept", {"a"}), ("absent", set())])
def test_a_deleted_record_is_missed_unless_its_submission_is_gone_too(clone, fetched, version, left):
    fetched(clone).record(entries("a", version=version))
    clone.git("switch", "status")
    clone.git("rm", "status/a.yaml")
    clone.git("commit", "-m", "Tidy up")
    clone.git("switch", "main")
    assert fetched(clone).status.entries.keys() == left


@pytest.mark.parametrize("path", ["status/a.yaml", "status/loop/a.json"])
def test_a_newer_format_is_refused(clone, fetched, path):
    fetched(clone).record(entries("a"))
    edit_status(clone, path, lambda text: text.replace("format: 1", "format: 2").replace('t": 1', 't": 2'))
    with pytest.raises(CannotRun, match="newer reconciler"):
        fetched(clone)


def test_manifests_stay_until_nothing_is_rendered(clone, fetched):
    repository, entry = fetched(clone), entries("a")["a"]
    applied = replace(entry, state=replace(entry.state, rendered="digest"))
    repository.record({"a": replace(applied, rendered=({"kind": "Job"},))})
    repository.record({"a": applied})
    assert clone.git("show", "status:status/rendered/a.yaml") == "kind: Job"
    repository.record({"a": entry})
    assert clone.git("ls-tree", "status", "status/rendered") == ""


def test_history_has_every_transition_and_no_foreign_commit(clone, fetched):
    ids = [f"m{number}" for number in range(200)]
    repository = fetched(clone)
    repository.record(entries(*ids, status="pending", reason="Packing"))
    edit_status(clone, "status/m1.yaml", lambda text: text + "# note\n")
    repository.record(entries("m1"))
    assert [transition.submission_id for transition in repository.history()] == [*ids, "m1"]
    assert [transition.reason for transition in repository.history("m1")] == ["Packing", "Deployed"]
    assert repository.history("*") == []


def test_hostile_text_stays_in_its_cell(clone, fetched):
    fetched(clone).record(entries("a", model_repo="x|y\n# <script>[z](z)"))
    row = clone.git("show", "status:status/README.md").splitlines()[-1]
    assert (row.count("|"), row.count("["), row.count("<")) == (8, 1, 0)


def test_a_clone_that_no_loop_ran_on_shows_the_records_of_its_origin(clone, fetched, tmp_path):
    fetched(clone.bare()).record(entries("a"))
    with read_fleet(Context(clone.path, tmp_path / "state"), None, None) as (_, repository):
        assert repository.status.entries == entries("a")
