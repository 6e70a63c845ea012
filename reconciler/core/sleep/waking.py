"""Follows each workload that has gone to sleep: lets it go, and starts it again when a request or a gate wants it.

Its owners need neither it nor anything from it meanwhile, so their records hold still.
"""

from collections.abc import Iterable, Mapping, Set

from reconciler.core.budget.admission import Budget
from reconciler.core.operations import Blocked, Progress, Running, follow
from reconciler.core.retries import BackOff
from reconciler.core.serving.draining import NOTICE_SECONDS
from reconciler.core.sleep.idleness import may_sleep
from reconciler.core.snapshot import Snapshot
from reconciler.core.types.actions import NoteSleep, StartWorkload
from reconciler.core.types.claims import NO_GPU_MEMORY, Denial, WorkloadClaim
from reconciler.core.types.conditions import Replacing
from reconciler.core.types.refs import Awake, SleepRef, WorkloadRef
from reconciler.core.types.sleep import REPLACED, Sleep, SleepState, Usage
from reconciler.core.types.step import NOTHING, Step, Wait, found, needing
from reconciler.core.types.world import Attempt, Run
from reconciler.faults import Failure

# With a full budget, a wake waits this long for a workload that is in use to become idle.
PATIENCE_SECONDS = 10
_NO_ROOM = "The GPU budget has no room for it: every other workload is in use, or does not sleep."
_NO_MEMORY = "This machine's GPUs have no room for it: every other workload is in use, or does not sleep."
_NO_WEIGHTS = "Its weights are missing from the store."


def wake_called(snapshot: Snapshot, budget: Budget) -> dict[str, Step]:
    """Steps the workloads that requests are held for. They come before all rollouts, since a client is waiting.

    One that may be giving its GPUs to its own replacement is left for `step_sleepers`.
    """
    usage = snapshot.world.traffic.usage if snapshot.world.traffic else {}
    called = (name for name in snapshot.sleeps.keys() & usage.keys() if usage[name].waiting)
    steps = _steps(snapshot, budget, (name for name in called if not _may_be_replaced(snapshot, name)))
    budget.spare_recently_used()
    return steps


def step_sleepers(snapshot: Snapshot, budget: Budget, steps: Mapping[str, Step], done: Set[str]) -> dict[str, Step]:
    """Steps the sleeping workloads that are not `done`, given the submissions' steps."""
    awake = needed_awake(steps.values())
    replacing = (snapshot.promotions.get(id) for id, step in steps.items() if step.get(Replacing))
    budget.keep_awake(awake)
    return _steps(
        snapshot, budget, snapshot.sleeps.keys() - done, awake, {each.plan.name for each in replacing if each}
    )


def needed_awake(steps: Iterable[Step]) -> set[str]:
    return {ref.workload for step in steps for ref in step.needs if isinstance(ref, Awake)}


def _steps(
    snapshot: Snapshot,
    budget: Budget,
    names: Iterable[str],
    awake: Set[str] = frozenset(),
    replaced: Set[str] = frozenset(),
) -> dict[str, Step]:
    """A step for each workload, in the order in which they came to be wanted."""
    traffic, steps = snapshot.world.traffic, {}
    for sleep in sorted(
        map(snapshot.sleeps.__getitem__, names), key=lambda each: (each.state == "asleep", each.since, each.workload)
    ):
        name = sleep.workload
        usage, workload = traffic.usage.get(name) if traffic else None, snapshot.world.workloads.get(name)
        run = workload.run if workload else None
        is_wanted = name in awake or bool(usage and usage.waiting) or _must_run(snapshot, name)
        if name in replaced:
            steps[name] = (
                _enter(snapshot, sleep, "no room", REPLACED) if is_wanted else _enter(snapshot, sleep, "asleep")
            )
        elif run and run.phase == "done":
            steps[name] = needing(WorkloadRef(name)) if is_wanted else _let_go(snapshot, sleep, usage)
        elif is_wanted or (run and sleep.state == "waking" and _is_worth_finishing(snapshot, sleep, run, usage)):
            steps[name] = _wake(snapshot, budget, sleep, run)
        else:
            steps[name] = _enter(snapshot, sleep, "asleep")
    return steps


def _may_be_replaced(snapshot: Snapshot, name: str) -> bool:
    files = (snapshot.desired.submissions.get(each.submission.id) for each in snapshot.promoted_on[name])
    return all(file and file.serving.rollout == "replace" and _is_rolling_out(snapshot, file.id) for file in files)


def _is_rolling_out(snapshot: Snapshot, id: str) -> bool:
    entry = snapshot.entries.get(id)
    return entry is None or entry.record.status == "pending" or entry.state.version != snapshot.desired.versions[id]


