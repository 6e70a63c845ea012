"""Routes, and the revision that serves during a failed update, in a real browser."""

from contextlib import closing
from dataclasses import replace

from playwright.sync_api import expect

from reconciler.core.status.record import serving_of
from reconciler.core.types.routes import Canary, RouteRecord, Split
from tests.gateway.dashboard.stage import Stage, entry_of
from tests.gateway.dashboard.test_pages import MARKUP, region, shows_markup_as_text


def test_the_pages_show_a_routes_weights_and_what_serves_beside_what_failed(tmp_path, visit):
    stage, entry = Stage(tmp_path), entry_of("a")
    split = Split("chat", {"a": 100}, Canary("id", {"b": 100}, "", 25, 0, None))
    failed = {"status": "failed", "stage": "gate", "reason": "Regressed", "model_repo": "acme/rejected"}
    serving = serving_of(entry.state.promotion, "http://a", "1" * 40)
    stage.submit("a", "b")
    stage.record(replace(entry, record=replace(entry.record, serving=serving, **failed)), entry_of("b"))
    said = {"status": "pending", "reason": "Canary", "message": f"Step 2 of its canary. {MARKUP}"}
    with closing(stage.home.open_repository(None)) as repository:
        repository.fetch()
        route = RouteRecord(name="chat", source_commit="", timestamp=entry.record.timestamp, split=split, **said)
        repository.record({}, {"chat": route})
    stage.split(split)
    with stage.gateway() as front:
        page = visit(front)
        expect(region(page, "Routes")).to_contain_text("a 75%b 25%Step 2")
        shows_markup_as_text(region(page, "Routes"))
        expect(region(page, "Submissions")).not_to_contain_text("acme/rejected")
        region(page, "Routes").get_by_role("link", name="a", exact=True).click()
        expect(region(page, "What takes traffic")).to_contain_text("acme/tiny")
        expect(region(page, "What takes traffic")).to_contain_text("update to acme/rejected, which takes no traffic")
