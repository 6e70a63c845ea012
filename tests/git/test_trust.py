import subprocess

import pytest

from reconciler.controller.doctor import examine
from reconciler.controller.state_directory import StateDirectory
from reconciler.faults import Outage, Terminal
from reconciler.git.plumbing.remote import Remote
from tests.git.clones import MODEL, entries


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("the keys")
    for name, passphrase in (("ana", ""), ("stranger", ""), ("loop", ""), ("locked", "sesame")):
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-a", "1", "-N", passphrase, "-f", folder / name], check=True)
    return folder


@pytest.fixture
def signers(keys, tmp_path, monkeypatch):
    path = tmp_path / "signers"
    path.write_text("".join(f"{name} {(keys / f'{name}.pub').read_text()}" for name in ("ana", "loop")))
    monkeypatch.setenv("RECONCILER_ALLOWED_SIGNERS", str(path))
    return path


@pytest.fixture
def sign(clone, keys):
    def sign(files, key="ana"):
        clone.commit(files)
        clone.git("-c", "gpg.format=ssh", "commit", "--amend", "--allow-empty", "--no-edit", f"-S{keys / key}")
        return clone.git("rev-parse", "HEAD")

    return sign


def test_an_unsigned_tip_is_refused_until_a_signed_commit_follows(clone, fetched, signers, sign):
    trusted, repository = sign({}), fetched(clone)
    unsigned = clone.commit({"submissions/a.yaml": None})
    with pytest.raises(Terminal, match=f"{unsigned[:12]} is not signed"):
        repository.fetch()
    assert (repository.tip, list(repository.fleet.submissions)) == (trusted, ["a"])
    assert sign({}) == fetched(clone).tip


def test_a_key_counts_only_while_it_is_in_the_file(clone, fetched, signers, sign):
    sign({})
    repository = fetched(clone)
    signers.write_text("")
    with pytest.raises(Terminal, match="no good signature"):
        repository.fetch()
    signers.unlink()
    with pytest.raises(Outage, match="RECONCILER_ALLOWED_SIGNERS"):
        repository.fetch()


def test_a_strangers_key_is_refused_whatever_git_is_configured_to_trust(
    clone, fetched, signers, sign, keys, git_config
):
    sign({"signers": f"stranger {(keys / 'stranger.pub').read_text()}"}, "stranger")
    git_config.write_text(f'[gpg "ssh"]\nallowedSignersFile = "{clone.path}/signers"\n')
    with pytest.raises(Terminal, match="no good signature"):
        fetched(clone)


def test_an_unsigned_commit_cannot_redirect_the_source(clone, fetched, signers, sign):
    clone.git("branch", "old", sign({}))
    clone.commit({"reconciler.yaml": "git: {branch: old}"})
    with pytest.raises(Terminal, match='the branch "main" is refused'):
        fetched(clone)
    # Invalid settings fall back on earlier ones.
    assert sign({"reconciler.yaml": "git: ["}) == fetched(clone).tip


def test_the_branch_that_signed_settings_name_must_be_signed_too(clone, fetched, signers, sign):
    clone.git("branch", "live")
    sign({"reconciler.yaml": "git: {branch: live}"})
    with pytest.raises(Terminal, match='the branch "live" is refused'):
        fetched(clone)


def test_a_status_commit_neither_blocks_its_branch_nor_vouches_for_it(clone, fetched, signers, sign, keys, monkeypatch):
    monkeypatch.setenv("RECONCILER_SIGNING_KEY", str(keys / "loop"))
    sign({"reconciler.yaml": "git: {status_branch: main}"})
    repository = fetched(bare := clone.bare())
    repository.record(entries("a"))
    assert fetched(bare).tip == repository.status.commit

    clone.git("pull", "origin", "main")
    unsigned = clone.commit({"submissions/b.yaml": MODEL})
    clone.git("push", "origin", "main")
    repository.record(entries("c"))
    assert bare.git("rev-parse", "main^") == unsigned
    with pytest.raises(Terminal, match=f"{unsigned[:12]} is not signed"):
        repository.fetch()


def test_status_commits_are_signed_in_the_loops_name(clone, fetched, signers, sign, keys, monkeypatch):
    sign({})
    monkeypatch.setenv("RECONCILER_SIGNING_KEY", str(keys / "loop"))
    monkeypatch.setenv("GIT_AUTHOR_NAME", "whoever ran the hook")
    repository = fetched(clone)
    repository.record(entries("a"))
    repository.record(entries("b"))
    log = clone.git("-c", f"gpg.ssh.allowedSignersFile={signers}", "log", "--format=%G? %GS %an %s", "status")
    assert log.splitlines() == [f"G loop reconciler {id}: deployed" for id in "ba"]
    assert [each.submission_id for each in repository.history()] == ["a", "b"]


@pytest.mark.parametrize("key", ["locked", "absent"])
def test_a_key_that_cannot_sign_pushes_nothing(clone, fetched, keys, monkeypatch, key):
    monkeypatch.setenv("RECONCILER_SIGNING_KEY", str(keys / key))
    with pytest.raises(Outage, match="RECONCILER_SIGNING_KEY"):
        fetched(clone).record(entries("a"))
    assert clone.git("branch", "--list", "status") == ""


def test_doctor_tries_both_keys(clone, signers, sign, keys, tmp_path, monkeypatch):
    def verdicts(key):
        monkeypatch.setenv("RECONCILER_SIGNING_KEY", str(keys / key))
        checks = examine(StateDirectory(tmp_path / "state", Remote(str(clone.path)), clone.path), None)
        return {check.check: check.status for check in checks}

    assert verdicts("loop")["git read"] == "fail"
    sign({})
    assert verdicts("loop").items() >= {"git signers": "ok", "git signing": "ok"}.items()
    assert verdicts("locked")["git signing"] == "fail"
