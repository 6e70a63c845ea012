from contextlib import ExitStack, closing

import pytest

from reconciler.git.plumbing.remote import Remote
from reconciler.git.repository import Repository
from tests.git.clones import MODEL, Clone


@pytest.fixture(autouse=True)
def git_config(tmp_path, monkeypatch):
    """Empty, so that no test has a configured author."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    return tmp_path / "gitconfig"


@pytest.fixture
def clone(tmp_path):
    clone = Clone(tmp_path / "my fleet")
    clone.path.mkdir()
    clone.git("init", "-b", "main")
    clone.commit({"submissions/a.yaml": MODEL})
    return clone


@pytest.fixture
def fetched(tmp_path):
    """Opens and fetches a repository."""
    with ExitStack() as opened:

        def fetched(where, branch=None, mirror="mirror"):
            remote = Remote.parse(str(getattr(where, "path", where)), tmp_path)
            repository = opened.enter_context(closing(Repository(tmp_path / "state" / mirror, remote, branch)))
            repository.fetch()
            return repository

        yield fetched
