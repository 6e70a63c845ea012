"""The pages, in a real browser."""

import re
from dataclasses import replace

import msgspec
import pytest
from playwright.sync_api import expect

from reconciler.arena.access import Arena, NoDatabase
from reconciler.backends.local.backend import stop_all
from reconciler.checks.gates.stress.verdict import Stress
from reconciler.core.types.measures import Latency
from tests.gateway.dashboard.stage import Stage, entry_of
from tests.gateway.scripted import Scripted
from tests.gateway.site import FORMATTED

expect.set_options(timeout=30_000)
MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
SETTINGS = """\
name: test
kubernetes: {gpus: [{name: NVIDIA L4, price_per_hour: 0.5}]}
arena: {eligibility: {min_battles: 20}}
"""
MEASURED = {
    "gates": {"stress": msgspec.to_builtins(Stress(30, 0, {"50": 0.5, "90": 0.8, "99": 1.25}, 0.6, 1, 4, 0))},
    "latencies": (Latency(1, 2.0, 0.5, 0.5, 0.6), Latency(8, 6.5, 1.2, 1.2, 1.5)),
    "best_throughput": 6.5,
    "timings": {"pack": 125, "deploy": 30, "gate": 4},
}


@pytest.fixture(scope="module")
def servers():
    with Scripted(f"good {MARKUP}") as good, Scripted(f"poor {MARKUP}") as poor:
        yield {"good": good, "poor": poor}


@pytest.fixture(scope="module")
def front(tmp_path_factory, servers, haste):
    stage = Stage(tmp_path_factory.mktemp("stage"), SETTINGS)
    stage.submit("good", "poor", "broken", "early", "also-waiting", subject=f"Add {MARKUP}")
    waiting = {"status": "pending", "stage": "deploy", "reason": "WaitingForGpus", "gpus": {"NVIDIA L4": 1}}
    failure = f"It died of {MARKUP}.\nThe log ends:\n  password=hunter2hunter2\n  Error: {MARKUP}{'x' * 200}"
    stage.record(entry_of("good", "pending", stage="pack", reason="Packing"))
    stage.record(
        entry_of("good", gpus={"NVIDIA L4": 2}, model_name=MARKUP, model_num_parameters=8 * 10**9, **MEASURED),
        entry_of("poor", gpus={"NVIDIA L4": 1}, model_name="p" * 100),
        entry_of("broken", "failed", stage="deploy", reason="ServerDied", message=failure, timings={"pack": 3}),
        entry_of("early", **waiting, since=1, message="Waiting its turn for 1 more GPU."),
        entry_of("also-waiting", **waiting, since=2),
    )
    stage.vote({("good", "poor"): 30, ("poor", "good"): 10, ("far", "away"): 3})
    for id, server in servers.items():
        stage.promote(id, server.url, **FORMATTED)
    with stage.gateway() as front:
        yield front


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def ids(page, name="Submissions"):
    return region(page, name).locator("tbody .name")


def row_of(page, id):
    return region(page, "Submissions").locator("tbody tr", has=page.get_by_role("link", name=id, exact=True))


def shows_markup_as_text(place):
    expect(place).to_contain_text(MARKUP)
    expect(place.page.locator("main img, main b")).to_have_count(0)


def tab_to(page, target):
    for _ in range(40):
        page.keyboard.press("Tab")
        if target.evaluate("element => element === document.activeElement"):
            return
    pytest.fail(f"Tab does not reach {target}")


def test_the_fleet_shows_gpus_and_queue_and_is_filtered_sorted_and_left_by_keyboard(visit, front):
    page = visit(front)
    expect(ids(page)).to_have_text(["broken", "also-waiting", "early", "good", "poor"])
    expect(region(page, "GPUs")).to_contain_text(re.compile("3 in use.*asks for 2 more.*36.00 a day"))
    expect(region(page, "Queue").get_by_role("listitem")).to_contain_text(["for 1 more GPU", "also-waiting"])
    shows_markup_as_text(region(page, "Submissions"))

    tab_to(page, page.get_by_role("button", name="deployed 2"))
    page.keyboard.press("Space")
    expect(ids(page)).to_have_text(["good", "poor"])
    tab_to(page, page.get_by_role("button", name="GPUs"))
    page.keyboard.press("Enter")
    page.keyboard.press("Enter")
    expect(ids(page)).to_have_text(["poor", "good"])
    page.get_by_role("searchbox").fill("GOO")
    page.reload()
    expect(ids(page)).to_have_text(["good"])
    tab_to(page, ids(page))
    page.keyboard.press("Enter")
    expect(page).to_have_title("good · test")


