"""Automatic deactivation: who is retired and why, and what the rest of the loop makes of that."""

import heapq
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property

from reconciler.core.snapshot import Snapshot, Subject
from reconciler.core.types.conditions import Retired
from reconciler.core.types.desired import Desired
from reconciler.core.types.standing import Standing
from reconciler.core.types.state import ArenaState, Retirement, StoredStatus
from reconciler.core.types.step import NOTHING, Step, Wait, found
from reconciler.core.types.world import Reading
from reconciler.spec.settings import Settings
from reconciler.spec.submission import Submission

DAY = 86_400
BY_BATTLES, BY_AGE, RETIRING = "RetiredByBattles", "RetiredByAge", "Retiring"


def retirements(submissions: Mapping[str, Submission], entries: Mapping[str, StoredStatus]) -> dict[str, Retirement]:
    """The retirements that are committed, and that no file has lifted by raising `redeploy`."""
    return {
        id: retired
        for id, entry in entries.items()
        if (arena := entry.state.arena) and (retired := arena.retired)
        if id in submissions and submissions[id].redeploy <= retired.redeploy
    }


def as_retired(desired: Desired, entries: Mapping[str, StoredStatus]) -> Desired:
    """The desired state, as if the files of the retired submissions said that they are inactive or torn down."""
    stopped = {
        id: replace(submission, state=each.state)
        for id, each in retirements(desired.submissions, entries).items()
        if (submission := desired.submissions[id]).state != "torndown"
    }
    return replace(desired, submissions={**desired.submissions, **stopped}) if stopped else desired


def retire(subject: Subject) -> Step:
    """A verdict is committed before anything stops, so that neither a crash nor an outage can undo half of it."""
    if subject.arena is None or subject.arena.retired is None:
        return NOTHING
    if committed := subject.state.arena and subject.state.arena.retired:
        return found(Retired(committed, committed=True))
    return found(Retired(subject.arena.retired, committed=False), wait=Wait())


def lost_battles(settings: Settings, entries: Mapping[str, StoredStatus], reading: Reading) -> str | None:
    """A complaint if some that serve have fewer battles than their records, as in a database of another fleet."""
    lost = [
        id
        for id, entry in entries.items()
        if (arena := entry.state.arena) and arena.rated and arena.since is not None
        if arena.rated.figures.num_battles > (reading.standings[id].num_battles if id in reading.standings else 0)
    ]
    if not lost or settings.arena.accept_lost_battles:
        return None
    advice = "Restore it or, if those votes are gone for good, set arena.accept_lost_battles"
    return f"the battles database has fewer battles of {min(lost)} than its record. {advice}"


