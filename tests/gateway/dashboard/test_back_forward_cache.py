"""Pages that the browser freezes when they are left, and shows again as they were."""

import pytest
from playwright.sync_api import expect

from tests.browser import chromium
from tests.cluster.processes import until
from tests.gateway.dashboard.duel import duel, say, sign_in, vote, votes_counted, winners

KEY = "the-key"
NOTE_RESTORING = "addEventListener('pageshow', (event) => { window.wasRestored = event.persisted; })"


@pytest.fixture(scope="module")
def browser():
    with chromium(back_forward_cache=True) as browser:
        yield browser


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    with duel(tmp_path_factory.mktemp("stage")) as stage:
        yield stage


@pytest.fixture(scope="module")
def front(stage, haste):
    with stage.gateway(keys=(KEY,)) as front:
        front.http.headers["Authorization"] = f"Bearer {KEY}"
        yield front


class Tab:
    """Reads and drives a page over the DevTools protocol, since Playwright loses track of one that is restored."""

    def __init__(self, page):
        self._session = page.context.new_cdp_session(page)

    def run(self, script):
        return self._session.send("Runtime.evaluate", {"expression": script, "returnByValue": True})["result"].get(
            "value"
        )

    def wait_for(self, script):
        until(lambda: self.run(f"Boolean({script})"), script, 30)

    def texts(self, selector):
        return self.run(f"[...document.querySelectorAll({selector!r})].map((each) => each.textContent)")

    def go_back_to(self, path):
        self.run("history.back()")
        self.wait_for(f"location.pathname === '/dashboard{path}' && window.wasRestored")


@pytest.fixture
def page(visit, front):
    page = visit(front, "/battle")
    page.add_init_script(NOTE_RESTORING)
    sign_in(page, KEY)
    return page


def test_going_back_shows_the_chat_as_it_is_now_and_erases_no_turn(page, front):
    before = votes_counted(front)
    say(page, "One")
    expect(page.get_by_role("button", name="A is better")).to_be_visible()
    page.get_by_role("link", name="Leaderboard").click()
    page.get_by_role("link", name="Battle", exact=True).click()
    vote(page)
    expect(winners(page)).to_have_count(1)
    say(page, "Two")
    vote(page, "blue")
    expect(winners(page)).to_have_count(2)
    page.get_by_text("Persona").click()
    page.get_by_label("Your name").fill("Ada")

    tab = Tab(page)
    tab.go_back_to("/leaderboard")
    tab.go_back_to("/battle")
    assert tab.texts(".reply.won a") == ["red", "blue"]
    assert tab.texts(".reply button") == []
    assert tab.run("[...document.querySelectorAll('details[open] input')].map((each) => each.value)") == ["", "Ada"]

    tab.run("message.value = 'Three'; message.dispatchEvent(new Event('input')); message.form.requestSubmit()")
    tab.wait_for("document.querySelector('.reply button')")
    tab.run("location.reload()")
    tab.wait_for("window.wasRestored === false && document.querySelector('.said')")
    assert tab.texts(".said") == ["You: One", "You: Two", "You: Three"]
    assert votes_counted(front) == before + 2


def test_leaving_during_a_reply_ends_the_battle_and_going_back_finds_the_message(page, stage, monkeypatch):
    monkeypatch.setattr(red := stage.servers["red"], "holds", True)
    say(page, "Hello")
    assert red.holding.wait(30)
    page.get_by_role("link", name="Leaderboard").click()
    assert red.abandoned.wait(30)
    tab = Tab(page)
    tab.go_back_to("/battle")
    assert (tab.run("message.value"), tab.texts(".reply")) == ("Hello", [])


def test_going_back_after_signing_out_shows_neither_the_chat_nor_the_fleet(page):
    say(page, "A secret")
    expect(page.get_by_role("button", name="A is better")).to_be_visible()
    page.get_by_role("link", name="Leaderboard").click()
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("API key")).to_be_visible()
    tab = Tab(page)
    tab.run("history.go(-2)")
    tab.wait_for("location.pathname === '/dashboard/battle' && document.title.startsWith('Sign in')")
    assert "secret" not in tab.run("document.body.textContent + JSON.stringify(sessionStorage)")
