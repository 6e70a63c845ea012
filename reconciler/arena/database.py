"""Stores battles and votes."""

import time
import uuid
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass
from itertools import islice
from typing import Literal

from sqlalchemy import Connection, Insert, Table, delete, select, update
from sqlalchemy.dialects import postgresql, sqlite

from reconciler.arena.connection import Connector
from reconciler.arena.tables import battles, contenders, votes
from reconciler.arena.votes import Contender, KeyTaken, Vote

OPEN_SECONDS = 24 * 3600
_BATCH = 5000
_SAME_TIME_SECONDS = 0.001
Side = Literal["a", "b"]


@dataclass(frozen=True)
class Result:
    """The outcome of a battle: the side that the first vote chose, and the submission id on each side."""

    winner: Side
    models: dict[Side, str]


class Database(Connector):
    """Reads and writes battles and votes, in SQLite or PostgreSQL."""

    def ping(self) -> None:
        with self.transaction(writes=False) as connection:
            connection.execute(select(votes.c.id).limit(1))

    def open_battle(self, a: Contender, b: Contender, conversation: str | None) -> str:
        """Stores a battle that awaits its vote, and returns its id. Also deletes some expired battles."""
        id, now = uuid.uuid4().hex, time.time()
        with self.transaction(writes=True) as connection:
            numbers = _contender_ids(connection, {a, b})
            expired = select(battles.c.id).where(battles.c.at < now - OPEN_SECONDS).limit(100)
            connection.execute(delete(battles).where(battles.c.id.in_(expired.with_for_update(skip_locked=True))))
            row = {"id": id, "a": numbers[a], "b": numbers[b], "at": now, "conversation": conversation}
            connection.execute(battles.insert(), row)
        return id

    def vote(self, id: str, side: Side) -> Result | None:
        """Records a vote for one side of a battle.

        Only the first vote on a battle changes anything. Returns None if the battle does not exist or has expired.
        """
        now = time.time()
        with self.transaction(writes=True) as connection:
            still_open = select(battles).where(battles.c.id == id, battles.c.at >= now - OPEN_SECONDS)
            if (battle := connection.execute(still_open).first()) is None:
                return None
            winner, loser = (battle.a, battle.b) if side == "a" else (battle.b, battle.a)
            row = {"key": id, "winner": winner, "loser": loser, "at": now, "conversation": battle.conversation}
            connection.execute(_insert_new(connection, votes), row)
            connection.execute(update(battles).where(battles.c.id == id).values(conversation=None))
            counted = connection.scalar(select(votes.c.winner).where(votes.c.key == id))
            named = select(contenders.c.id, contenders.c.submission_id).where(contenders.c.id.in_([winner, loser]))
            names = {row.id: row.submission_id for row in connection.execute(named)}
        return Result("a" if counted == battle.a else "b", {"a": names[battle.a], "b": names[battle.b]})

    def add_votes(self, new: Iterable[Vote], *, correct: bool = False) -> int:
        """Imports votes in one transaction, and returns how many were new. It goes through `new` twice.

        With `correct`, a stored vote whose time differs is replaced, and counts as new.
        """
        added, now = 0, time.time()
        with self.transaction(writes=True) as connection:
            numbers = _contender_ids(connection, {each for vote in new for each in (vote.winner, vote.loser)})
            names = {number: name for number, (name, _) in read_contenders(connection).items()}
            remaining = iter(new)
            while batch := {vote.key: vote for vote in islice(remaining, _BATCH)}:
                known = select(votes.c.key, votes.c.winner, votes.c.loser, votes.c.at).where(votes.c.key.in_(batch))
                outdated = []
                for key, winner, loser, at in connection.execute(known).all():
                    again = batch[key]
                    if (again.winner[0], again.loser[0]) != (names.get(winner), names.get(loser)):
                        raise KeyTaken(key, names.get(winner, "another"), names.get(loser, "another"))
                    if correct and again.at and abs(again.at - at) > _SAME_TIME_SECONDS:
                        outdated.append(key)
                    else:
                        del batch[key]
                if outdated:  # readers would not notice a row that changed in place
                    connection.execute(delete(votes).where(votes.c.key.in_(outdated)))
                rows = [
                    {"key": key, "winner": numbers[won], "loser": numbers[lost], "at": at or now, "conversation": said}
                    for key, won, lost, at, said in batch.values()
                ]
                if rows:
                    added += len(connection.execute(_insert_new(connection, votes).returning(votes.c.id), rows).all())
        return added

    def votes(self) -> Iterator[Vote]:
        """Yields every vote, oldest first."""
        winner, loser = contenders.alias("w"), contenders.alias("l")
        sides = (winner.c.submission_id, winner.c.revision, loser.c.submission_id, loser.c.revision)
        query = select(votes.c.key, *sides, votes.c.at, votes.c.conversation).order_by(votes.c.id)
        query = query.join(winner, votes.c.winner == winner.c.id).join(loser, votes.c.loser == loser.c.id)
        with self.transaction(writes=False) as connection:
            for row in connection.execute(query.execution_options(yield_per=_BATCH)):
                yield Vote(row[0], (row[1], row[2]), (row[3], row[4]), row[5], row[6])


def read_contenders(connection: Connection, *ids: str) -> dict[int, Contender]:
    """The contenders of the submissions `ids`, or of all submissions if none is given, by row id."""
    query = select(contenders).order_by(contenders.c.id)
    found = connection.execute(query.where(contenders.c.submission_id.in_(ids)) if ids else query)
    return {number: (id, revision) for number, id, revision in found}


def _contender_ids(connection: Connection, wanted: Set[Contender]) -> dict[Contender, int]:
    def read() -> dict[Contender, int]:
        few = [id for id, _ in wanted] if len(wanted) <= 2 else []
        return {each: number for number, each in read_contenders(connection, *few).items()}

    numbers = read()
    # Rows are inserted in sorted order, so that two writers never deadlock.
    if missing := [{"submission_id": id, "revision": revision} for id, revision in sorted(wanted - numbers.keys())]:
        connection.execute(_insert_new(connection, contenders), missing)
        return read()
    return numbers


def _insert_new(connection: Connection, table: Table) -> Insert:
    if connection.dialect.name == "sqlite":
        return sqlite.insert(table).on_conflict_do_nothing()
    return postgresql.insert(table).on_conflict_do_nothing()
