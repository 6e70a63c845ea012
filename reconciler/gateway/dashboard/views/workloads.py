"""The view of a promoted workload: who owns it, how large it is, and whether it answers."""

from reconciler.core.sharing.costs import PromotedWorkload
from reconciler.gateway.dashboard.views.text import View, natural, scrubbed, timestamp
from reconciler.gateway.routing.availability import availability
from reconciler.gateway.routing.table import RouteTable


def workload_of(table: RouteTable, workload: PromotedWorkload) -> View:
    """`replicas` are the bounds that the owners' files set, and `gpus` are those of one replica."""
    plan, sleep = workload.plan, table.sleeps.get(workload.plan.name)
    files = sorted((each.submission for each in workload.promotions), key=lambda file: natural(file.id))
    found = next(filter(None, (availability(table, file.id) for file in files)), None)
    return {
        "name": plan.name,
        "model_repo": plan.pin.model.whole.repo,
        "revision": plan.pin.model.whole.commit,
        "has_adapters": plan.base_artifact is not None,
        "owners": [file.id for file in files],
        "replicas": (0 if workload.may_sleep else workload.replicas, max(file.serving.max_replicas for file in files)),
        "gpus": plan.gpu_counts,
        "idle_seconds": max(file.serving.idle_seconds for file in files) if workload.may_sleep else None,
        "state": found and found.state,
        "why": found and scrubbed(found.why),
        "since": timestamp(sleep.since) if sleep and found and found.state == sleep.state else None,
    }
