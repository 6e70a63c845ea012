"""Holds every vote in memory as winner, loser and time. A later read fetches only the new votes."""

from dataclasses import dataclass, field
from itertools import chain

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, func, select

from reconciler.arena.database import read_contenders
from reconciler.arena.tables import votes
from reconciler.arena.votes import Contender

_PAGE = 50_000


@dataclass(frozen=True, eq=False)
class Tally:
    """All votes, as parallel arrays.

    `winners` and `losers` hold keys of `contenders`. `last` is the id of the last row read.
    """

    contenders: dict[int, Contender] = field(default_factory=dict)
    winners: NDArray[np.int32] = field(default_factory=lambda: np.empty(0, np.int32))
    losers: NDArray[np.int32] = field(default_factory=lambda: np.empty(0, np.int32))
    times: NDArray[np.float64] = field(default_factory=lambda: np.empty(0))
    last: int = 0


def read_tally(connection: Connection, known: Tally) -> Tally:
    """Extends `known` with the votes stored since. Returns `known` itself if there are none."""
    if known.last and not _still_holds(connection, known):
        known = Tally()
    winners, losers, times, last = [known.winners], [known.losers], [known.times], known.last
    query = select(votes.c.id, votes.c.winner, votes.c.loser, votes.c.at).order_by(votes.c.id).limit(_PAGE)
    while True:
        page = np.fromiter(chain.from_iterable(connection.execute(query.where(votes.c.id > last))), float)
        if not page.size:
            break
        winners.append(page[1::4].astype(np.int32))
        losers.append(page[2::4].astype(np.int32))
        times.append(page[3::4].copy())
        last = int(page[-4])
    if last == known.last:
        return known
    return Tally(read_contenders(connection), np.hstack(winners), np.hstack(losers), np.hstack(times), last)


def _still_holds(connection: Connection, known: Tally) -> bool:
    """Whether the votes in `known` still match the database.

    They may not: PostgreSQL can commit a lower id after a higher one, and people delete rows and restore backups.
    """
    if connection.scalar(select(votes.c.at).where(votes.c.id == known.last)) != known.times[-1]:
        return False
    every = select(func.count()).select_from(votes).scalar_subquery()  # SQLite counts a whole table fastest
    newer = select(func.count()).where(votes.c.id > known.last).scalar_subquery()
    return bool(connection.scalar(select(every - newer)) == len(known.times))
