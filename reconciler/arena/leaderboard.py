"""Turns votes into a leaderboard row for each submission's current revision.

Earlier revisions stay in the fit, as opponents.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from reconciler.arena.entrants import Entrant, unknown_entrant
from reconciler.arena.ratings import Group, fit
from reconciler.arena.standings import ineligible, unrated
from reconciler.arena.tally import Tally
from reconciler.arena.votes import UNKNOWN, Contender
from reconciler.core.types.standing import MAIN_GROUP, Standing
from reconciler.spec.settings import ArenaSettings


def adoptions(tally: Tally, entrants: Mapping[str, Entrant]) -> dict[str, str]:
    """Maps each submission to the revision that inherits the votes imported before the submission first served."""
    early = (id for id, revision in tally.contenders.values() if revision == UNKNOWN)
    return {id: entrants[id].first_revision for id in early if id in entrants and entrants[id].first_revision}


class Leaderboard:
    """The ratings fitted to a tally of votes. The constructor runs the fit, which does not depend on the settings."""

    def __init__(self, tally: Tally, adopted: Mapping[str, str]) -> None:
        self.tally, self.adopted = tally, adopted
        size = max(tally.contenders) + 1
        fought = np.bincount(tally.winners, minlength=size) + np.bincount(tally.losers, minlength=size)
        self._players: dict[Contender, int] = {}
        self._player_of = np.full(size, -1, np.int32)
        for number, (id, revision) in tally.contenders.items():
            if fought[number]:
                contender = id, revision or adopted.get(id, UNKNOWN)
                self._player_of[number] = self._players.setdefault(contender, len(self._players))
        self._fit = fit(self._player_of[tally.winners], self._player_of[tally.losers], len(self._players))
        self._trials: dict[tuple[int, float], int] = {}

    def standings(self, entrants: Mapping[str, Entrant], settings: ArenaSettings) -> list[Standing]:
        """The rows of the submissions that have had a battle: the main group first, and in each the best first."""
        latest = dict(self._players.keys())
        known = {id: entrants.get(id) or unknown_entrant(settings.eligibility) for id in latest}
        current = {id: known[id].revision or revision for id, revision in latest.items()}
        shown = {self._players[each]: each for each in current.items() if each in self._players}
        groups = [rows for group in self._fit.groups if (rows := list(self._rows(group, shown, known, settings)))]

        def weight(rows: list[Standing]) -> tuple[object, ...]:
            anchored = any(row.submission_id == settings.anchor for row in rows)
            return anchored, sum(row.status is not None for row in rows), sum(row.num_battles for row in rows)

        groups.sort(key=weight, reverse=True)
        return [row for number, rows in enumerate(groups) for row in _ranked(rows, is_main=number == 0)]

    def _rows(
        self, group: Group, shown: Mapping[int, Contender], entrants: Mapping[str, Entrant], settings: ArenaSettings
    ) -> Iterator[Standing]:
        players: list[int] = group.players.tolist()
        listed = np.array([player in shown for player in players])
        if not listed.any():
            return
        anchor = np.array([player in shown and shown[player][0] == settings.anchor for player in players])
        # A lone listed player measured against itself would get a certain but meaningless rating, so the whole group is
        # the reference then.
        leads, margins = group.against(anchor if anchor.any() else listed if listed.sum() > 1 else listed | True)
        for place in np.flatnonzero(listed):
            player, rating, margin = players[place], settings.anchor_rating + leads[place], margins[place]
            (id, revision), battles, wins = shown[player], int(self._fit.battles[player]), int(self._fit.wins[player])
            entrant = entrants[id]
            yield replace(
                unrated(id, entrant, settings),
                arena_revision=revision or None,
                num_battles=battles,
                num_wins=wins,
                win_ratio=round(wins / battles, 4),
                celo_rating=round(float(rating), 2),
                celo_low=round(float(rating - margin), 2),
                celo_high=round(float(rating + margin), 2),
                fitted=(float(rating), float(rating - margin), float(rating + margin)),
                ineligible_reason=ineligible(entrant, battles, settings),
                rating_note=_note(wins, battles) if self._fit.unbounded[player] else None,
                trial_battles=self._battles_since(player, entrant.counted_from) if entrant.counted_from else battles,
            )

    def _battles_since(self, player: int, since: float) -> int:
        if (player, since) not in self._trials:
            tally, its = self.tally, np.flatnonzero(self._player_of == player)
            fought = np.logical_or.reduce([side == each for side in (tally.winners, tally.losers) for each in its])
            self._trials[player, since] = int((tally.times[fought] >= since).sum())
        return self._trials[player, since]


def _note(wins: int, battles: int) -> str:
    return "never lost" if wins == battles else "never won" if wins == 0 else "one-sided results"


def _ranked(rows: list[Standing], is_main: bool) -> Iterator[Standing]:
    # A group is named after a member, so that its name does not change when other groups do.
    name = MAIN_GROUP if is_main else f"with {min(row.submission_id for row in rows)}"
    rank = 0
    for row in sorted(rows, key=lambda row: (-(row.celo_rating or 0), row.submission_id)):
        rank += row.ineligible_reason is None
        yield replace(row, ranking_group=name, rank=None if row.ineligible_reason else rank)
