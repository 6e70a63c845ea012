"""The one place that decides what is deleted: all that the fleet owns, less what some step needs."""

from collections.abc import Iterable

from reconciler.core.types.actions import Delete
from reconciler.core.types.refs import (
    AddressRef,
    ArtifactRef,
    ArtifactsOf,
    EveryArtifact,
    Ref,
    RouteRef,
    SleepRef,
    WorkloadRef,
)
from reconciler.core.types.step import Step
from reconciler.core.types.world import Run, World


def prune(world: World, steps: Iterable[Step]) -> tuple[Delete, ...]:
    """The deletions in a safe order: routes, then addresses, then the workloads behind them, and artifacts last."""
    needed = set[Ref]().union(*(step.needs for step in steps))
    addresses = (AddressRef(id) for id in world.addresses)
    operations = (ref for ref, operation in world.operations.items() if not _is_stuck_deleting(operation.run))
    workloads = (
        WorkloadRef(name) for name, workload in world.workloads.items() if not _is_stuck_deleting(workload.run)
    )
    return (
        *map(Delete, sorted(ref for ref in map(RouteRef, world.splits) if ref not in needed)),
        *map(Delete, sorted(ref for ref in addresses if ref not in needed)),
        *map(Delete, sorted(ref for ref in operations if ref not in needed)),
        *map(Delete, sorted(ref for ref in workloads if ref not in needed)),
        *map(Delete, sorted(ref for ref in map(SleepRef, world.sleeps) if ref not in needed)),
        *map(Delete, sorted(_unneeded_artifacts(world, needed))),
    )


def _is_stuck_deleting(run: Run) -> bool:
    """Whether something else, such as a finalizer, holds up its deletion. Asking again would not help."""
    return run.phase == "stopping" and run.blocked is not None


def _unneeded_artifacts(world: World, needed: set[Ref]) -> Iterable[ArtifactRef]:
    """An artifact also outlasts the jobs, workloads and adapters that use it. An unreadable one is never listed."""
    if EveryArtifact() in needed:
        return
    in_use = {ref.artifact for ref in world.operations} | {workload.artifact for workload in world.workloads.values()}
    in_use.update(each.base for each in world.artifacts.values() if each and world.is_packed(each.base))
    for key, manifest in world.artifacts.items():
        if key in in_use or (ref := ArtifactRef(key)) in needed:
            continue
        if manifest is None or ArtifactsOf(manifest.model.repo) not in needed:
            yield ref
