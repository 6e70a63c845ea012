"""Chooses the two submissions for the next battle."""

from collections.abc import Iterable, Mapping
from random import Random

from reconciler.core.types.standing import Standing

# In rating points. An unrated submission is given this margin of error, and wider margins are capped at it.
WIDEST_MARGIN = 400


def choose_pair(revisions: Mapping[str, str], standings: Iterable[Standing], random: Random) -> tuple[str, str]:
    """Picks two ids from `revisions`, in random order: one weighted by its rating's variance, and one uniformly.

    If both were chosen by variance, newcomers would only meet each other, and never join the main group.
    """
    margins = dict.fromkeys(revisions, float(WIDEST_MARGIN))
    for row in standings:
        is_current = row.submission_id in revisions and revisions[row.submission_id] == row.arena_revision
        if is_current and row.celo_high is not None and row.celo_low is not None:
            margins[row.submission_id] = min(max((row.celo_high - row.celo_low) / 2, 0.01), WIDEST_MARGIN)
    [unsure] = random.choices(list(margins), [margin**2 for margin in margins.values()])
    other = random.choice([id for id in margins if id != unsure])
    return (unsure, other) if random.random() < 0.5 else (other, unsure)
