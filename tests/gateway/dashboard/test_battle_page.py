"""The battle page when it is reloaded, interrupted or refused."""

import pytest
from playwright.sync_api import expect

from tests.gateway.dashboard.duel import duel, say, vote, votes_counted, winners


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    with duel(tmp_path_factory.mktemp("stage")) as stage:
        yield stage


@pytest.fixture(scope="module")
def front(stage, haste):
    with stage.gateway() as front:
        yield front


@pytest.fixture
def red(stage):
    yield (server := stage.servers["red"])
    server.holds, server.is_ready = False, True
    server.holding.clear()
    server.abandoned.clear()


@pytest.mark.parametrize("has_arrived", [True, False])
def test_a_vote_that_a_reload_interrupts_is_shown_and_counted_once(visit, front, has_arrived):
    before, page, held = votes_counted(front), visit(front, "/battle"), []
    say(page, "Hello")
    page.route("**/vote", lambda route: held.append(route) if not held else route.continue_())
    with page.expect_request("**/vote"):
        vote(page)
    while not held:
        page.evaluate("0")
    if has_arrived:
        assert held[0].fetch().ok
    page.reload()
    expect(winners(page)).to_have_text(["red"])
    assert votes_counted(front) == before + 1


def test_a_reload_keeps_a_message_that_is_unanswered_or_unsent(visit, front, red):
    page, red.holds = visit(front, "/battle"), True
    say(page, "Still there?")
    assert red.holding.wait(30)
    page.reload()
    expect(page.get_by_label("Your message")).to_have_value("Still there?")
    expect(page.get_by_role("alert")).to_contain_text("Send it again")
    page.get_by_label("Your message").fill("Half a thou")
    page.reload()
    expect(page.get_by_label("Your message")).to_have_value("Half a thou")


def test_cancelling_a_battle_that_hangs_frees_the_model_and_loses_nothing(visit, front, red):
    page, red.holds = visit(front, "/battle"), True
    say(page, "Hello")
    assert red.holding.wait(30)
    page.get_by_role("button", name="Cancel").click()
    assert red.abandoned.wait(30)
    expect(page.get_by_label("Your message")).to_have_value("Hello")
    expect(page.get_by_role("alert")).to_have_count(0)

    red.holds = False
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="A is better")).to_be_visible()
    red.holds = True
    page.get_by_role("button", name="ask again").click()
    page.get_by_role("button", name="Cancel").click()
    vote(page)
    expect(winners(page)).to_have_text(["red"])
    say(page, "And then?")
    page.get_by_role("button", name="New conversation").click()
    expect(page.locator(".reply")).to_have_count(0)


def test_a_persona_in_use_shows_after_a_reload_and_a_name_that_is_too_long_is_blamed(visit, front, red):
    page = visit(front, "/battle")
    page.get_by_text("Persona").click()
    page.get_by_label("Character's name").fill("Mara")
    page.get_by_label("Memory").fill("A pilot")
    page.reload()
    expect(page.get_by_label("Memory")).to_be_visible()
    expect(page.get_by_label("Memory")).to_have_value("A pilot")
    expect(page.locator("summary", has_text="Persona")).to_contain_text("Mara")

    page.get_by_label("Character's name").fill("Mara " * 5000)
    say(page, "Hello")
    expect(page.get_by_role("alert")).to_contain_text("Shorten the persona's names")
    page.get_by_role("button", name="Clear the persona").click()
    expect(page.get_by_label("Memory")).to_have_value("")
    page.get_by_role("button", name="Send").click()
    expect(page.get_by_role("button", name="A is better")).to_be_visible()
    assert "Mara" not in red.asked[-1]["prompt"]


def test_a_model_that_does_not_answer_is_named_and_no_new_one_is_asked_for(visit, front, red):
    red.is_ready = False
    page = visit(front, "/battle")
    expect(page.locator(".troubles").get_by_role("link")).to_have_text(["red"])
    expect(page.locator(".empty")).to_contain_text("Only one answers")
    expect(page.get_by_text("reconciler new")).to_have_count(0)
    red.is_ready = True
    expect(page.get_by_label("Your message")).to_be_visible()
