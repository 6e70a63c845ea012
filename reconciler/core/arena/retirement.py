"""Automatic deactivation: who is retired and why, and what the rest of the loop makes of that."""

import heapq
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property

from reconciler.core.rollout.draft import Case, Outcome, Wait
from reconciler.core.types.desired import ArenaState, Desired, Retirement, StoredStatus
from reconciler.core.types.standing import Standing
from reconciler.core.types.world import Promotion, Reading
from reconciler.spec.settings import Settings
from reconciler.spec.submission import Submission

DAY = 86_400
BY_BATTLES, BY_AGE, RETIRING = "RetiredByBattles", "RetiredByAge", "Retiring"


def retirements(submissions: Mapping[str, Submission], entries: Mapping[str, StoredStatus]) -> dict[str, Retirement]:
    """Those that are committed, and that the file has not lifted."""
    return {
        id: retired
        for id, entry in entries.items()
        if (career := entry.state.career) and (retired := career.retired)
        if id in submissions and submissions[id].redeploy <= retired.redeploy
    }


def as_retired(desired: Desired, retired: Mapping[str, Retirement]) -> Desired:
    """As if their files said so."""
    stopped = {
        id: replace(submission, state=each.state)
        for id, each in retired.items()
        if (submission := desired.submissions[id]).state != "torndown"
    }
    return replace(desired, submissions={**desired.submissions, **stopped}) if stopped else desired


def explained(outcome: Outcome, case: Case) -> Outcome:
    """A verdict is committed before anything stops, so that neither a crash nor an outage can undo half of it."""
    if case.career is None or (retired := case.career.retired) is None:
        return outcome
    if not (committed := case.memory.career and case.memory.career.retired):
        return Outcome("pending", "stop", RETIRING, retired.why, Wait())
    way_back = f"To revive it, set redeploy: {committed.redeploy + 1}."
    if outcome.status == committed.state and outcome.reason in ("Inactive", "TornDown"):
        weights = "kept" if outcome.status == "inactive" else "deleted"
        message = f"{committed.why} Its weights are {weights}. {way_back}"
        return replace(outcome, reason=committed.reason, message=message)
    if outcome.status == "failed":
        return replace(outcome, message=f"{outcome.message}\n{committed.why} {way_back}")
    return outcome


def lost_battles(settings: Settings, entries: Mapping[str, StoredStatus], reading: Reading) -> str | None:
    """A complaint if some that serve have fewer battles than their records, as in a database of another fleet."""
    lost = [
        id
        for id, entry in entries.items()
        if (career := entry.state.career) and career.rated and career.since is not None
        if career.rated.figures.num_battles > (reading.standings[id].num_battles if id in reading.standings else 0)
    ]
    if not lost or settings.arena.accept_lost_battles:
        return None
    advice = "Restore it or, if those votes are gone for good, set arena.accept_lost_battles"
    return f"the battles database has fewer battles of {min(lost)} than its record. {advice}"


