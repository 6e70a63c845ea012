import shutil
import socket
import traceback
from urllib.parse import quote

import psutil
import pytest

from reconciler.faults import Outage
from reconciler.git.clone.worktree import Checkout
from reconciler.git.plumbing.remote import Remote
from tests.git.clones import MODEL, entries
from tests.git.servers import git_daemon, git_http


def assert_works(repository):
    assert list(repository.desired(set(), False).submissions) == ["a"]
    repository.record(entries("a"))
    repository.fetch()
    assert repository.status.entries == entries("a")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("kind", ["path", "relative", "bare", "linked", "file", "shallow"])
def test_a_local_repository_is_read_and_written(clone, fetched, tmp_path, kind):
    clone.commit({"README.md": ""})
    clone.git("worktree", "add", "../linked")
    clone.git("clone", "--depth=1", clone.path.as_uri(), "../shallow")
    places = {"path": clone, "relative": "my fleet", "bare": clone.bare(), "file": clone.path.as_uri()}
    assert_works(fetched(places.get(kind, kind)))


def test_a_git_daemon_is_read_and_written_and_its_loss_is_an_outage(clone, fetched, tmp_path):
    clone.bare()
    with git_daemon(tmp_path) as url:
        assert_works(repository := fetched(f"{url}/fleet.git"))
    with pytest.raises(Outage, match="cannot read"):
        repository.fetch()
    assert list(repository.fleet.submissions) == ["a"]


@pytest.mark.parametrize("escaped", [True, False])
@pytest.mark.parametrize("password", ["sesame", "sesame@sesame", "sesame/sesame sesame"])
def test_a_credential_works_and_shows_nowhere(clone, fetched, tmp_path, git_config, caplog, password, escaped):
    clone.bare()
    caplog.set_level("DEBUG")
    git_config.write_text("[credential]\nhelper = store\n")
    written = quote(password, safe="") if escaped else password
    with git_http(tmp_path, "bot", password) as server:
        url = f"http://bot:{written}@{server.host}/fleet.git"
        assert_works(fetched(url))
        assert str(Remote.parse(url, tmp_path)) == f"http://{server.host}/fleet.git"
        for wrong in (url.replace("bot:", "bot:x"), url + "x", f"http://sesame@{server.host}/fleet.git"):
            with pytest.raises(Outage) as caught:
                fetched(wrong)
            assert "sesame" not in "".join(traceback.format_exception_only(caught.value))
    assert "sesame" not in caplog.text + repr(Remote.parse(url, tmp_path))
    assert not [path for path, data in contents(tmp_path).items() if b"sesame" in data]


def test_an_ssh_address_keeps_its_user(tmp_path):
    for url in ("ssh://git@localhost:22/fleet.git", "git@localhost:fleet.git"):
        assert str(Remote.parse(url, tmp_path)) == url


def test_git_never_prompts(clone, fetched, tmp_path, monkeypatch):
    clone.bare()
    dialog = tmp_path / "dialog"
    dialog.write_text("#!/bin/sh\necho bot\n")
    dialog.chmod(0o755)
    monkeypatch.setenv("SSH_ASKPASS", str(dialog))
    monkeypatch.delenv("GIT_ASKPASS", raising=False)
    with git_http(tmp_path, "bot", "bot") as server, pytest.raises(Outage, match="prompts disabled"):
        fetched(f"http://{server.host}/fleet.git")


def test_a_silent_remote_is_given_up(fetched, monkeypatch):
    monkeypatch.setattr("reconciler.git.plumbing.mirror.NETWORK_TIMEOUT_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(Outage, match="no answer"):
        fetched(f"http://127.0.0.1:{silent.getsockname()[1]}/fleet.git")


def test_a_lost_reply_makes_no_second_commit(clone, fetched, tmp_path):
    bare = clone.bare()
    with git_http(tmp_path, "bot", "secret") as server:
        server.lose_replies = True
        assert_works(fetched(f"http://bot:secret@{server.host}/fleet.git"))
    assert bare.git("rev-list", "--count", "status") == "1"


def test_a_hooks_variables_are_ignored_and_the_work_tree_is_untouched(clone, fetched, monkeypatch):
    bare = clone.bare()
    (clone.path / "submissions/ä b.yaml").write_text(MODEL)
    before = contents(clone.path)
    for name, path in {"DIR": "", "WORK_TREE": "..", "INDEX_FILE": "index", "OBJECT_DIRECTORY": "objects"}.items():
        monkeypatch.setenv(f"GIT_{name}", str(clone.path / ".git" / path))
    monkeypatch.setenv("GIT_QUARANTINE_PATH", str(clone.path))
    assert_works(fetched(bare))
    assert Checkout.find(bare.path) == Checkout(bare.path, f"{clone.path}/.")
    assert Checkout.find(bare.path).uncommitted() == []
    assert Checkout.find(clone.path / "submissions").uncommitted() == ["submissions/ä b.yaml"]
    assert contents(clone.path) == before


def test_a_persons_configuration_changes_nothing(clone, fetched, git_config):
    git_config.write_text("[push]\ngpgSign\n[log]\nfollow\nshowRoot=false\ndiffMerges=cc\n[color]\nui=always\n")
    assert_works(repository := fetched(clone))
    assert len(repository.history()) == 1


def test_no_process_is_left_after_close(clone, fetched):
    before = psutil.Process().children(recursive=True)
    assert_works(repository := fetched(clone))
    repository.close()
    assert set(psutil.Process().children(recursive=True)) <= set(before)


def test_lock_files_left_by_a_kill_are_cleared(clone, fetched, tmp_path):
    assert_works(fetched(clone))
    for path in contents(tmp_path / "state/mirror"):
        if "objects" not in path.parts:
            path.with_name(f"{path.name}.lock").touch()
    clone.commit({})
    assert_works(fetched(clone))


@pytest.mark.parametrize("running", [True, False])
@pytest.mark.parametrize("part", ["HEAD", "config", "refs", "objects", "everything"])
def test_a_damaged_mirror_is_fetched_anew(clone, fetched, tmp_path, part, running):
    assert_works(repository := fetched(clone))
    for path in contents(tmp_path / "state/mirror"):
        if part in path.parts:
            path.unlink()
            path.write_text("[damaged")
    if part == "everything":
        shutil.rmtree(tmp_path / "state")
    assert_works(repository if running else fetched(clone))
