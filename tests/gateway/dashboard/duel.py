"""Two models that can fight, and what a voter does on the battle page."""

from contextlib import contextmanager

from playwright.sync_api import expect

from tests.gateway.dashboard.stage import Stage, entry_of
from tests.gateway.scripted import Scripted
from tests.gateway.site import FORMATTED

expect.set_options(timeout=30_000)


@contextmanager
def duel(folder):
    stage = Stage(folder)
    with Scripted("red") as red, Scripted("blue") as blue:
        stage.servers = {"red": red, "blue": blue}
        stage.submit(*stage.servers)
        stage.record(*map(entry_of, stage.servers))
        for id, server in stage.servers.items():
            stage.promote(id, server.url, **FORMATTED)
        yield stage


def say(page, text):
    page.get_by_label("Your message").fill(text)
    page.keyboard.press("Enter")


def vote(page, id="red"):
    page.locator(".reply", has_text=f"{id} 0").get_by_role("button").click()


def winners(page):
    return page.locator(".reply", has_text="your vote").get_by_role("link")


def sign_in(page, key):
    page.get_by_label("API key").fill(key)
    page.keyboard.press("Enter")


def votes_counted(front, **options):
    return sum(row["num_wins"] for row in front.http.get("/dashboard/data/standings", **options).json())
