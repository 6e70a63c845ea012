import os

import pytest

from reconciler.faults import Outage, Terminal
from reconciler.spec.fleet import File
from reconciler.spec.loading.loader import load_settings
from tests.git.clones import MODEL, entries


def source_commits(repository, *live):
    repository.fetch()
    return repository.desired(set(live), False).source_commits


def test_the_default_branch_may_have_any_name_even_if_head_names_another(clone, fetched):
    clone.git("branch", "-m", "trunk")
    bare = clone.bare()
    bare.git("symbolic-ref", "HEAD", "refs/heads/master")
    assert fetched(clone).tip == fetched(bare).tip == clone.git("rev-parse", "trunk")


def test_no_commit_yet_is_no_empty_fleet(clone, fetched):
    clone.git("init", "../new")
    with pytest.raises(Outage, match="no commit yet"):
        fetched("new")


def test_a_detached_head_and_a_force_push_are_followed(clone, fetched):
    repository = fetched(clone)
    clone.git("checkout", "--detach")
    clone.git("commit", "--amend", "-m", "Rewritten")
    assert source_commits(repository) == {"a": clone.git("rev-parse", "HEAD")}
    clone.git("checkout", "-B", "main")
    assert source_commits(repository) == {"a": clone.git("rev-parse", "HEAD")}


def test_the_branch_in_the_settings_wins_over_the_one_checked_out(clone, fetched):
    tip = clone.commit({"reconciler.yaml": "git: {branch: main}"})
    clone.git("switch", "-c", "feature")
    clone.commit({"submissions/a.yaml": None})
    assert fetched(clone).tip == tip


@pytest.mark.parametrize("switch", ["-c feature", "--detach", "--orphan pages", "status"])
def test_another_branch_checked_out_is_no_empty_fleet(clone, fetched, switch):
    fetched(clone).record(entries("a"))
    clone.git("switch", *switch.split())
    clone.git("rm", "-r", "--ignore-unmatch", "submissions")
    clone.commit({"index.html": ""})
    for branch in (None, "status"):
        with pytest.raises(Outage, match="holds no submissions"):
            fetched(clone, branch)
    assert list(fetched(clone, "main").fleet.submissions) == ["a"]


@pytest.mark.parametrize("branch", ["main", "trunk"])
def test_deleting_the_last_file_empties_the_fleet(clone, fetched, branch):
    clone.git("branch", "-M", branch)
    fetched(clone).record(entries("a"))
    deleted = clone.commit({"submissions/a.yaml": None})
    clone.commit({})
    assert source_commits(fetched(clone)) == {"a": deleted}


def test_source_commit_is_where_the_effective_submission_changed(clone, fetched):
    first = clone.git("rev-parse", "HEAD")
    repository = fetched(clone)
    b = clone.commit({"submissions/b.yaml": MODEL + "reward_model: a\nquantization: fp8\n"})
    clone.commit({"submissions/a.yaml": None, "submissions/team/a.yml": MODEL})
    clone.commit({"submissions/b.yaml": "# why\n" + MODEL + "reward_model: a\nquantization: fp8\n"})
    clone.git("switch", "-c", "feature")
    clone.commit({"submissions/c.yaml": MODEL})
    clone.git("switch", "main")
    clone.git("merge", "--no-ff", "--no-edit", "feature")
    merge = clone.git("rev-parse", "HEAD")
    clone.commit({"reconciler.yaml": "loop: {retries: 1}"})
    assert source_commits(repository) == {"a": first, "b": b, "c": merge}
    defaults = clone.commit({"reconciler.yaml": "defaults: {quantization: fp8}"})
    assert source_commits(repository) == {"a": defaults, "b": b, "c": defaults}
    deleted = clone.commit({"submissions/team/a.yml": None})
    clone.commit({"README.md": ""})
    assert source_commits(repository, "a") == {"a": deleted, "b": deleted, "c": defaults}


def test_odd_names_huge_files_and_links_are_broken_and_can_be_recorded(clone, fetched):
    names = ['q"x', "new\nline", "tab\t", "ü ber", os.fsdecode(b"\xff"), ":*", "x" * 240]
    (clone.path / "submissions/link.yaml").symlink_to("a.yaml")
    files = {f"submissions/{name}.yaml": MODEL for name in names}
    tip = clone.commit(files | {"submissions/huge.yaml": MODEL + "#" * 5_000_000})
    repository = fetched(clone)
    desired = repository.desired(set(), False)
    assert list(desired.submissions) == ["a"]
    assert [desired.source_commits[id] for id in desired.broken] == [tip] * (len(names) + 2)
    repository.record(entries(*desired.broken))
    assert repository.status.entries.keys() == desired.broken.keys() == {t.submission_id for t in repository.history()}


def test_invalid_settings_stop_the_loop_and_hide_no_record(clone, fetched):
    clone.commit({"reconciler.yaml": "git: {status_branch: records}"})
    fetched(clone).record(entries("a"))
    clone.commit({"reconciler.yaml": "git: {status_branch: records"})
    repository = fetched(clone)
    assert repository.status.entries == entries("a")
    with pytest.raises(Terminal, match=r"reconciler\.yaml:"):
        repository.desired(set(), False)


def test_prune_allow_releases_those_absent_at_a_commit_of_the_source_branch(clone, fetched):
    repository = fetched(clone)
    repository.record(entries("a", "b"))
    clone.commit({"submissions/b.yaml": MODEL})
    without_a = clone.commit({"submissions/a.yaml": None})
    for allow, released in {without_a[:10]: {"a"}, "0123abc": set(), repository.status.commit: set()}.items():
        clone.commit({"reconciler.yaml": f'prune: {{allow: "{allow}"}}'})
        repository.fetch()
        assert repository.desired(set(), False).released == released
    assert repository.desired(set(), True).released == {"a", "b"}


@pytest.mark.parametrize("field", ["branch", "status_branch"])
def test_branch_names_that_git_refuses_are_refused(field):
    def accepted(name):
        return load_settings(File("reconciler.yaml", f'git: {{{field}: "{name}"}}'.encode()))[0] is not None

    assert not [*filter(accepted, ["a..b", "a//b", "a/", "a.", "a/.b", "a.lock", "a.lock/b", "HEAD", "-a", "a b"])]
    assert all(map(accepted, ["main", "release/v1.2", "a.locked", "HEADS", "a./b"]))
