"""Which workloads sleep, and how long the others have been idle."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from reconciler.core.retries import next_try
from reconciler.core.types.routes import Traffic
from reconciler.core.types.sleep import Sleep
from reconciler.core.types.state import StoredStatus
from reconciler.core.types.world import Promotion, Run, World
from reconciler.faults import Failure
from reconciler.spec.settings import LoopSettings

# A workload that has just woken is not idle before the gateways have had time to send it the requests that they held.
MIN_IDLE_SECONDS = 2


def may_sleep(promotions: Iterable[Promotion]) -> bool:
    """Whether a workload may sleep, given all the promotions that it takes traffic for."""
    return all(each.submission.serving.may_sleep for each in promotions)


def has_open_incident(workload: str, promotions: Iterable[Promotion], entries: Mapping[str, StoredStatus]) -> bool:
    """Whether the monitor has found a workload unhealthy for one of its owners, and not yet well again."""
    incidents = (entry.state.incident for each in promotions if (entry := entries.get(each.submission.id)))
    return any(each and each.open and each.workload == workload for each in incidents)


def sleepers_of(world: World) -> dict[str, float]:
    """The workloads whose requests the loop has to follow, since an owner lets them sleep, and their `idle_seconds`."""
    found: dict[str, float] = {}
    for promotion in filter(None, (address.promotion for address in world.addresses.values())):
        if (serving := promotion.submission.serving).may_sleep:
            found[promotion.plan.name] = max(serving.idle_seconds, found.get(promotion.plan.name, 0))
    return found


def without_routine_traffic(world: World, sleepers: Mapping[str, float]) -> World:
    """The world less the counts that mean nothing to a fleet at rest: no request is held, and no workload is due."""
    traffic = world.traffic
    if (
        traffic is None
        or traffic.steps
        or any(
            usage.waiting or (name in world.workloads and traffic.at - usage.last >= sleepers.get(name, 0))
            for name, usage in traffic.usage.items()
        )
    ):
        return world
    return replace(world, traffic=Traffic(0, gap=traffic.gap))


def sleeps_of(
    world: World,
    promoted_on: Mapping[str, Sequence[Promotion]],
    entries: Mapping[str, StoredStatus],
    loop: LoopSettings,
    now: float,
) -> dict[str, Sleep]:
    """The promoted workloads that are asleep or waking.

    One that may sleep and is gone is asleep also without a note, or a lost note would start it. With an open
    incident, though, it is being restarted and keeps its GPUs. One that was waking is no longer so once it is ready or
    has failed for good, and its owners then see it as they see any workload.
    """
    found = {}
    for name, promotions in promoted_on.items():
        note, workload = world.sleeps.get(name), world.workloads.get(name)
        if note is None:
            is_gone = workload is None or workload.run.phase == "stopping"
            if is_gone and may_sleep(promotions) and not has_open_incident(name, promotions, entries):
                found[name] = Sleep(name, "asleep", now)
        elif not (
            workload and note.state == "waking" and _has_ended(workload.run, world, workload.artifact, loop, now)
        ):
            found[name] = note
    return found


def idle_seconds(world: World, name: str, promotions: Sequence[Promotion]) -> float | None:
    """How long a ready workload has had no request. None if it has one, or if the gateways' counters cannot tell."""
    traffic, workload = world.traffic, world.workloads.get(name)
    usage = traffic.usage.get(name) if traffic and not traffic.gap else None
    if not (traffic and usage and workload and workload.run.phase == "done") or usage.open or usage.waiting:
        return None
    return traffic.at - max(usage.last, workload.run.ended or 0.0, *(each.at for each in promotions))


def _has_ended(run: Run, world: World, artifact: str, loop: LoopSettings, now: float) -> bool:
    return run.phase == "done" or isinstance(next_try(run, "deploy", loop, now, world.size_of(artifact)), Failure)