def test_a_submission_shows_its_stages_measures_rating_and_history(visit, front):
    page = visit(front, "/submissions/good")
    expect(region(page, "Stages").get_by_role("listitem")).to_contain_text(["done", "2 min 5 s", "30 s", "4 s", "done"])
    expect(page.get_by_role("img", name="p50 500 ms, p99 1.25 s").locator("circle")).to_have_count(3)
    expect(page.get_by_role("img", name="The best is 6.5 requests/s at 8")).to_be_visible()
    expect(region(page, "Rating")).to_contain_text(re.compile(r"12\d\d rank 1"))
    expect(region(page, "History").locator("tbody tr")).to_contain_text(["deployed", "Packing"])
    shows_markup_as_text(region(page, "History"))

    page.goto(f"{front.url}/dashboard/submissions/broken")
    expect(region(page, "Cause").get_by_role("heading")).to_have_text("Failed at deploy: ServerDied")
    expect(region(page, "Stages").locator("[aria-current]")).to_have_text("deployfailed")
    shows_markup_as_text(region(page, "Cause").locator("p"))
    shows_markup_as_text(region(page, "Cause").locator("pre"))
    expect(region(page, "Cause")).to_contain_text("password=[redacted]")

    page.goto(f"{front.url}/dashboard/submissions/nobody")
    expect(page.get_by_text("No such submission")).to_be_visible()


def test_the_leaderboard_draws_intervals_and_costs_and_keeps_groups_apart(visit, front):
    page = visit(front, "/leaderboard")
    expect(ids(page, "Ranking")).to_have_text(["good", "poor"])
    good, poor = (bar.bounding_box() for bar in region(page, "Ranking").get_by_role("img").locator("g line").all())
    assert good["x"] > poor["x"] + poor["width"] > poor["x"] + 20
    expect(region(page, "Separate group, with away").locator("tbody th")).to_contain_text(["provisional · never lost"])
    shows_markup_as_text(region(page, "Ranking"))
    expect(page.get_by_role("img", name=re.compile(r"cost a day.*poor: \d+ at 12; good: \d+ at 24"))).to_be_visible()
    page.get_by_role("button", name="parameters").click()
    expect(region(page, "Rating against parameters")).to_contain_text("Not shown: 1 model")


def test_a_vote_by_keyboard_is_counted_reveals_the_names_and_its_winner_goes_on(visit, front, servers):
    def wins():
        return front.http.get("/dashboard/data/standings").json()[0]["num_wins"]

    before, page = wins(), visit(front, "/battle")
    page.get_by_text("Persona").click()
    page.get_by_label("Character's name").fill("Mara")
    page.get_by_label("Your message").fill(f"Hello {MARKUP}")
    page.keyboard.press("Enter")
    better = page.locator(".reply", has_text="good")
    shows_markup_as_text(better)
    expect(page.locator(".reply a")).to_have_count(0)
    tab_to(page, better.get_by_role("button"))
    page.keyboard.press("Enter")
    expect(page.locator(".reply", has_text="your vote").get_by_role("link")).to_have_text("good")
    expect(page.get_by_label("Your message")).to_be_focused()
    assert wins() == before + 1

    page.reload()
    servers["poor"].status = 500
    page.get_by_label("Your message").fill("And then?")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("No two models replied")
    expect(page.get_by_label("Your message")).to_have_value("And then?")
    servers["poor"].status = 200
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="A is better")).to_be_visible()
    assert f"Mara: good {MARKUP} 0\nUser: And then?" in servers["poor"].asked[-1]["prompt"]


