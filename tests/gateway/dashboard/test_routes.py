"""Routes and their canaries, in a real browser."""

import re

from playwright.sync_api import expect

from reconciler.core.types.routes import Canary, Counts, Split, StepCounts, Verdict
from tests.gateway.dashboard.stage import Stage, entry_of
from tests.gateway.dashboard.test_pages import MARKUP, region, shows_markup_as_text
from tests.gateway.scripted import Scripted


def test_a_route_shows_its_weights_its_canarys_steps_and_counts_and_the_verdict(tmp_path, visit):
    stage, entries = Stage(tmp_path), [entry_of("v2"), entry_of("v10")]
    first = StepCounts(5, Counts(20, 1), Counts(1400, 3, 2))
    stage.commit({"routes/chat.yaml": "to: v10\ncanary: {steps: [5, 25, 50]}\n"})
    stage.submit("v2", "v10")
    stage.record(*entries)
    stage.route(Split("chat", {"v2": 100}, Canary("id", {"v10": 100}, "", 25, 0, None, (first,))), "pending", "Canary")
    with Scripted() as old, Scripted() as new:
        stage.serve(old.url, entries[0])
        stage.serve(new.url, entries[1])
        with stage.gateway() as front:
            for _ in range(8):
                front.chat("chat")
            page = visit(front)
            routes = region(page, "Routes")
            expect(routes).to_contain_text("v2 75%v10 25%Canary of v10: step 2 of 3")
            expect(routes.get_by_role("listitem")).to_contain_text(
                [
                    "5% passedcanary: 1 failed of 20rest: 3 failed, 2 slow of 1,400",
                    f"25% runningcanary: 0 failed of {len(new.asked)}rest: 0 failed of {len(old.asked)}",
                    "50% not reached",
                ]
            )
            new.is_ready = False
            expect(routes).to_contain_text("v10 25% down")

            verdict = Verdict("RolledBack", {"v10": 100}, MARKUP, (first, StepCounts(25, Counts(40, 30), Counts(120))))
            stage.route(Split("chat", {"v2": 100}, verdict=verdict), "failed", "RolledBack", MARKUP)
            expect(routes).to_contain_text(re.compile("v2 100%.*v10 was rolled back.*25% rolled backcanary: 30 failed"))
            shows_markup_as_text(routes)
            routes.get_by_role("link", name="v2").click()
            expect(region(page, "Workload")).to_contain_text("chat: 100%")
