"""What the loop relies on in a repository and a store, of the real ones and of those in memory."""

from contextlib import closing

import pytest

from reconciler.core.placement import Placement
from reconciler.core.types.artifact import Manifest, Model
from reconciler.faults import Terminal
from reconciler.git.plumbing.remote import Remote
from reconciler.git.repository import Repository
from reconciler.packing.transfer import from_bytes
from reconciler.store import open_artifact, open_store
from reconciler.store.delivery import Delivery
from tests.controller.memory import MemoryStore, manifest_of
from tests.git.clones import MODEL, Clone, entries
from tests.simulation.repository import MemoryRemote, MemoryRepository
from tests.store.places import KEY, OTHER, Killed, kill

A, B, SETTINGS = "submissions/a.yaml", "submissions/b.yaml", "reconciler.yaml"
TINY = Model("acme/tiny", "a" * 40, None, 1)


class GitRemote:
    def __init__(self, path):
        path.mkdir()
        self._clone = Clone(path)
        self._clone.git("init", "-b", "main")

    def commit(self, files, rewind=0):
        if rewind:
            self._clone.git("reset", "--hard", f"HEAD~{rewind}")
        return self._clone.commit(files)

    def revert(self):
        self._clone.git("revert", "--no-edit", "HEAD")
        return self._clone.git("rev-parse", "HEAD")

    def lose_status(self):
        self._clone.git("branch", "-D", "status")


@pytest.fixture(params=["memory", "git"])
def pair(request, tmp_path):
    if request.param == "memory":
        remote = MemoryRemote()
        yield remote, MemoryRepository(remote)
        return
    remote = GitRemote(tmp_path / "fleet")
    with closing(Repository(tmp_path / "mirror.git", Remote(str(tmp_path / "fleet")))) as repository:
        yield remote, repository


def desired(repository, live=(), allow_prune=False):
    repository.fetch()
    return repository.desired(set(live), allow_prune)


def test_a_source_commit_is_where_the_effective_submission_last_changed(pair):
    remote, repository = pair
    first = remote.commit({A: MODEL})
    second = remote.commit({A: f"# A comment\n{MODEL}", B: "{"})
    found = desired(repository)
    assert (found.submissions.keys(), found.broken.keys()) == ({"a"}, {"b"})
    assert found.source_commits == {"a": first, "b": second}

    deletion = remote.commit({A: None})
    assert repository.tip == second
    gone = desired(repository, "a")
    assert (gone.versions["a"], gone.source_commits["a"]) == ("absent", deletion)
    revert = remote.revert()
    assert (desired(repository).versions, desired(repository).source_commits["a"]) == (found.versions, revert)


def test_records_outlast_a_force_push_and_go_with_their_branch(pair):
    remote, repository = pair
    remote.commit({A: MODEL})
    dropped = remote.commit({B: MODEL})
    written = entries("b", version=desired(repository).versions["b"], source_commit=dropped)
    repository.record(entries("a"))
    repository.record(written)
    assert repository.status.entries == entries("a") | written
    assert repository.status.placement == Placement.of(repository.settings)

    remote.commit({B: f"{MODEL}\n"}, rewind=1)
    assert (desired(repository).source_commits["b"], repository.status.entries["b"]) == (dropped, written["b"])
    remote.lose_status()
    repository.fetch()
    assert (repository.status.entries, repository.status.placement) == ({}, None)


def test_pruning_is_released_by_the_flag_or_by_a_commit_in_the_history(pair):
    remote, repository = pair
    remote.commit({A: MODEL, B: MODEL})
    allowed = remote.commit({A: None})
    remote.commit({B: None, SETTINGS: f"prune: {{allow: '{allowed}'}}"})
    assert desired(repository, "ab").released == {"a"}
    assert desired(repository, "ab", allow_prune=True).released == {"a", "b"}
    remote.commit({A: None, B: None, SETTINGS: f"prune: {{allow: '{allowed}'}}"}, rewind=2)
    assert desired(repository, "ab").released == set()


def test_invalid_settings_are_an_error_and_not_an_empty_fleet(pair):
    remote, repository = pair
    remote.commit({A: MODEL, SETTINGS: "name: ["})
    with pytest.raises(Terminal) as refusal:
        desired(repository)
    assert refusal.value.reason == "InvalidSettings"


@pytest.mark.parametrize("kind", ["memory", "folder"])
def test_a_store_lists_what_is_finished_and_what_is_not_and_deletes_either(kind, tmp_path):
    store = MemoryStore() if kind == "memory" else open_store(str(tmp_path / "store"))
    assert (store.list(), store.uri(KEY) == store.uri(OTHER)) == ({}, False)
    if kind == "memory":
        store.artifacts |= {KEY: manifest_of(TINY), OTHER: None}
    else:
        delivery = Delivery("goal", [from_bytes("weights", b"1")], lambda files: Manifest(TINY, "none", files))
        open_artifact(store.uri(KEY)).write(delivery)
        with pytest.raises(Killed):
            open_artifact(store.uri(OTHER)).write(Delivery("goal", [from_bytes("weights", b"1")], lambda _: kill()))
    listed = store.list()
    for key, left in ((OTHER, {KEY}), (OTHER, {KEY}), (KEY, set())):
        store.delete(key)
        assert store.list().keys() == left
    assert (listed[KEY].model, listed[OTHER]) == (TINY, None)
