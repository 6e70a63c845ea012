"""Plans the workload that a submission runs on: one of its own, or one that it shares with its pool."""

from collections.abc import Iterable
from dataclasses import replace

from reconciler.core.digests import base_key
from reconciler.core.sharing.servers import fits, least_sharing, server_of, shares
from reconciler.core.snapshot import Snapshot
from reconciler.core.types.plans import Capacity, Pin, Planner, Sharing, WorkloadPlan
from reconciler.spec.submission import Submission


def plan_workload(snapshot: Snapshot, submission: Submission, pin: Pin, artifact: str) -> WorkloadPlan:
    """Raises `Terminal` if a template does not render."""
    if not shares(submission, pin.model):
        return snapshot.planner.workload(submission, pin, artifact)
    weights = base_key(pin.model, submission.quantization, snapshot.settings) or artifact
    least = least_sharing(submission, pin.model, weights, snapshot.settings)
    sharing = replace(least, capacity=_capacity(snapshot, submission, pin, least))
    return shared_workload(snapshot.planner, submission, pin, artifact, sharing)


def as_if_alone(snapshot: Snapshot, submission: Submission, plan: WorkloadPlan) -> WorkloadPlan:
    """A shared workload with the capacity that this submission needs, whatever the rest of its pool does."""
    least = least_sharing(submission, plan.pin.model, plan.weights, snapshot.settings)
    return shared_workload(snapshot.planner, submission, plan.pin, plan.artifact, least)


def shared_workload(
    planner: Planner, submission: Submission, pin: Pin, artifact: str, sharing: Sharing
) -> WorkloadPlan:
    """A shared workload as one submission has it: with that submission's pin, artifact, address and replica bounds."""
    base = base_key(pin.model, submission.quantization, planner.settings)
    server = server_of(submission, pin.model, sharing.capacity, planner.settings)
    plan = planner.workload(server, Pin(pin.model.whole, None, 0), base or artifact)
    address = planner.address(submission, pin.model, artifact, plan)
    return replace(plan, pin=pin, artifact=artifact, address=address, sharing=sharing, base_artifact=base)


def _capacity(snapshot: Snapshot, submission: Submission, pin: Pin, least: Sharing) -> Capacity:
    """The largest that takes traffic in the pool, if that is enough. Otherwise, one that is enough for the whole pool.

    So a submission that outgrows a server starts a larger one by itself, and the others follow only once it has passed
    its gates there. A server never shrinks, since that would restart it.
    """
    promoted = snapshot.pools.promoted.get(least.pool, frozenset())
    if enough := [each for each in promoted if each.covers(_exact(least, submission))]:
        return max(enough)
    for_all = _largest((least.capacity, *promoted, *snapshot.pools.wanted.get(least.pool, ())))
    return for_all if fits(submission, pin.model, for_all, snapshot.settings) else least.capacity


def _exact(least: Sharing, submission: Submission) -> Capacity:
    return replace(least.capacity, context=submission.context)


def _largest(capacities: Iterable[Capacity]) -> Capacity:
    ranks, contexts = zip(*((each.rank, each.context) for each in capacities), strict=True)
    return Capacity(max(ranks), max(contexts))
