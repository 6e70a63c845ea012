"""What the loop would do: `decide`, pass after pass, in a world where every job, workload and gate succeeds."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from reconciler.checks.gates.registry import GATES
from reconciler.core.decide import Decision, decide
from reconciler.core.retries import MAX_BACKOFF_SECONDS
from reconciler.core.types.desired import Desired
from reconciler.core.types.plans import Planner
from reconciler.plan.ideal import IdealWorld, Resolve, State
from reconciler.plan.story import Step, Story

# Slots change when work happens, not what happens. Real ones show who queues, and would then only cost passes.
PASSES_WITH_SLOTS = 5
# A large fleet that shares few spare GPUs needs passes by the thousand. This bounds passes times submissions.
MAX_WORK = 100_000
MIN_PASSES = 50


@dataclass(frozen=True)
class Forecast:
    """The state before and after, and the steps between them by id, with those that are nobody's under "".

    The `unfinished` submissions were still waiting when the forecast ended.
    """

    before: State
    after: State
    steps: Mapping[str, list[Step]]
    unfinished: frozenset[str]


def forecast(
    desired: Desired, start: State, planner: Planner, resolve: Resolve, now: float, gpu_budget: int | None = None
) -> Forecast:
    count = len(desired.versions) + 1
    loop = replace(desired.settings.loop, max_jobs=2 * count, max_rollouts=2 * count)
    unqueued = replace(desired, settings=replace(desired.settings, loop=loop))
    ideal, story = IdealWorld(desired, start, resolve), Story(desired, start)
    for number in range(max(MIN_PASSES, MAX_WORK // count)):
        asked = desired if number < PASSES_WITH_SLOTS and start != State() else unqueued
        ideal.idle_if_short_of_gpus()
        decision = decide(
            asked, ideal.world, ideal.entries, now, planner, GATES, gpu_budget, route_records=ideal.routes
        )
        ideal.entries |= decision.entries
        ideal.routes |= decision.routes
        story.note(decision, ideal)
        for action in decision.actions:
            ideal.apply(action, now)
        if not ideal.finish_runs(now) and _has_ended(decision):
            break
        now += MAX_BACKOFF_SECONDS
    end = State(ideal.world, ideal.entries, ideal.routes)
    story.finish(end)
    return Forecast(start, end, story.steps, frozenset(decision.waiting))


def _has_ended(decision: Decision) -> bool:
    """Whether another pass would change nothing, since time alone ends none of the waits."""
    stuck = all(wait.blocked or wait.queued for wait in decision.waiting.values())
    return stuck and not decision.changes_anything