def noting(snapshot: Snapshot, sleep: Sleep) -> Step:
    """Needs the note, and writes it if the backend has another."""
    action = NoteSleep(sleep)
    is_due = snapshot.world.sleeps.get(sleep.workload) != sleep and action.ref not in snapshot.world.apply_errors
    return Step(actions=(action,) if is_due else (), needs=frozenset({SleepRef(sleep.workload)}))


def _must_run(snapshot: Snapshot, name: str) -> bool:
    """Whether an owner does not sleep, or the workload has an incident to recover from."""
    return not may_sleep(snapshot.promoted_on[name]) or snapshot.has_open_incident(name)


def _let_go(snapshot: Snapshot, sleep: Sleep, usage: Usage | None) -> Step:
    """Keeps a workload that still runs until the counters show that no gateway sent it a request after the note.

    If one did, or if they cannot tell, the note is dropped and the workload stays awake.
    """
    traffic, running = snapshot.world.traffic, needing(WorkloadRef(sleep.workload))
    if not traffic or traffic.gap or not usage or usage.open or usage.last > sleep.since:
        return running
    if traffic.at < sleep.since + NOTICE_SECONDS:
        return running + noting(snapshot, sleep) + found(wait=Wait("going to sleep"))
    return noting(snapshot, sleep)


def _is_worth_finishing(snapshot: Snapshot, sleep: Sleep, run: Run, usage: Usage | None) -> bool:
    """A start outlasts most clients' patience, and they come back. Only one that is held up is given up when idle."""
    if run.phase == "stopping":
        return False
    allowed = max(each.submission.serving.idle_seconds for each in snapshot.promoted_on[sleep.workload])
    is_held_up = run.blocked is not None or (run.failure is not None and run.failure.kind == "outage")
    return not is_held_up or snapshot.now - max(sleep.since, usage.last if usage else 0.0) < allowed


def _wake(snapshot: Snapshot, budget: Budget, sleep: Sleep, run: Run | None) -> Step:
    world, name = snapshot.world, sleep.workload
    plan = max((each.plan for each in snapshot.promoted_on[name]), key=lambda plan: plan.gpus)
    if error := world.apply_errors.get(plan.ref):
        if error.reason != NO_GPU_MEMORY:
            return _enter(snapshot, sleep, "no room", error.message)
        if snapshot.idle or snapshot.sleeps.keys() & world.workloads.keys():  # `resting.py` makes room
            return _enter(snapshot, sleep, "waking", "It waits for GPUs.") + found(wait=Wait("waiting for GPU memory"))
        return _enter(snapshot, sleep, "no room", _NO_MEMORY)
    if not world.is_packed(plan.weights):
        return _enter(snapshot, sleep, "no room", _NO_WEIGHTS)

    def start(attempt: Attempt) -> Progress:
        if denial := budget.claim(WorkloadClaim(plan.owner, name, plan.gpus, shared=plan.sharing is not None)):
            return Progress(denial)
        return Progress(Running(attempt), Step(actions=(StartWorkload(plan, attempt),)))

    progress = follow(snapshot, run, "deploy", start, world.size_of(plan.weights))
    match progress.state:
        case Denial() as denial if _has_waited_enough(snapshot, sleep, denial):
            return _enter(snapshot, sleep, "no room", _NO_ROOM)
        case Denial(unsatisfiable=unsatisfiable):
            message, wait = "It waits for GPUs.", Wait("waiting for GPUs to wake", queued=not unsatisfiable)
        case Blocked(cause):
            message, wait = cause.message, Wait(cause.message, blocked=True)
        case BackOff(failure, attempt):
            message, wait = failure.message, Wait(failure.message, attempt.outages if failure.kind == "outage" else 0)
        case Failure():
            return needing(plan.ref)  # without the note, its owners report the failure
        case _:
            message, wait = "", Wait("waking")
    kept = NOTHING if run and run.phase == "stopping" else needing(plan.ref)
    return _enter(snapshot, sleep, "waking", message) + progress.step + kept + found(wait=wait)


def _has_waited_enough(snapshot: Snapshot, sleep: Sleep, denial: Denial) -> bool:
    """Whether a wake that the budget has denied is given up."""
    waited = snapshot.now - sleep.since if sleep.state != "asleep" else 0.0
    if not denial.unsatisfiable:
        return sleep.state == "waking" and waited > snapshot.settings.loop.deadline_seconds.deploy
    is_any_awake = any(name not in snapshot.sleeps and may_sleep(each) for name, each in snapshot.promoted_on.items())
    return sleep.state == "no room" or not is_any_awake or waited > PATIENCE_SECONDS


def _enter(snapshot: Snapshot, sleep: Sleep, state: SleepState, message: str = "") -> Step:
    return noting(
        snapshot, Sleep(sleep.workload, state, sleep.since if sleep.state == state else snapshot.now, message)
    )
