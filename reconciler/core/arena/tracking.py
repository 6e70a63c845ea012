"""Follows each submission through the arena: the revision that it fights as, and when its figures are recorded."""

from collections.abc import Mapping
from dataclasses import fields, replace

from reconciler.core.arena.retirement import Judge, lost_battles
from reconciler.core.digests import arena_revision, contender
from reconciler.core.types.desired import ArenaState, Desired, Profiled, Rated, Scored, Served, StoredStatus
from reconciler.core.types.standing import Figures, Standing
from reconciler.core.types.world import Promotion, Reading


def changed_careers(
    desired: Desired,
    entries: Mapping[str, StoredStatus],
    promotions: Mapping[str, Promotion],
    reading: Reading | None,
    now: float,
) -> dict[str, ArenaState]:
    old = {id: entry.state.career for id, entry in entries.items() if entry.state.career}
    interval = desired.settings.arena.record_interval_seconds
    # One clock for all, or a large fleet would commit all the time although each record kept to its interval.
    routine_at = max((each.rated.at for each in old.values() if each.rated and each.rated.routine), default=0.0)
    if reading and lost_battles(desired.settings, entries, reading):
        reading = None
    judge = Judge(desired, entries, promotions, reading) if reading else None
    changed = {}
    for id in old.keys() | promotions.keys():
        career = _followed(old.get(id), promotions.get(id), promotions, now)
        submission = desired.submissions.get(id)
        if career.retired and submission and submission.redeploy > career.retired.redeploy:
            career = replace(career, retired=None)
        # The reading is of the career as it was committed.
        if reading and judge and career is old.get(id):
            if retired := judge.verdict(id, career):
                career = replace(career, retired=retired)
            standing, rated = reading.standings.get(id), career.rated
            if rated and rated.figures.num_battles > (standing.num_battles if standing else 0):
                if desired.settings.arena.accept_lost_battles:
                    career = replace(career, rated=None)
            elif standing and standing.num_battles:
                if rated is None or retired:
                    career = replace(career, rated=Rated(_figures(standing), now))
                elif now >= max(rated.at, routine_at) + interval and _has_moved(career, rated.figures, standing):
                    career = replace(career, rated=Rated(_figures(standing), now, routine=True))
        if career is not old.get(id):
            changed[id] = career
    return changed


def revision_of(promotion: Promotion, reward: Promotion | None) -> str:
    return arena_revision(promotion.submission, promotion.plan.artifact, reward.plan.artifact if reward else None)


def with_measures(career: ArenaState | None, scored: Scored | None, profiled: Profiled | None) -> ArenaState | None:
    """Keeps those of the contender that served, since an update's measures take their place elsewhere."""
    if career is None or (served := career.served) is None:
        return career
    if scored and scored.of == served.contender:
        served = replace(served, family_friendly_score=scored.result.score if scored.result else None)
    if profiled and profiled.of == served.contender:
        best = profiled.result.best if profiled.result else None
        served = replace(served, best_throughput=best.throughput if best else None)
    return career if served == career.served else replace(career, served=served)


def served_by(promotion: Promotion, before: Served | None) -> Served:
    submission, params = promotion.submission, promotion.submission.generation_params
    key, size = contender(submission, promotion.plan.artifact), promotion.plan.pin.model.num_parameters
    if before and before.contender == key:
        return before
    return Served(key, submission.model_repo, size, params.max_input_tokens, params.max_output_tokens, params.best_of)


def _followed(
    old: ArenaState | None, promotion: Promotion | None, promotions: Mapping[str, Promotion], now: float
) -> ArenaState:
    """`old` itself if nothing has changed."""
    if promotion is None:
        assert old is not None
        return old if old.since is None else replace(old, since=None)
    reward, redeploy = promotions.get(promotion.submission.reward_model or ""), promotion.submission.redeploy
    basis = promotion.gate_revision + (reward.plan.artifact if reward else "")
    if old and old.since is not None and (old.basis, old.redeploy) == (basis, redeploy):
        return old
    revision, served = revision_of(promotion, reward), served_by(promotion, old.served if old else None)
    if old is None:
        return ArenaState(revision, basis, revision, redeploy, now, served=served)
    career = replace(old, revision=revision, basis=basis, redeploy=redeploy, since=old.since or now, served=served)
    if revision != old.revision:
        career = replace(career, since=now, rated=None)
    return career if redeploy == old.redeploy else replace(career, since=now, counted_from=now)


def _has_moved(career: ArenaState, recorded: Figures, standing: Standing) -> bool:
    """Every vote shifts every rating a little, which is no news of one that has stopped fighting."""
    return recorded != _figures(standing) if career.since is not None else recorded.num_battles != standing.num_battles


def _figures(standing: Standing) -> Figures:
    return Figures(**{field.name: getattr(standing, field.name) for field in fields(Figures)})
