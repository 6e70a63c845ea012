import time
from functools import partial

import pytest

from reconciler.backends.kubernetes.client.events import Events
from reconciler.core.types.record import Record
from reconciler.faults import Outage, Terminal
from reconciler.notify import Change, github, slack
from reconciler.notify.outbox import CAPACITY, Outbox, Pace
from reconciler.notify.posting import post
from tests.cli.user import closed_port, until
from tests.notify.receivers import TOKEN, Receivers

ONE, TWO = "1" * 40, "2" * 40


def record(id="a", status="deployed", reason="Deployed", message="", commit=ONE, **more):
    fields = {"submission_id": id, "status": status, "reason": reason, "message": message, "source_commit": commit}
    return Record(stage=None, timestamp="2026-01-01T00:00:00Z", **fields, **more)


PENDING, FAILED = record(status="pending", reason="Gating"), record(status="failed", reason="TooSlow")
UNHEALTHY = record(status="pending", reason="Unhealthy", unhealthy="No answer.")


@pytest.fixture
def receivers():
    with Receivers() as running:
        yield running


def to_slack(receivers, warnings):
    return Outbox("slack", partial(slack.send, receivers.slack_url, "f"), Pace(CAPACITY, 0, 0), warnings.append)


def close(outbox, seconds=60):
    outbox.hurry()
    outbox.join(time.monotonic() + seconds)


@pytest.mark.parametrize(
    ("before", "after", "event"),
    [
        (None, PENDING, "progress"),
        (PENDING, record(), "deployed"),
        (record(), record(revision="b"), None),
        (record(), record(reason="Suspended"), "progress"),
        (PENDING, FAILED, "failed"),
        (FAILED, record(status="failed", reason="TooSlow", unhealthy="No answer."), "unhealthy"),
        (UNHEALTHY, record(reason="Recovered"), "recovered"),
        (UNHEALTHY, record(status="torndown", reason="TornDown"), "stopped"),
        (None, record(status="torndown", reason="TornDown"), "progress"),
    ],
)
def test_a_change_is_named_for_what_it_means(before, after, event):
    assert Change(before, after).event == event


def test_text_in_a_slack_message_can_mention_no_one():
    failed = record(status="failed", message="` <!channel> <@U1> <http://a.test|b> @here &\nlog")
    [line] = slack.message("f", [Change(None, failed)]).splitlines()
    assert line.count("`") == 6
    assert not any(part in line for part in ("<", ">", "@here", "& "))


def test_a_thousand_transitions_make_one_message_that_shows_the_failure(receivers):
    outbox = to_slack(receivers, [])
    outbox.put({n: Change(None, record(f"m{n}")) for n in range(999)} | {"a": Change(None, FAILED)})
    close(outbox)
    [message] = receivers.messages
    assert message.splitlines()[0] == "`f` 999 deployed, 1 failed"
    assert message.splitlines()[1].startswith("`a` failed (TooSlow) at 1111111")


@pytest.mark.parametrize("answer", [(503, {}), (429, {"Retry-After": "1"})])
def test_an_outage_is_sat_out(receivers, answer):
    receivers.script, warnings = [answer], []
    outbox = to_slack(receivers, warnings)
    outbox.put({"a": Change(None, record())})
    until(lambda: warnings)
    close(outbox)
    assert (receivers.messages, len(warnings)) == (["`f` `a` deployed at 1111111"], 1)


def test_a_refusal_is_reported_without_the_url_and_not_repeated(receivers):
    receivers.script, warnings = [(404, {})], []
    outbox = to_slack(receivers, warnings)
    outbox.put({"a": Change(None, record())})
    close(outbox)
    assert (warnings, outbox.dropped) == (["slack: it answers HTTP 404: . Check RECONCILER_SLACK_URL."], 1)


@pytest.mark.parametrize(
    ("url", "token"), [("no-scheme", "a"), ("{url}/\n", "a"), ("{url}", "a\nb"), ("{url}", "\N{FIRE}")]
)
def test_a_malformed_url_or_token_is_terminal(receivers, url, token):
    with pytest.raises(Terminal, match="the URL or the token is malformed"):
        post(url.format(url=receivers.url), {}, "", {"Authorization": token})


def test_a_receiver_that_is_down_is_an_outage():
    with closed_port() as url, pytest.raises(Outage, match=r"no answer \(ConnectError\)"):
        post(url, {}, "")


def test_a_receiver_that_hangs_holds_nothing_up_and_the_queue_stays_bounded(receivers):
    receivers.open.clear()
    outbox = to_slack(receivers, warnings := [])
    for n in range(CAPACITY + 5):
        outbox.put({n: Change(None, record())})
    assert (len(outbox), outbox.dropped) == (CAPACITY, 5)
    close(outbox, 0)
    assert warnings == [f"slack: {CAPACITY} notifications were not sent"]


def test_a_commit_gets_one_status_for_all_that_it_changed(receivers):
    records = [record(f"m{n}") for n in range(999)]
    records.append(record(status="failed", reason="TooSlow", message="\N{FIRE}\n" + "long " * 99))
    statuses = github.statuses("acme/fleet", [Change(None, each) for each in records], records)
    github.send(receivers.url, TOKEN, "f", statuses)
    [(commit, context, state, text)] = receivers.statuses
    assert (commit, context, state) == (ONE, "reconciler/f", "failure")
    assert text.startswith("1 of 1000 failed. a: TooSlow:")


def test_a_commit_that_was_overtaken_stops_waiting_and_one_that_failed_stays_failed():
    def told(before):
        after = record(commit=TWO)
        return [(s.commit, s.description) for s in github.statuses("acme/fleet", [Change(before, after)], [after])]

    assert told(PENDING) == [(ONE, "Superseded by a later commit"), (TWO, "a: deployed")]
    assert told(FAILED) == [(TWO, "a: deployed")]


def test_the_api_server_takes_an_event_for_any_id(site, cluster, namespace):
    Events(namespace, "f").create(record("a_"), "TooSlow", "x" * 5000, warning=True)
    [event] = cluster.list("Event", namespace)
    assert (event["involvedObject"]["name"], event["type"], event["reason"]) == ("a_", "Warning", "TooSlow")
