"""What the release stored, opened through the commands of this version."""

import json
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from tests.cli.user import User
from tests.stored.release import FORMAT1

VOTE = "winner,loser\nchat,base\n"


@pytest.fixture
def user(tmp_path):
    user = User(tmp_path)
    user.env["RECONCILER_STATE_DIR"] = str(tmp_path / "state")
    user.git("init", "--quiet", "--initial-branch=main")
    return user


@pytest.fixture
def machine(user):
    """The repository and the store of the fleet that ran on the local backend."""
    stream = (FORMAT1 / "machine/repository.fast-export").read_bytes()
    subprocess.run(["git", "fast-import", "--quiet"], cwd=user.folder, input=stream, check=True)
    user.git("reset", "--quiet", "--hard", "main")
    shutil.copytree(FORMAT1 / "machine/state/store", user.scratch / "state/store")
    return user


@pytest.fixture
def database(user):
    commit_branches(user, "local")
    (user.scratch / "state").mkdir()
    return shutil.copyfile(FORMAT1 / "battles/arena.db", user.scratch / "state/arena.db")


def commit_branches(user, name):
    user.git("switch", "--quiet", "--orphan", "status")
    shutil.copytree(FORMAT1 / name / "status", user.folder / "status")
    user.commit()
    user.git("switch", "--quiet", "--orphan", "main")
    shutil.copytree(FORMAT1 / name / "source", user.folder, dirs_exist_ok=True)
    user.commit()


def without_additions(value, old):
    """A later version may print more keys."""
    if isinstance(value, dict) and isinstance(old, dict):
        return {key: without_additions(value[key], old[key]) for key in value if key in old}
    if isinstance(value, list) and isinstance(old, list) and len(value) == len(old):
        return list(map(without_additions, value, old))
    return value


def assert_prints_as_before(user, command, name):
    before = json.loads((FORMAT1 / name / f"printed/{command}.json").read_bytes())
    done = user(command, "--format=json")
    assert (without_additions(json.loads(done.stdout), before), done.stderr) == (before, "")


@pytest.mark.parametrize("name", ["local", "kubernetes", "cluster"])
def test_every_record_reads_as_before_and_no_file_looks_changed(user, name):
    commit_branches(user, name)
    assert_prints_as_before(user, "status", name)
    assert "not yet seen" not in user("status").stderr


def test_the_audit_log_reads_as_before(machine):
    assert_prints_as_before(machine, "history", "machine")
    assert_prints_as_before(machine, "status", "machine")


def test_artifacts_match_their_manifests(machine):
    for id in ("chat", "judge"):
        assert "match the manifest" in machine("verify", id).stdout


def test_of_the_releases_store_only_an_abandoned_draft_is_an_orphan(machine):
    shutil.copytree(FORMAT1 / "drafts/folder", machine.scratch / "state/store/demo" / ("d" * 24))
    orphans = json.loads(machine("gc", "--dry-run", "--format=json").stdout)
    assert [(orphan["key"], orphan["bytes"]) for orphan in orphans] == [("d" * 24, None)]


def test_a_pack_job_goes_on_from_the_releases_draft(user):
    """The release was packing these weights in FP8 when it was killed."""
    chat = next(
        record
        for record in json.loads((FORMAT1 / "machine/printed/status.json").read_bytes())
        if record["submission_id"] == "chat"
    )
    store = FORMAT1 / "machine/state/store/demo"
    previous = json.loads((FORMAT1 / "machine/state/live/addresses/chat.json").read_bytes())["previous_artifact"]
    model = shutil.copytree(store / previous, user.scratch / "models/acme/micro")
    (model / "reconciler-manifest.json").unlink()
    target = shutil.copytree(FORMAT1 / "drafts/folder", user.scratch / "packed")
    written = (target / "model.safetensors").stat().st_mtime_ns

    user("pack", "acme/micro", f"--folder={user.scratch / 'models'}", "--quantization=fp8", f"--to={target}")
    weights, finished = target / "model.safetensors", store / chat["artifact"]["key"] / "model.safetensors"
    assert (weights.stat().st_mtime_ns, weights.read_bytes()) == (written, finished.read_bytes())


def test_votes_are_exported_and_rated_as_before_and_more_can_be_added(user, database):
    for format in ("csv", "jsonl"):
        user("battles", "export", user.scratch / f"export.{format}")
        before = FORMAT1 / f"battles/printed/export.{format}"
        assert (user.scratch / f"export.{format}").read_bytes() == before.read_bytes()
    assert_prints_as_before(user, "leaderboard", "battles")

    (user.scratch / "vote.csv").write_text(VOTE)
    assert "Imported 1 vote" in user("battles", "import", user.scratch / "vote.csv").stdout


@pytest.mark.parametrize("journal", ["wal", "delete"])
def test_a_database_of_a_newer_version_is_reported_and_left_as_it_is(user, database, journal):
    with closing(sqlite3.connect(database, isolation_level=None)) as connection:
        connection.execute("UPDATE alembic_version SET version_num = 'from_the_future'")
        connection.execute(f"PRAGMA journal_mode = {journal}")
    before = database.read_bytes()
    (user.scratch / "vote.csv").write_text(VOTE)

    for command in (["leaderboard"], ["battles", "export"], ["battles", "import", user.scratch / "vote.csv"]):
        assert "from_the_future, from a newer reconciler" in " ".join(user(*command, expect=2).stderr.split())
        assert database.read_bytes() == before