@dataclass
class Judge:
    """Applies the rules of retirement. It goes by the time of the reading, so that a stale one finds nothing new."""

    snapshot: Snapshot
    reading: Reading

    def verdict(self, id: str, arena: ArenaState) -> Retirement | None:
        """The retirement or teardown that is due, or None if the submission stays as it is."""
        rules, submission, entry = (
            self.snapshot.settings.arena.retire,
            self.snapshot.desired.submissions.get(id),
            self.snapshot.entries[id],
        )
        if not rules.is_on or submission is None or submission.state != "active" or submission.suspend:
            return None
        if entry.record.status == "pending" or entry.state.version != self.snapshot.desired.versions[id]:
            return None
        if id in self._in_use or any(fnmatchcase(id, each) for each in rules.protected):
            return None
        due = self._teardown(arena.retired) if arena.retired else self._retirement(submission, arena)
        return None if due is None or self._is_among_the_best(id) or id in self._stand_ins else due

    def _retirement(self, submission: Submission, arena: ArenaState) -> Retirement | None:
        rules, standing, at = (
            self.snapshot.settings.arena.retire,
            self.reading.standings.get(submission.id),
            self.reading.at,
        )
        if arena.since is None:
            return None
        if rules.after_battles and standing and standing.trial_battles >= rules.after_battles:
            reason, cause = BY_BATTLES, f"{standing.trial_battles:,} battles (after_battles: {rules.after_battles})"
        elif rules.after_days and (days := (at - arena.since) / DAY) >= rules.after_days:
            reason, cause = BY_AGE, f"{days:.3g} days (after_days: {rules.after_days:g})"
        else:
            return None
        if standing is None or standing.celo_rating is None:
            place = "It has no rating."
        elif not (standing.may_rank or standing.lacks_a_measure):
            place = f"It is not eligible: {standing.ineligible_reason}."
        else:
            ahead = f"it is behind {self._better(standing)} of those serving (keep_best: {rules.keep_best})"
            place = f"At a rating of {standing.unrounded().celo_rating:.0f}, {ahead}."
        return Retirement(reason, f"Retired after {cause}. {place}", at, submission.redeploy)

    def _teardown(self, retired: Retirement) -> Retirement | None:
        days = self.snapshot.settings.arena.retire.teardown_after_days
        if retired.state == "torndown" or days is None or self.reading.at < retired.at + days * DAY:
            return None
        return replace(retired, state="torndown")

    def _is_among_the_best(self, id: str) -> bool:
        """Whether `keep_best` protects it. A measurement that failed takes no model down."""
        rules, standing = self.snapshot.settings.arena.retire, self.reading.standings.get(id)
        if standing is None or not (standing.may_rank or standing.lacks_a_measure):
            return False
        return self._better(standing) < rules.keep_best

    @cached_property
    def _stand_ins(self) -> set[str]:
        """Who fills the places of `keep_best` when too few are eligible: the highest rated, and then the newest."""
        others = []
        for id in self.snapshot.promotions.keys() & self._wanted.keys():
            standing, arena = (
                self.reading.standings.get(id),
                id in self.snapshot.entries and self.snapshot.entries[id].state.arena,
            )
            if self.snapshot.promotions[id].submission.task == "generate" and not (standing and standing.may_rank):
                rating = -math.inf if standing is None or standing.celo_rating is None else standing.celo_rating
                others.append((rating, (arena and arena.since) or math.inf, id))
        free = self.snapshot.settings.arena.retire.keep_best - sum(map(len, self._field.values()))
        return {id for *_, id in heapq.nlargest(free, others)}

    def _better(self, standing: Standing) -> int:
        """How many that serve are ahead of it both on the leaderboard and on a cautious view."""
        rivals = self._field.get(standing.ranking_group, ())
        rating, cautious = self._scores(standing)
        return sum(theirs > rating and cautiously > cautious for theirs, cautiously in rivals)

    def _scores(self, standing: Standing) -> tuple[float, float]:
        """A rating and a cautious rating. With few battles the second is the interval's lower end."""
        rules = self.snapshot.settings.arena
        proved = standing.num_battles >= min(rules.eligibility.min_battles, rules.retire.after_battles or math.inf)
        return standing.celo_rating or 0, (standing.celo_rating if proved else standing.celo_low) or 0

    @cached_property
    def _field(self) -> Mapping[str | None, list[tuple[float, float]]]:
        """By ranking group, the scores of the submissions that serve and are meant to."""
        groups = defaultdict(list)
        for id in self.snapshot.promotions.keys() & self._wanted.keys():
            if (standing := self.reading.standings.get(id)) and standing.may_rank:
                groups[standing.ranking_group].append(self._scores(standing))
        return groups

    @cached_property
    def _wanted(self) -> dict[str, Submission]:
        retired = retirements(self.snapshot.desired.submissions, self.snapshot.entries)
        return {
            id: each
            for id, each in self.snapshot.desired.submissions.items()
            if each.state == "active" and id not in retired
        }

    @cached_property
    def _in_use(self) -> set[str | None]:
        settings = self.snapshot.settings
        users = [*self._wanted.values(), *(promotion.submission for promotion in self.snapshot.promotions.values())]
        named = {each.reward_model for each in users}
        named.update(id for each in users for gate in self.snapshot.gates if (id := gate.baseline(each)) != each.id)
        named.update(self.snapshot.routes_by_target, *(route.to for route in self.snapshot.desired.routes.values()))
        named.update(gate.get("baseline") for gate in settings.defaults.get("gates", {}).values())
        return named | {settings.safety.scorer, settings.arena.anchor, settings.defaults.get("reward_model")}
