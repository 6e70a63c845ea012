"""Follows each submission through the arena: the revision that it fights as, and when its figures are recorded."""

from collections.abc import Mapping
from dataclasses import fields, replace

from reconciler.core.arena.retirement import Judge, lost_battles
from reconciler.core.digests import arena_revision, contender
from reconciler.core.snapshot import Snapshot
from reconciler.core.types.standing import Figures, Standing
from reconciler.core.types.state import ArenaState, Profiled, Rated, Scored, Served
from reconciler.core.types.world import Promotion


def arena_states(snapshot: Snapshot) -> dict[str, ArenaState]:
    """The arena state of each submission that serves or has served, brought up to date."""
    desired, entries, promotions, now = snapshot.desired, snapshot.entries, snapshot.promotions, snapshot.now
    reading = snapshot.world.arena
    old = {id: entry.state.arena for id, entry in entries.items() if entry.state.arena}
    interval = desired.settings.arena.record_interval_seconds
    # One clock for all, or a large fleet would commit all the time although each record kept to its interval.
    routine_at = max((each.rated.at for each in old.values() if each.rated and each.rated.routine), default=0.0)
    if reading and lost_battles(desired.settings, entries, reading):
        reading = None
    judge = Judge(snapshot, reading) if reading else None
    states = {}
    for id in old.keys() | promotions.keys():
        arena = _followed(old.get(id), promotions.get(id), promotions, now)
        submission = desired.submissions.get(id)
        if arena.retired and submission and submission.redeploy > arena.retired.redeploy:
            arena = replace(arena, retired=None)
        # The reading is of the state as it was committed.
        if reading and judge and arena is old.get(id):
            if retired := judge.verdict(id, arena):
                arena = replace(arena, retired=retired)
            standing, rated = reading.standings.get(id), arena.rated
            if rated and rated.figures.num_battles > (standing.num_battles if standing else 0):
                if desired.settings.arena.accept_lost_battles:
                    arena = replace(arena, rated=None)
            elif standing and standing.num_battles:
                if rated is None or retired:
                    arena = replace(arena, rated=Rated(_figures(standing), now))
                elif now >= max(rated.at, routine_at) + interval and _has_moved(arena, rated.figures, standing):
                    arena = replace(arena, rated=Rated(_figures(standing), now, routine=True))
        states[id] = arena
    return states


def depends_on_time(snapshot: Snapshot) -> bool:
    """Whether a submission may come of age, or its figures may become due, with nothing else changing."""
    reading = snapshot.world.arena
    return snapshot.settings.arena.retire.is_on or bool(reading and reading.standings)


def revision_of(promotion: Promotion, reward: Promotion | None) -> str:
    return arena_revision(promotion.submission, promotion.plan.artifact, reward.plan.artifact if reward else None)


def with_measures(arena: ArenaState | None, scored: Scored | None, profiled: Profiled | None) -> ArenaState | None:
    """Copies in the measures of the contender that served, since those of an update replace them in the record."""
    if arena is None or (served := arena.served) is None:
        return arena
    if scored and scored.contender == served.contender:
        served = replace(served, family_friendly_score=scored.result.score if scored.result else None)
    if profiled and profiled.contender == served.contender:
        best = profiled.result.best if profiled.result else None
        served = replace(served, best_throughput=best.throughput if best else None)
    return arena if served == arena.served else replace(arena, served=served)


def served_by(promotion: Promotion, before: Served | None) -> Served:
    submission, params = promotion.submission, promotion.submission.generation_params
    key, size = contender(submission, promotion.plan.artifact), promotion.plan.pin.model.num_parameters
    if before and before.contender == key:
        return before
    return Served(key, submission.model_repo, size, params.max_input_tokens, params.max_output_tokens, params.best_of)


def _followed(
    old: ArenaState | None, promotion: Promotion | None, promotions: Mapping[str, Promotion], now: float
) -> ArenaState:
    """The arena state after a promotion or a withdrawal, and `old` itself if nothing has changed."""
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
    arena = replace(old, revision=revision, basis=basis, redeploy=redeploy, since=old.since or now, served=served)
    if revision != old.revision:
        arena = replace(arena, since=now, rated=None)
    return arena if redeploy == old.redeploy else replace(arena, since=now, counted_from=now)


def _has_moved(arena: ArenaState, recorded: Figures, standing: Standing) -> bool:
    """Whether the figures are news. Every vote shifts every rating a little, also of those that have stopped."""
    return recorded != _figures(standing) if arena.since is not None else recorded.num_battles != standing.num_battles


def _figures(standing: Standing) -> Figures:
    return Figures(**{field.name: getattr(standing, field.name) for field in fields(Figures)})
