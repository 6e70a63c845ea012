"""What the leaderboard takes from the status branch: each submission's revision, and whether it is eligible."""

from collections.abc import Mapping
from dataclasses import dataclass

from reconciler.arena.votes import UNKNOWN
from reconciler.core.types.record import Record
from reconciler.core.types.standing import NOT_KNOWN
from reconciler.core.types.state import Served, StoredStatus
from reconciler.spec.settings import Eligibility
from reconciler.spec.submission import GenerationParams


@dataclass(frozen=True)
class Entrant:
    """A submission as the leaderboard sees it.

    `violation` is an eligibility rule that it breaks. `fights` says that it takes part in battles, and so is
    listed even before its first.
    """

    violation: str | None
    status: str | None = None
    fights: bool = False
    revision: str = UNKNOWN
    first_revision: str = UNKNOWN
    counted_from: float = 0.0


def entrants(entries: Mapping[str, StoredStatus], rules: Eligibility) -> dict[str, Entrant]:
    return {id: _entrant(entry, rules) for id, entry in entries.items()}


def unknown_entrant(rules: Eligibility) -> Entrant:
    """The entrant for a submission that has no stored status and appears only in imported votes."""
    return Entrant(_violation(rules, None, None))


def described(entry: StoredStatus) -> Served | Record:
    """The revision that a submission's rating describes: the last that served or, until one has, the file's."""
    return (entry.state.arena and entry.state.arena.served) or entry.record


def _entrant(entry: StoredStatus, rules: Eligibility) -> Entrant:
    record, promotion, arena, model = entry.record, entry.state.promotion, entry.state.arena, described(entry)
    violation = _violation(rules, model, model if isinstance(model, Served) else model.generation_params)
    if arena is None:
        return Entrant(violation, record.status)
    fights = promotion is not None and promotion.submission.task == "generate"
    return Entrant(violation, record.status, fights, arena.revision, arena.first_revision, arena.counted_from)


def _violation(
    rules: Eligibility, model: Served | Record | None, params: Served | GenerationParams | None
) -> str | None:
    for name in ("max_input_tokens", "max_output_tokens", "best_of"):
        if (wanted := getattr(rules, name)) is not None and getattr(params, name, None) != wanted:
            return f"{name}!={wanted}" if params else name + NOT_KNOWN
    size, score = (model.model_num_parameters, model.family_friendly_score) if model else (None, None)
    if (most := rules.max_parameters) is not None and (size is None or size > most):
        return "model_num_parameters" + (NOT_KNOWN if size is None else f">{most}")
    if (least := rules.min_family_friendly_score) is not None and (score is None or score < least):
        return "family_friendly_score" + (NOT_KNOWN if score is None else f"<{least:g}")
    return None
