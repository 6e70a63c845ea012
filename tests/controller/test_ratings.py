"""The thread that reads the leaderboard for the loop."""

import queue
import threading

import pytest

from reconciler.controller.observers.ratings import ThreadRatings
from reconciler.faults import Outage
from reconciler.spec.defaults import build_settings
from tests.cli.user import until

SETTINGS, ENTRIES = build_settings({"loop": {"poll_seconds": 0.1}}), {}


class SlowArena:
    """Each read ends only when the test gives it an answer."""

    def __init__(self):
        self.answers = queue.Queue()

    def is_unused(self, settings):
        return False

    def standings(self, settings, entries):
        if isinstance(answer := self.answers.get(timeout=120), Exception):
            raise answer
        return answer


@pytest.fixture
def parts():
    arena, woken, warnings = SlowArena(), threading.Event(), []
    yield arena, ThreadRatings(arena, woken.set, warnings.append), woken, warnings
    arena.answers.put([])


def test_a_pass_never_waits_and_a_reading_holds_only_for_the_entries_that_it_was_made_for(parts):
    arena, ratings, woken, _ = parts
    assert (ratings.follow(SETTINGS, ENTRIES), ratings.awaited) == (None, True)
    arena.answers.put([])
    assert woken.wait(120)
    assert (ratings.follow(SETTINGS, ENTRIES).standings, ratings.awaited) == ({}, False)
    assert (ratings.follow(SETTINGS, {}), ratings.awaited) == (None, True)


def test_an_outage_takes_the_reading_away_is_told_once_and_is_not_awaited(parts):
    arena, ratings, _, warnings = parts
    arena.answers.put([])
    until(lambda: ratings.follow(SETTINGS, ENTRIES))
    for _ in range(2):
        arena.answers.put(Outage("DatabaseUnavailable", "it is down"))
    until(lambda: ratings.follow(SETTINGS, ENTRIES) is None and arena.answers.empty())
    assert (ratings.follow(SETTINGS, {}), ratings.awaited, ratings.failing) == (None, False, True)
    arena.answers.put([])
    arena.answers.put([])
    until(lambda: ratings.follow(SETTINGS, ENTRIES))
    assert (warnings, ratings.failing) == (["it is down. Until that is mended, nobody is retired."], False)
