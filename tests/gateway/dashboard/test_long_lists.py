"""The leaderboard and the fleet's list with many submissions, and addresses that name nothing."""

import pytest
from playwright.sync_api import expect

from tests.gateway.dashboard.stage import Stage, entry_of

expect.set_options(timeout=30_000)
LUCKY = [f"lucky-{number:03}" for number in range(120)]


@pytest.fixture(scope="module")
def front(tmp_path_factory, haste):
    stage = Stage(tmp_path_factory.mktemp("stage"), "name: test\narena: {eligibility: {min_battles: 100}}\n")
    ids = ("first", "second", *LUCKY)
    stage.submit(*ids)
    stage.record(*(entry_of(id, gpus={"NVIDIA L4": 1}, model_num_parameters=10**9) for id in ids))
    stage.vote({("first", "second"): 177, ("second", "first"): 136} | {(id, "second"): 3 for id in LUCKY})
    with stage.gateway() as front:
        yield front


def ranking(page):
    return page.get_by_role("region", name="Ranking", exact=True)


def test_ranked_models_come_before_provisional_ones_and_their_figures_are_rounded_once(visit, front):
    page = visit(front, "/leaderboard")
    expect(ranking(page).locator("tbody .name").first).to_have_text("first")
    expect(ranking(page).get_by_role("link", name="second")).to_be_in_viewport()
    expect(ranking(page).get_by_role("row").filter(has_text="first")).to_contain_text("56.5%")
    expect(page.get_by_role("img", name="Nothing cheaper beats first:")).to_be_visible()
    ranking(page).get_by_role("link", name="first").click()
    expect(page.get_by_role("region", name="Wins")).to_contain_text("56.5%")


def test_a_figure_is_not_rounded_a_second_time_or_past_its_unit(visit, front):
    script = """async () => {
      const { rating, duration, compact, bytes } = await import("/dashboard/static/format.js");
      return [rating(1209.5), rating(1209.49), duration(125.5), duration(0.9999), compact(999.9e6), bytes(999.9e6)];
    }"""
    assert visit(front).evaluate(script) == ["1209.5", "1209", "2 min 5.5 s", "1 s", "1B", "1 GB"]


@pytest.mark.parametrize("path", ["", "/leaderboard"])
def test_back_returns_to_the_same_place_in_the_same_list(visit, front, path):
    page = visit(front, path)
    page.get_by_role("searchbox").fill("lucky")
    page.get_by_text("Show all 120").click()
    page.get_by_role("button", name="parameters" if path else "Submission", exact=True).click()
    chosen = page.locator("tbody a", has_text="lucky-110")
    chosen.scroll_into_view_if_needed()
    place = chosen.bounding_box()
    chosen.click()
    expect(page).to_have_title("lucky-110 · test")
    page.go_back()
    expect(chosen).to_be_in_viewport()
    page.wait_for_function(
        "(y) => document.querySelector('tbody [href$=lucky-110]').getBoundingClientRect().y === y", arg=place["y"]
    )
    expect(page.get_by_role("searchbox")).to_have_value("lucky")
    kept = page.locator("[aria-pressed=true]" if path else "[aria-sort]")
    expect(kept).to_have_text("parameters" if path else "Submission")

    page.get_by_role("link", name="Leaderboard" if path else "Fleet", exact=True).click()
    expect(page.locator(".card").get_by_text("Show all")).to_be_visible()
    assert page.evaluate("scrollY") == 0


def test_an_address_that_names_nothing_says_so(visit, front):
    page = visit(front, "/submissions/100%")
    expect(page.get_by_text("No such submission")).to_be_visible()
    for path in ("/nothing", "/submissions/", "/constructor", "/battle/of/hastings"):
        assert page.goto(f"{front.url}/dashboard{path}").status == 404
        expect(page.get_by_text("No such page")).to_be_visible()
