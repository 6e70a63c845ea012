"""Where a submission stands in the arena. Descriptions stand in `schemas/record.json`."""

from dataclasses import dataclass, field, replace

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
    The figures are rounded as records store them. `fitted` is the rating and its bounds before that.
    """

    submission_id: str
    arena_revision: str | None
    status: str | None
    rank: int | None
    trial_battles: int
    fitted: tuple[float, float, float] | None = field(default=None, compare=False)

    def unrounded(self) -> "Standing":
        """The row to show to people, whose figures must be rounded only once."""
        if self.fitted is None:
            return self
        (rating, low, high), ratio = self.fitted, self.num_wins / self.num_battles
        return replace(self, celo_rating=rating, celo_low=low, celo_high=high, win_ratio=ratio, fitted=None)

    @property
    def may_rank(self) -> bool:
        """Whether it has a rating, and lacks nothing for a rank but perhaps battles."""
        return self.celo_rating is not None and (self.ineligible_reason or TOO_FEW).startswith(TOO_FEW)

    @property
    def lacks_a_measure(self) -> bool:
        """Whether it has a rating, and a rule of eligibility asks for a figure that it has not got."""
        return self.celo_rating is not None and (self.ineligible_reason or "").endswith(NOT_KNOWN)


def win_percent(wins: int, battles: int) -> str:
    """The share of wins to a tenth of a percent. A half goes up, as it does on the dashboard."""
    return f"{(2000 * wins + battles) // (2 * battles) / 10 if battles else 0:.1f}%"


def points(rating: float) -> str:
    """A rating in whole points. A stored one that ends in a half may have come from either side, so it keeps it."""
    return f"{rating:.1f}" if rating % 1 == 0.5 else f"{rating:.0f}"
