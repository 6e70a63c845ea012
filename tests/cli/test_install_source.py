import json

import pytest

from reconciler.cli.authoring.install_source import checked_source, obstacle, recorded_source

GIT = {"vcs_info": {"vcs": "git", "commit_id": "abc", "requested_revision": "main"}}


@pytest.mark.parametrize(
    ("record", "source"),
    [
        ({"url": "https://t0ken@git.test/a/b.git", **GIT}, "git+https://git.test/a/b.git@abc"),
        ({"url": "https://git.test:8443/a/b", **GIT}, "git+https://git.test:8443/a/b@abc"),
        ({"url": "ssh://git@git.test/a", "subdirectory": "x", **GIT}, "git+ssh://git@git.test/a@abc#subdirectory=x"),
        ({"url": "https://a.test/r.whl", "archive_info": {"hashes": {"sha256": "1"}}}, "https://a.test/r.whl#sha256=1"),
    ],
)
def test_the_default_source_is_exactly_what_was_installed(record, source):
    assert recorded_source(json.dumps(record)) == source
    assert obstacle(source) is None


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("git+https://bot:pa/ss@git.test/a/b@v1", "git+https://git.test/a/b@v1"),
        ("git+https://bot:p@ss@git.test/a/b@v1", "git+https://git.test/a/b@v1"),
        ("git+ssh://bot:pass@git.test/a/b@v1", "git+ssh://git.test/a/b@v1"),
        ("reconciler @ git+ssh://git@git.test/a/b@v1", "reconciler @ git+ssh://git@git.test/a/b@v1"),
        ("https://a.test/r.zip?sha=1&private_token=x", "https://a.test/r.zip?sha=1"),
    ],
)
def test_a_credential_is_left_out_and_the_rest_is_kept(given, kept):
    assert checked_source(given) == kept


def test_a_copy_from_an_index_gets_no_guessed_address():
    assert recorded_source(None) == ""
    assert "does not record" in obstacle("")


def test_only_a_path_outside_the_fleet_is_out_of_a_runners_reach():
    assert all(obstacle(source) for source in ("/opt/r", "~/r", "../r", "file:///r", "git+file:///r@abc"))
    assert obstacle("./vendor/reconciler.whl") is None
