"""Takes a canary a step on: rolls it back, gives it more traffic, or leaves it as it is."""

from dataclasses import replace

from reconciler.core.digests import digest
from reconciler.core.routing.evidence import looks_worse, worse_in
from reconciler.core.routing.targets import inputs_of, not_deployed, revisions_of, serving_digest
from reconciler.core.snapshot import Snapshot
from reconciler.core.types.routes import Canary, Counts, Split, StepCounts, Verdict
from reconciler.spec.route import CanarySettings, Route, in_words


def begin(snapshot: Snapshot, split: Split, route: Route, settings: CanarySettings) -> Split:
    id, revisions = digest(route.name, dict(route.to), snapshot.now)[:12], revisions_of(snapshot, route.to)
    canary = Canary(id, route.to, revisions, settings.steps[0], snapshot.now, settings.max_seconds)
    return Split(split.name, split.stable, canary)


def abort(snapshot: Snapshot, split: Split, canary: Canary) -> Split:
    message = f"The canary of {in_words(canary.to)} was stopped at {canary.percent}%, since the file has changed."
    return _ended(split, Verdict("Aborted", canary.to, message, _all_steps(snapshot, canary)))


def roll_back(snapshot: Snapshot, split: Split, canary: Canary, route: Route | None) -> Split | None:
    """The split without its canary, if the traffic so far shows that to be worse. Any gateway's counts can show it."""
    steps = _all_steps(snapshot, canary)
    if (signal := worse_in(steps, judges_latency=canary.max_seconds is not None)) is None:
        return None
    how = "fails more often" if signal == "errors" else f"takes over {canary.max_seconds:g} s more often"
    message = f"{in_words(canary.to)} {how} than {in_words(split.stable)}, and was rolled back. {figures(steps[-1])}"
    inputs = inputs_of(snapshot, route) if route else ""
    return _ended(split, Verdict("RolledBack", canary.to, message, steps, inputs))


def advance(snapshot: Snapshot, split: Split, canary: Canary, route: Route, settings: CanarySettings) -> Split:
    """Ends the step once its time is over, if every gateway has been read since."""
    traffic, counts = snapshot.world.traffic, counts_of(snapshot, canary)
    if traffic is None or traffic.gap or traffic.at < canary.since + settings.step_seconds:
        return split
    steps, answered = (*canary.steps, counts), counts.canary.answered
    if answered < settings.min_requests:
        if settings.on_silence == "roll_back":
            message = f"{too_few(canary, counts, settings)} It was rolled back, as on_silence says."
            return _ended(split, Verdict("TooLittleTraffic", canary.to, message, steps, inputs_of(snapshot, route)))
        # One session's errors count once in the test, and must not pass for silence.
        if settings.on_silence == "wait" or counts.canary.errors > answered:
            return split
    if not_deployed(snapshot, canary.to) or looks_worse(counts):
        return split
    if percent := next((each for each in settings.steps if each > canary.percent), None):
        later = replace(canary, percent=percent, since=snapshot.now, max_seconds=settings.max_seconds, steps=steps)
        return replace(split, canary=later)
    found = "no regression found" if answered >= settings.min_requests else "too few requests to tell"
    message = f"Its canary ended with {found}. {figures(counts)}"
    verdict = Verdict("Promoted", canary.to, message, steps, serving_digest(snapshot, split.stable))
    return Split(split.name, canary.to, verdict=verdict)


def counts_of(snapshot: Snapshot, canary: Canary) -> StepCounts:
    """The counts of the step that is under way."""
    traffic = snapshot.world.traffic
    return (traffic.steps.get(canary.step_id) if traffic else None) or StepCounts(canary.percent)


def figures(step: StepCounts) -> str:
    def of(counts: Counts) -> str:
        slow = f" and {counts.slow:,} slow" * bool(step.canary.slow or step.stable.slow)
        return f"{counts.errors:,} failed{slow} of {counts.requests:,}"

    return f"Requests at {step.percent}%: {of(step.canary)} on the canary, {of(step.stable)} on the rest."


def too_few(canary: Canary, counts: StepCounts, settings: CanarySettings) -> str:
    answered = f"{in_words(canary.to)} answered {counts.canary.answered:,} requests well"
    return f"In {settings.step_seconds:g} s at {canary.percent}%, {answered}; min_requests is {settings.min_requests}."


def _all_steps(snapshot: Snapshot, canary: Canary) -> tuple[StepCounts, ...]:
    return (*canary.steps, counts_of(snapshot, canary))


def _ended(split: Split, verdict: Verdict) -> Split:
    return Split(split.name, split.stable, verdict=verdict)