def test_every_page_fits_a_phone(visit, front):
    page = visit(front, viewport={"width": 340, "height": 700}, color_scheme="dark")
    ends = {"": "Rating", "/submissions/good": "Ada", "/submissions/broken": "Ada", "/leaderboard": "dashed line"}
    for path, last in (ends | {"/battle": "Your message"}).items():
        page.goto(f"{front.url}/dashboard{path}")
        expect(page.get_by_text(last).first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 340, path


def test_an_empty_fleet_says_what_to_do_and_fills_by_itself_leaving_the_reader_alone(visit, tmp_path):
    stage = Stage(tmp_path)
    with stage.gateway() as front:
        page = visit(front, "/leaderboard", viewport={"width": 900, "height": 400})
        page.get_by_role("link", name="Start a battle").click()
        expect(page.get_by_text("A battle takes two models")).to_be_visible()
        page.get_by_role("link", name="See the fleet").click()
        expect(page.get_by_text("reconciler new")).to_be_visible()

        stage.submit(*(f"m{number:03}" for number in range(101)))
        expect(page.get_by_role("button", name="Show all 101")).to_be_visible()
        search = page.get_by_role("searchbox")
        search.fill("m00")
        ids(page).nth(5).focus()
        ids(page).nth(5).select_text()
        stage.record(entry_of("m005", "failed", reason="Crashed"))
        expect(ids(page).first).to_have_text("m005")
        expect(ids(page).first).to_be_focused()
        expect(search).to_have_value("m00")
        assert page.evaluate("[String(getSelection()), scrollY > 0]") == ["m005", True]


def test_a_source_that_is_down_is_named_and_blanks_nothing(visit, tmp_path):
    stage = Stage(tmp_path)
    stage.record(entry_of("a", model_num_parameters=10**9), entry_of("b", model_num_parameters=10**10))
    stage.vote({("a", "b"): 2, ("b", "a"): 1})
    database = stage.home.path / "arena.db"
    with stage.gateway() as front:
        page = visit(front, "/leaderboard")
        troubles = page.locator(".troubles")
        expect(region(page, "Rating against parameters")).to_contain_text("No GPU here has a price_per_hour")
        away = stage.fleet.rename(tmp_path / "away")
        expect(troubles).to_contain_text("Git cannot be read. This is what was read")
        expect(ids(page, "Ranking")).to_have_text(["a", "b"])

        away.rename(stage.fleet)
        expect(page.get_by_text("Live")).to_be_visible()
        database.write_text("no database" * 100)
        page.get_by_role("link", name="Fleet").click()
        expect(troubles).to_contain_text("Ratings cannot be read")
        expect(ids(page)).to_have_text(["a", "b"])
    expect(troubles).to_contain_text("The gateway does not answer")
    expect(page.get_by_text("Stale")).to_be_visible()
    expect(ids(page)).to_have_text(["a", "b"])


def test_a_fleet_with_no_database_is_not_stale_and_one_that_is_stopped_says_so(visit, tmp_path, servers, monkeypatch):
    def nowhere(*_):
        raise NoDatabase("NoDatabase", "a pod's own disk does not last")

    monkeypatch.setattr(Arena, "place", nowhere)
    stage = Stage(tmp_path)
    stage.promote("a", servers["good"].url)
    with stage.gateway() as front:
        page = visit(front, "/leaderboard")
        expect(page.get_by_text("No battles database")).to_be_visible()
        expect(page.get_by_text("Live")).to_be_visible()
        expect(page.locator(".troubles")).to_be_empty()
        stop_all(stage.home.live)
        expect(page.locator(".troubles")).to_contain_text("Not answering now: 1 deployed model")


def test_owners_split_a_workload_and_one_that_is_asleep_says_so(visit, tmp_path, servers):
    stage = Stage(tmp_path, SETTINGS)
    stage.submit("a", "b", "night")
    a, b, night = (entry_of(id, gpus={"NVIDIA L4": 1}) for id in ("a", "b", "night"))
    joined = replace(b.state.promotion, plan=a.state.promotion.plan)
    stage.record(a, replace(b, state=replace(b.state, promotion=joined)), night)
    stage.serve(servers["good"].url, a, replace(b, state=replace(b.state, promotion=joined)), night)
    stage.note(night.state.promotion.plan.name, "asleep")
    with stage.gateway() as front:
        page = visit(front)
        expect(region(page, "GPUs")).to_contain_text("not asleep costs 12.00 a day")
        rows = region(page, "Submissions").locator("tbody tr")
        expect(rows).to_contain_text(["0.5NVIDIA L4shared with 1", "0.5NVIDIA L4shared with 1", "asleep"])
        expect(region(visit(front, "/submissions/b"), "Cost")).to_contain_text(
            "6.00 a day0.5 \N{MULTIPLICATION SIGN} NVIDIA L4"
        )


def test_a_key_signs_in_to_the_page_that_was_asked_for_and_signing_out_ends_that(visit, tmp_path):
    with Stage(tmp_path).gateway(keys=("schlüssel",)) as front:
        page = visit(front, "/leaderboard")
        page.get_by_label("API key").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("not one of this gateway's keys")
        page.get_by_label("API key").fill("schlüssel")
        page.keyboard.press("Enter")
        expect(page.get_by_text("No votes yet")).to_be_visible()
        assert page.evaluate("document.cookie") == ""

        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("API key")).to_be_visible()
        assert page.context.cookies() == []
