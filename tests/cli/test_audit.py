"""`status` and `history` for routes, updates and pull requests, over what the real controller has committed."""

import json
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from tests.cli.user import User
from tests.controller.memory import HANGS
from tests.controller.rig import MemoryRig


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    """A merged pull request has added a and its route. An update of a to other weights is under way."""
    user = User(tmp_path_factory.mktemp("audit"))
    with closing(MemoryRig(user.scratch / "rig")) as rig:
        rig.git("switch", "--create", "topic")
        rig.write({"submissions/a.yaml": "model_repo: acme/tiny", "routes/chat.yaml": "to: a"})
        trailers = "Add a\n\nCo-authored-by: helper <helper@example.org>"
        rig.git("commit", "--amend", "--author=writer <writer@example.org>", "-m", trailers)
        rig.git("switch", "main")
        rig.git(
            "merge",
            "--no-ff",
            "topic",
            "-m",
            "Merge pull request #12 from x/topic\n\nReviewed-by: reader <r@example.org>",
        )
        rig.settle()
        rig.backend.workload_fate = lambda plan: HANGS
        rig.submit("a", model_repo="acme/other", quantization="fp8")
        rig.reach("Starting")
    user.folder = rig.work
    return user


@pytest.mark.parametrize("options", [[], ["--at=0s"]])
def test_status_describes_what_takes_traffic_and_lists_the_routes(user, options):
    submissions, routes, note = user("status", *options).stdout.split("\n\n")
    assert submissions.splitlines()[1].split()[:5] == ["a", "pending", "Starting", "acme/tiny", "none"]
    assert routes.splitlines()[1].split()[:4] == ["chat", "deployed", "-", "a"]
    assert [line.split()[1] for line in note.splitlines()[1:]] == ["acme/tiny", "acme/other"]
    assert "Pending:" in note.splitlines()[2]


def test_json_lists_routes_only_when_asked(user):
    def listed(*options):
        return json.loads(user("status", "--format=json", *options).stdout)

    assert [each["submission_id"] for each in listed()] == ["a"]
    assert listed("--routes") == listed("chat") == listed("routes/chat")
    assert listed("chat")[0]["split"]["stable"] == {"a": 100}
    assert "is a route" in user("logs", "chat", expect=2).stderr


def test_history_names_who_wrote_reviewed_and_merged(user):
    last = json.loads(user("history", "chat", "--format=json").stdout)[-1]
    assert (last["author"], last["pull_request"], last["traffic"]) == ("author", 12, "a")
    assert last["authors"] == ["writer <writer@example.org>", "helper <helper@example.org>"]
    assert last["reviewed_by"] == ["reader <r@example.org>"]
    assert "#12  author  writer, helper  reader" in user("history", "a").stdout


def test_on_is_one_day_in_utc(user):
    first = json.loads(user("history", "--format=json").stdout)[0]
    day = datetime.fromisoformat(first["timestamp"]).astimezone(UTC).date()
    assert json.loads(user("history", f"--on={day}", "--format=json", TZ="Pacific/Kiritimati").stdout)[0] == first
    assert user("history", f"--on={day - timedelta(1)}").stdout == "No transition in that time.\n"
    assert "Give a date" in user("history", "--on=03/01/2026", expect=2).stderr