@dataclass
class Judge:
    """It goes by the time of the reading, so that one which has grown old can find nothing new."""

    desired: Desired
    entries: Mapping[str, StoredStatus]
    promotions: Mapping[str, Promotion]
    reading: Reading

    def verdict(self, id: str, career: ArenaState) -> Retirement | None:
        """None if it stays as it is."""
        rules, submission, entry = (
            self.desired.settings.arena.retire,
            self.desired.submissions.get(id),
            self.entries[id],
        )
        if not rules.is_on or submission is None or submission.state != "active" or submission.suspend:
            return None
        if entry.record.status == "pending" or entry.state.version != self.desired.versions[id]:
            return None
        if id in self._in_use or any(fnmatchcase(id, each) for each in rules.protected):
            return None
        due = self._teardown(career.retired) if career.retired else self._retirement(submission, career)
        return None if due is None or self._is_among_the_best(id) or id in self._stand_ins else due

    def _retirement(self, submission: Submission, career: ArenaState) -> Retirement | None:
        rules, standing, at = (
            self.desired.settings.arena.retire,
            self.reading.standings.get(submission.id),
            self.reading.at,
        )
        if career.since is None:
            return None
        if rules.after_battles and standing and standing.trial_battles >= rules.after_battles:
            reason, cause = BY_BATTLES, f"{standing.trial_battles:,} battles (after_battles: {rules.after_battles})"
        elif rules.after_days and (days := (at - career.since) / DAY) >= rules.after_days:
            reason, cause = BY_AGE, f"{days:.3g} days (after_days: {rules.after_days:g})"
        else:
            return None
        if standing is None or standing.celo_rating is None:
            place = "It has no rating."
        elif not (standing.may_rank or standing.lacks_a_measure):
            place = f"It is not eligible: {standing.ineligible_reason}."
        else:
            ahead = f"it is behind {self._better(standing)} of those serving (keep_best: {rules.keep_best})"
            place = f"At a rating of {standing.celo_rating:.0f}, {ahead}."
        return Retirement(reason, f"Retired after {cause}. {place}", at, submission.redeploy)

    def _teardown(self, retired: Retirement) -> Retirement | None:
        days = self.desired.settings.arena.retire.teardown_after_days
        if retired.state == "torndown" or days is None or self.reading.at < retired.at + days * DAY:
            return None
        return replace(retired, state="torndown")

    def _is_among_the_best(self, id: str) -> bool:
        """A measurement that failed takes no model down."""
        rules, standing = self.desired.settings.arena.retire, self.reading.standings.get(id)
        if standing is None or not (standing.may_rank or standing.lacks_a_measure):
            return False
        return self._better(standing) < rules.keep_best

    @cached_property
    def _stand_ins(self) -> set[str]:
        """Those that get the places for which too few may rank: the highest rated, and then the newest."""
        others = []
        for id in self.promotions.keys() & self._wanted.keys():
            standing, career = self.reading.standings.get(id), id in self.entries and self.entries[id].state.career
            if self.promotions[id].submission.task == "generate" and not (standing and standing.may_rank):
                rating = -math.inf if standing is None or standing.celo_rating is None else standing.celo_rating
                others.append((rating, (career and career.since) or math.inf, id))
        free = self.desired.settings.arena.retire.keep_best - sum(map(len, self._field.values()))
        return {id for *_, id in heapq.nlargest(free, others)}

    def _better(self, standing: Standing) -> int:
        """How many that serve are ahead of it both on the leaderboard and on a cautious view."""
        rivals = self._field.get(standing.ranking_group, ())
        rating, cautious = self._scores(standing)
        return sum(theirs > rating and cautiously > cautious for theirs, cautiously in rivals)

    def _scores(self, standing: Standing) -> tuple[float, float]:
        """A lucky start must not push out one that has proved itself, so it counts at its interval's lower end."""
        arena = self.desired.settings.arena
        proved = standing.num_battles >= min(arena.eligibility.min_battles, arena.retire.after_battles or math.inf)
        return standing.celo_rating or 0, (standing.celo_rating if proved else standing.celo_low) or 0

    @cached_property
    def _field(self) -> Mapping[str | None, list[tuple[float, float]]]:
        """By group, those that serve and are meant to."""
        groups = defaultdict(list)
        for id in self.promotions.keys() & self._wanted.keys():
            if (standing := self.reading.standings.get(id)) and standing.may_rank:
                groups[standing.ranking_group].append(self._scores(standing))
        return groups

    @cached_property
    def _wanted(self) -> dict[str, Submission]:
        retired = retirements(self.desired.submissions, self.entries)
        return {
            id: each for id, each in self.desired.submissions.items() if each.state == "active" and id not in retired
        }

    @cached_property
    def _in_use(self) -> set[str | None]:
        settings = self.desired.settings
        users = [*self._wanted.values(), *(promotion.submission for promotion in self.promotions.values())]
        named = {name for each in users for name in (each.reward_model, each.gates.fidelity.baseline)}
        baseline = settings.defaults.get("gates", {}).get("fidelity", {}).get("baseline")
        return named | {settings.safety.scorer, settings.arena.anchor, settings.defaults.get("reward_model"), baseline}
