"""Holds the votes of a file on disk between reading and storing them, so that a long file takes little memory."""

import sqlite3
from collections.abc import Iterator

from reconciler.arena.votes import Vote


class Spool:
    """The votes that were added, in order. It can be iterated any number of times.

    A vote without a key gets one from `prefix` and its position.
    """

    def __init__(self) -> None:
        self.prefix, self._count = "", 0
        # With no name, SQLite keeps the database in a temporary file that no other process sees.
        self._database = sqlite3.connect("")
        columns = "key UNIQUE, line, winner, won_as, loser, lost_as, at, conversation"
        self._database.execute(f"CREATE TABLE votes (number INTEGER PRIMARY KEY, {columns})")

    def add(self, line: int, vote: Vote) -> int | None:
        """Adds a vote, unless an earlier one has its key. Returns the line of that one."""
        row = (self._count, vote.key or None, line, *vote.winner, *vote.loser, vote.at, vote.conversation)
        try:
            self._database.execute("INSERT INTO votes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row)
        except sqlite3.IntegrityError:
            return self.line_of(vote.key)
        self._count += 1
        return None

    def line_of(self, key: str) -> int:
        number = key.removeprefix(f"{self.prefix}-")
        query = "SELECT line FROM votes WHERE key = ? OR number = ? ORDER BY key IS NULL"
        return int(
            self._database.execute(
                query, (key, int(number) if number != key and number.isdecimal() else -1)
            ).fetchone()[0]
        )

    def __iter__(self) -> Iterator[Vote]:
        for number, key, _, winner, won_as, loser, lost_as, at, said in self._database.execute("SELECT * FROM votes"):
            yield Vote(key or f"{self.prefix}-{number:07}", (winner, won_as), (loser, lost_as), at, said)

    def __len__(self) -> int:
        return self._count

    def close(self) -> None:
        self._database.close()
