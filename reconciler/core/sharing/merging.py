"""Makes one workload of the plans that its owners have for it. Each owner plans with its own replica bounds."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from reconciler.core.rollout.workloads import matches
from reconciler.core.sharing.planning import shared_workload
from reconciler.core.snapshot import Snapshot
from reconciler.core.types.actions import Action, StartWorkload, UpdateWorkload
from reconciler.core.types.conditions import Admitted, Revision
from reconciler.core.types.plans import Pin, WorkloadPlan
from reconciler.core.types.refs import WorkloadRef
from reconciler.core.types.step import Step
from reconciler.faults import Terminal
from reconciler.spec.submission import Submission

Owner = tuple[Submission, WorkloadPlan]


def merge_actions(snapshot: Snapshot, steps: Iterable[Step], deleted: Iterable[Action]) -> Iterator[Action]:
    """The steps' actions, each once, since submissions with the same weights ask for the same job or workload.

    A shared workload is started or updated with the highest bounds among its owners: those that it takes traffic for,
    and those that the budget has admitted to it. It is also updated when an owner has left, or when it has drifted.
    """
    first: dict[object, Action] = {}
    joining: defaultdict[str, list[Owner]] = defaultdict(list)
    for step in steps:
        for action in step.actions:
            first.setdefault((type(action), action.ref), action)
        if step.get(Admitted) and (revision := step.get(Revision)):
            joining[revision.workload.name].append((revision.submission, revision.workload))

    def merged(name: str) -> WorkloadPlan:
        promoted = ((each.submission, each.plan) for each in snapshot.promoted_on.get(name, ()))
        return _merged(snapshot, [*joining.get(name, ()), *promoted])

    for action in first.values():
        if isinstance(action, StartWorkload | UpdateWorkload) and action.plan.sharing:
            yield replace(action, plan=merged(action.plan.name))
        else:
            yield action

    left_alone = {action.ref for action in (*first.values(), *deleted)} | snapshot.world.apply_errors.keys()
    for name in () if snapshot.settings.suspend else sorted(snapshot.shared_workloads):
        workload = snapshot.world.workloads[name]
        if WorkloadRef(name) in left_alone or workload.run.phase == "stopping" or name in snapshot.sleeps:
            continue
        is_tended = name in joining or not all(
            snapshot.is_paused(each.submission.id) for each in snapshot.promoted_on.get(name, ())
        )
        if is_tended and not matches(snapshot.planner, plan := merged(name), workload):
            yield UpdateWorkload(plan)


def _merged(snapshot: Snapshot, owners: Sequence[Owner]) -> WorkloadPlan:
    """The plan that a backend is given, which names no submission."""
    submission, plan = max(owners, key=lambda owner: (owner[1].gpus, owner[0].serving.replicas, owner[0].id))
    least = max(each.serving.replicas for each, _ in owners)
    most = max(each.serving.max_replicas for each, _ in owners)
    assert plan.sharing is not None
    # Once the settings or a template have changed, only the plan as it was promoted still describes this workload.
    with suppress(Terminal):
        bounded = replace(submission, serving=replace(submission.serving, replicas=least, max_replicas=most))
        rendered = shared_workload(snapshot.planner, bounded, plan.pin, plan.artifact, plan.sharing)
        plan = rendered if rendered.name == plan.name else plan
    return replace(
        plan, pin=Pin(plan.pin.model.whole, None, 0), artifact=plan.weights, base_artifact=None, address=None
    )
