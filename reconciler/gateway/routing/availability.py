"""Whether a promoted submission answers requests now."""

from dataclasses import dataclass
from typing import Literal

from reconciler.core.types.sleep import SleepState
from reconciler.gateway.routing.table import RouteTable


@dataclass(frozen=True)
class Availability:
    """`serving` means that the server has just passed a probe, and `checking` that no probe has ended yet.

    `why` is a sentence that says why it is down, or what a sleeper waits for.
    """

    state: Literal["serving", "down", "checking"] | SleepState
    why: str = ""


def availability(table: RouteTable, id: str) -> Availability | None:
    """None if nothing is promoted for the submission."""
    target, entry = table.targets.get(id), table.entries.get(id)
    if target is None:
        return (
            Availability("down", "This gateway finds no address for it.") if entry and entry.state.promotion else None
        )
    probed = table.readiness.of(server) if (server := table.server_of(target)) else None
    if (sleep := table.sleeps.get(target.workload)) and (probed is None or probed.problem):
        return Availability(sleep.state, sleep.message)
    if target.url is None:
        return Availability("down", "Its server is not running.")
    if probed is None:
        return Availability("checking")
    if probed.problem:
        return Availability("down", f"Its server {probed.problem}.")
    # A server that hangs goes on passing `/health`. Only the loop's monitor, which runs the model, finds that.
    incident = entry.state.incident if entry else None
    if incident and incident.open and incident.probed and incident.cause and incident.workload == target.workload:
        return Availability("down", "Its server is up, but fails the monitor's requests.")
    return Availability("serving")


def is_down(table: RouteTable, id: str) -> bool:
    """Whether the submission's server, or that of its reward model, is known not to answer."""
    target = table.targets.get(id)
    needed = filter(None, (id, target.submission.reward_model if target else None))
    return any((found := availability(table, each)) is None or found.state == "down" for each in needed)
