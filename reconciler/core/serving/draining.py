"""A service that has stopped taking traffic gets time to finish its requests."""

from reconciler.core.types.world import Promotion, Workload, World
from reconciler.spec.settings import LoopSettings

# Until every gateway has seen the change, an idle service may still be sent a request.
NOTICE_SECONDS = 2


def is_draining(service: Workload, since: float, loop: LoopSettings, now: float) -> bool:
    seconds = min(loop.drain_seconds, NOTICE_SECONDS) if service.idle else loop.drain_seconds
    return service.run.phase == "done" and since <= now < since + seconds


def superseded(promotion: Promotion, world: World, loop: LoopSettings, now: float) -> str | None:
    """The service that took traffic before, while it drains."""
    service = world.workloads.get(promotion.superseded or "")
    return promotion.superseded if service and is_draining(service, promotion.at, loop, now) else None
