"""What a browser shows of the real loop's records, while rollouts succeed, fail and wait."""

import re
import shutil
import time
from contextlib import closing

import pytest
from playwright.sync_api import expect

from reconciler.controller.state_directory import StateDirectory
from reconciler.faults import Failure
from reconciler.git.plumbing.remote import Remote
from tests.controller.memory import HANGS
from tests.controller.rig import MemoryRig
from tests.gateway.dashboard.stage import Stage
from tests.gateway.dashboard.test_pages import region, row_of
from tests.gateway.scripted import Scripted


class Loop(MemoryRig):
    """The loop over a backend in memory, whose addresses and running workloads a gateway can read."""

    def __init__(self, folder, url):
        super().__init__(folder / "loop")
        self.stage, self.url = Stage(folder / "stage"), url
        self.stage.home = StateDirectory(folder / "state", Remote(str(self.work)), folder)

    def publish(self):
        self.stage.serve(self.url, *(each for each in self.repository.status.entries.values() if each.state.promotion))
        for service in self.stage.home.live.glob("services/*"):
            if service.name not in self.live.workloads:
                shutil.rmtree(service)


@pytest.fixture
def loop(tmp_path):
    with Scripted() as server, closing(Loop(tmp_path, server.url)) as loop:
        yield loop


def test_what_serves_is_named_and_set_apart_from_an_update_that_is_pending_and_then_fails(loop, visit):
    first = loop.submit("a")
    loop.settle()
    revision, p50 = loop.record().revision, loop.record().p50_seconds
    loop.tasks.gate_fate = lambda _: HANGS
    loop.submit("a", model_repo="acme/rejected")
    loop.reach("Gating")
    loop.publish()
    with loop.stage.gateway() as front:
        page = visit(front, "/submissions/a")
        serving = region(page, "What is serving")
        expect(region(page, "Now")).to_contain_text(f"servingacme/tiny at {revision[:12]}, from commit {first[:12]}")
        expect(region(page, "The update under way")).to_contain_text("acme/rejected")

        loop.tasks.gate_fate = lambda _: Failure("terminal", "TooSlow", "It is too slow.")
        loop.spend(60)
        failed = region(page, "The update that failed")
        expect(failed).to_contain_text(re.compile("Failed at gate: TooSlow.*acme/rejected"))
        expect(failed.locator("[aria-current]")).to_have_text(re.compile(r"gatefailed after \d+ s"))
        expect(failed).not_to_contain_text("Replicas")
        expect(region(serving, "Latency")).to_contain_text(f"{p50 * 1000:g} ms" if p50 < 1 else f"{p50:g} s")
        expect(serving).to_contain_text(re.compile(f"acme/tiny.*{revision[:12]}.*{first[:12]}.*Replicas1"))
        expect(serving).not_to_contain_text("acme/rejected")
        page.get_by_role("link", name="Fleet").click()
        expect(row_of(page, "a")).to_contain_text(re.compile("acme/tiny.*failed.*servingprevious revision"))


def test_nothing_is_said_to_serve_during_a_replace(loop, visit):
    loop.submit("a", serving={"rollout": "replace"})
    loop.settle()
    loop.backend.workload_fate = lambda _: HANGS
    loop.submit("a", model_repo="acme/next", serving={"rollout": "replace"})
    loop.reach("Starting")
    loop.spend(5)
    loop.publish()
    with loop.stage.gateway() as front:
        page = visit(front)
        expect(page.get_by_text("0 of 1 submission serving locally · 1 down")).to_be_visible()
        page.goto(f"{front.url}/dashboard/submissions/a")
        expect(region(page, "Now")).to_contain_text(re.compile("^down.*not running. Requests for it fail."))
        expect(region(page, "What is deployed, and does not answer")).to_contain_text("acme/tiny")
        expect(page.locator("main")).not_to_contain_text(re.compile("takes traffic|serving"))


def test_stages_that_never_ran_are_not_done_and_one_that_failed_has_its_time(loop, visit):
    loop.clock.now = time.time()  # as git dates the history
    loop.backend.job_fate = lambda _: HANGS
    loop.submit("off", state="inactive")
    loop.submit("a", model_repo="acme/other")
    loop.reach("Packing")
    loop.spend(600)
    loop.backend.job_fate = lambda _: Failure("terminal", "BadWeights", "They are cut short.")
    loop.settle()
    with loop.stage.gateway() as front:
        page = visit(front, "/submissions/off")
        expect(region(page, "Stages")).to_contain_text("No rollout is under way")
        page.goto(f"{front.url}/dashboard/submissions/a")
        stages = ["", re.compile(r"packfailed after \d+ min"), *["not reached"] * 3]
        expect(region(page, "Stages").get_by_role("listitem")).to_contain_text(stages)


def test_a_mended_file_says_that_the_loop_has_not_seen_it_in_place_of_its_old_error(loop, visit):
    loop.submit("a", quantisation="fp8")
    loop.route(to=[])
    loop.settle()
    with loop.stage.gateway() as front:
        page, fleet = visit(front, "/submissions/a"), visit(front)
        expect(region(page, "Cause")).to_contain_text("quantisation")
        expect(region(fleet, "Routes")).to_contain_text("InvalidRoute")
        loop.submit("a")
        loop.route(to="a")
        expect(page.get_by_role("heading", name="The loop has not seen the latest commit")).to_be_visible()
        expect(page.get_by_text("quantisation")).to_be_hidden()
        expect(row_of(fleet, "a")).to_contain_text("pendingCommitNotSeen")
        expect(region(fleet, "Routes")).to_contain_text("pendingCommitNotSeen")

        loop.submit("a", replicas=2)
        expect(region(page, "Commit not seen")).to_contain_text(re.compile("invalid now.*replicas"))
        loop.submit("a")
        loop.settle()
        expect(region(page, "Commit not seen")).to_have_count(0)
        expect(row_of(fleet, "a")).to_contain_text("deployed")
