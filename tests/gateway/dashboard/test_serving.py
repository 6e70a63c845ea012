"""Which models a browser shows as serving, asleep or down, and how it finds and sorts them."""

import re
from dataclasses import replace

import msgspec
import pytest
from playwright.sync_api import expect

from reconciler.checks.gates.evaluation.verdict import Evaluation, FailedCase
from reconciler.core.types.state import Incident
from tests.gateway.dashboard.stage import Stage, adapter_of, entry_of
from tests.gateway.dashboard.test_pages import MARKUP, ids, region, row_of, shows_markup_as_text
from tests.gateway.scripted import Scripted

CASES = (FailedCase("refund", "Can I?", 'contains "yes"', f"no {MARKUP}", "yes"), FailedCase("vat", "?", "is JSON", ""))


@pytest.fixture(scope="module")
def front(tmp_path_factory, haste):
    stage, hung = Stage(tmp_path_factory.mktemp("stage")), entry_of("hung")
    hung = replace(hung, state=replace(hung.state, incident=Incident("hung", 1, 1, "It hangs.", True, 0)))
    tones = [adapter_of(entry_of(f"tone_v{n}"), "acme/base", replicas=0, max_replicas=2) for n in (2, 10)]
    figures = msgspec.to_builtins(Evaluation(9, 7, 7 / 9, "It is worse.", lost=1, won=0, failures=CASES))
    worse = entry_of(
        "worse", "failed", stage="gate", reason="Regressed", message="It is worse.", gates={"eval": figures}
    )
    stage.submit("hung", "tone_v2", "tone_v10", "worse")
    stage.record(hung, *tones, worse)
    with Scripted() as server:
        stage.serve(server.url, hung, *tones)
        stage.note("shared-base", "asleep")
        with stage.gateway() as front:
            yield front


def test_a_server_that_stops_answering_is_down_with_no_loop_running_and_fights_no_battle(visit, tmp_path):
    stage, entries = Stage(tmp_path), [entry_of(id) for id in "abc"]
    stage.submit(*"abc")
    stage.record(*entries)
    with Scripted() as server, Scripted() as doomed, stage.gateway() as front:
        stage.serve(server.url, *entries[:2])
        stage.serve(doomed.url, entries[2])
        page = visit(front)
        expect(page.get_by_text("3 of 3 submissions serving")).to_be_visible()
        doomed.is_ready = False
        expect(row_of(page, "c")).to_contain_text("down")
        for _ in range(10):
            front.http.post("/v1/battles", json={"messages": [{"role": "user", "content": "Hi"}]}).raise_for_status()
        assert doomed.asked == []
        doomed.is_ready = True
        expect(row_of(page, "c")).to_contain_text("serving")

        doomed.kill()
        expect(page.get_by_text("2 of 3 submissions serving locally · 1 down")).to_be_visible()
        expect(ids(page)).to_have_text(["c", "a", "b"])
        condition = front.http.get("/dashboard/data/condition").json()
        assert condition["down"] == [{"id": "c", "task": "generate", "why": "Its server cannot be reached."}]
        assert condition["contenders"] == 2


def test_a_sleeper_is_neither_serving_nor_down_and_its_workload_shows_its_adapters(visit, front):
    page = visit(front)
    expect(page.get_by_text("0 of 4 submissions serving locally · 1 down · 2 asleep")).to_be_visible()
    expect(region(page, "Workloads").locator("tbody tr")).to_have_text(
        re.compile("acme/base.*asleep.*tone_v2, tone_v102 adapters of this base0 to 2")
    )
    region(page, "Workloads").get_by_role("link", name="tone_v2").click()
    expect(region(page, "Now")).to_contain_text(re.compile("^asleepacme/tone_v2.*A request wakes it"))
    expect(region(page, "Workload")).to_contain_text(
        re.compile("Base modelacme/base.*Adapterstone_v2, tone_v10.*Sleeps")
    )


def test_a_server_that_is_up_but_fails_the_monitor_is_down(visit, front):
    expect(region(visit(front, "/submissions/hung"), "Now")).to_contain_text(re.compile("^down.*fails the monitor"))


def test_a_lost_case_shows_both_replies(visit, front):
    cases = region(visit(front, "/submissions/worse"), "Evaluation").get_by_role("listitem")
    lost, failed = cases.first, cases.last
    expect(lost).to_contain_text(re.compile('refundlostCan I.*contains "yes".*Its replyno.*The baseline.s replyyes'))
    shows_markup_as_text(lost)
    expect(failed).to_have_text("vatfailed?Expected: is JSONIts reply(an empty reply)")


def test_the_filter_finds_by_all_that_a_row_says(visit, front):
    page = visit(front)
    found = {"failed": ["worse"], "asleep v10": ["tone_v10"], "regressed gate": ["worse"], "down": ["hung"]}
    for words, expected in found.items():
        page.get_by_role("searchbox").fill(words)
        expect(ids(page)).to_have_text(expected)


def test_v10_sorts_after_v2(visit, front):
    page = visit(front, "?q=tone")
    expect(ids(page)).to_have_text(["tone_v2", "tone_v10"])
    page.goto(f"{front.url}/dashboard?q=tone&sort=Submission&reverse=1")
    expect(ids(page)).to_have_text(["tone_v10", "tone_v2"])
