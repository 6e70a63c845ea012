"""Where a submission stands in the arena. Descriptions stand in `schemas/record.json`."""

from dataclasses import dataclass

MAIN_GROUP = "main"
TOO_FEW = "num_battles<"
NOT_KNOWN = " unknown"


@dataclass(frozen=True, kw_only=True)
class Figures:
    """What goes into a record. `celo_low` and `celo_high` bound the rating's 95% interval."""

    num_battles: int
    num_wins: int
    win_ratio: float | None
    celo_rating: float | None
    celo_low: float | None
    celo_high: float | None
    ranking_group: str | None
    ineligible_reason: str | None
    rating_note: str | None


@dataclass(frozen=True, kw_only=True)
class Standing(Figures):
    """A row of the leaderboard. `rank` is within its group, among the eligible.

    `status` is None for one that was never deployed here. `trial_battles` are those since its last redeploy.
    """

    submission_id: str
    arena_revision: str | None
    status: str | None
    rank: int | None
    trial_battles: int

    @property
    def may_rank(self) -> bool:
        """Whether it has a rating, and lacks nothing for a rank but perhaps battles."""
        return self.celo_rating is not None and (self.ineligible_reason or TOO_FEW).startswith(TOO_FEW)

    @property
    def lacks_a_measure(self) -> bool:
        """Whether it has a rating, and a rule of eligibility asks for a figure that it has not got."""
        return self.celo_rating is not None and (self.ineligible_reason or "").endswith(NOT_KNOWN)
