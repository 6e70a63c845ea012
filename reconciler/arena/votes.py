"""The types of a vote and of the contenders that it compares."""

from typing import NamedTuple

# A submission's id and its arena revision.
Contender = tuple[str, str]
# The revision of an imported vote for a submission that has not served here yet.
UNKNOWN = ""


class Vote(NamedTuple):
    """One contender's win over another.

    Votes with the same `key` count once. `at` is when the vote was stored, and `conversation` is JSON.
    """

    key: str
    winner: Contender
    loser: Contender
    at: float | None = None
    conversation: str | None = None


class KeyTaken(Exception):
    """A vote with the same key, but another winner or loser, is already stored."""

    def __init__(self, key: str, winner: str, loser: str) -> None:
        super().__init__(f"{winner} over {loser}")
        self.key = key
