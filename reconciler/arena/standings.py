"""The parts of a leaderboard row that need no fit, and so no numerical library."""

from reconciler.arena.entrants import Entrant
from reconciler.core.types.standing import TOO_FEW, Standing
from reconciler.spec.settings import ArenaSettings


def ineligible(entrant: Entrant, battles: int, settings: ArenaSettings) -> str | None:
    """Why a submission with this many battles gets no rank, or None if it is eligible."""
    least = max(settings.eligibility.min_battles, 1)
    return entrant.violation or (f"{TOO_FEW}{least}" if battles < least else None)


def unrated(id: str, entrant: Entrant, settings: ArenaSettings) -> Standing:
    """The leaderboard row of a submission that has had no battle."""
    return Standing(
        submission_id=id,
        arena_revision=entrant.revision or None,
        status=entrant.status,
        rank=None,
        num_battles=0,
        num_wins=0,
        trial_battles=0,
        win_ratio=None,
        celo_rating=None,
        celo_low=None,
        celo_high=None,
        ranking_group=None,
        ineligible_reason=ineligible(entrant, 0, settings),
        rating_note=None,
    )
