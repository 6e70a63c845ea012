"""The two comments on a pull request: the action's plan, and the loop's outcome."""

from dataclasses import replace

import pytest

from reconciler.cli.authoring.comment import MARKER
from reconciler.notify import Change, outcomes
from reconciler.notify.pull_requests import PullRequests
from tests.cli.user import User
from tests.controller.memory import STRESS
from tests.notify.receivers import READ_ONLY, TOKEN, Receivers
from tests.notify.test_receivers import FAILED, ONE, PENDING, TWO, record

STRANGER = {"login": "stranger", "type": "User"}


@pytest.fixture
def github():
    with Receivers() as receivers:
        yield receivers


@pytest.fixture
def comment(github, tmp_path):
    def run(text, token=TOKEN):
        (user.folder / "plan.md").write_text(text)
        variables = {"GITHUB_TOKEN": token, "GITHUB_REPOSITORY": "acme/fleet", "GITHUB_API_URL": github.url}
        return user("comment", "plan.md", "--pull-request=7", **variables).stdout

    user = User(tmp_path)
    return run


@pytest.mark.parametrize("login", [None, "deployer"])
def test_one_comment_is_kept_and_a_strangers_copy_of_the_marker_is_left_alone(github, comment, login):
    github.user = {"login": login, "type": "User"} if login else github.user
    github.comments += [{"id": number, "body": MARKER, "user": STRANGER} for number in range(120)]
    comment("First")
    comment("Second")
    assert [each["body"] for each in github.comments] == [MARKER] * 120 + [f"{MARKER}\nSecond"]


def test_a_fork_gets_no_comment_and_no_error(github, comment):
    assert "only in the job's summary" in comment("Plan", READ_ONLY)
    assert github.comments == []


def test_a_long_plan_loses_its_manifests_and_leaves_no_fence_open(github, comment):
    comment("## Plan\n\n| a |\n\n<details>\n```diff\n" + "+ line\n" * 20_000 + "```\n")
    assert github.comments[0]["body"] == f"{MARKER}\n## Plan\n\n| a |\n\nThe rest is in the job's summary.\n"


def test_a_commit_has_an_outcome_once_nothing_of_it_is_under_way_and_a_later_crash_is_none():
    def settled(change, *others):
        return bool(outcomes.outcomes([change], [change.after, *others]))

    waiting = record("routes/chat", status="pending", reason="WaitingForTarget")
    assert settled(Change(PENDING, record()))
    assert not settled(Change(PENDING, record()), waiting)
    assert settled(Change(PENDING, FAILED), waiting)
    assert not settled(Change(record(), FAILED))


def test_the_outcome_is_one_comment_with_figures_however_often_and_for_however_many_commits(github):
    good = replace(record(), gates={"stress": STRESS, "eval": {"summary": "It passed 11 of 12 cases."}})
    bad = record("b", status="failed", reason="Regressed", message="@team ```\n# reply", commit=TWO)
    github.merged = {ONE, TWO}
    for each in (good, good, bad, bad, record("pushed", commit="3" * 40)):
        outcome = outcomes.Outcome(each.source_commit, (each,))
        outcomes.send(PullRequests(github.url, TOKEN, "acme/fleet", ""), "prod", outcome)
    [body] = [each["body"] for each in github.comments]
    assert (body.count("###"), "pushed" in body) == (2, False)
    assert all(part in body for part in ("p50 0.5 s", "It passed 11 of 12 cases.", "````\n@team ```\n# reply\n````"))
