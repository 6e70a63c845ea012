"""The views of the whole fleet: its submissions, routes, workloads and GPUs, and its ratings."""

from collections.abc import Mapping

from reconciler.arena.access import NoDatabase
from reconciler.backends.gateways import StepCounters
from reconciler.core.types.claims import OVER_BUDGET
from reconciler.core.types.state import StoredStatus
from reconciler.faults import Outage
from reconciler.gateway.dashboard import gpus
from reconciler.gateway.dashboard.views.routes import routes_of
from reconciler.gateway.dashboard.views.rows import accounts_of, row_of
from reconciler.gateway.dashboard.views.text import View, natural, scrubbed, timestamp
from reconciler.gateway.dashboard.views.workloads import workload_of
from reconciler.gateway.errors import Refusal
from reconciler.gateway.routing.table import RouteTable

_HELD_BY_CLUSTER = ("Unschedulable", "OverQuota")


def fleet(table: RouteTable, counted: Mapping[str, StepCounters]) -> View:
    """`counted` is what this gateway has counted of each canary's steps."""
    table.readiness.await_first_round()
    accounts = accounts_of(table)
    entries = accounts.entries.values()
    waiting = [each for each in entries if gpus.is_denied(each.record) or each.record.reason in _HELD_BY_CLUSTER]
    waiting.sort(key=lambda e: (e.record.reason == OVER_BUDGET, e.state.since, e.record.submission_id))
    # Any other workload is one submission's and always runs, so the submission's row says all about it.
    notable = [
        each for each in accounts.promoted.values() if each.owners > 1 or each.may_sleep or each.plan.base_artifact
    ]
    notable.sort(key=lambda each: (-each.owners, natural(each.plan.name)))
    return {
        "rows": [row_of(table, accounts, id) for id in sorted(accounts.entries, key=natural)],
        "routes": routes_of(table, counted),
        "workloads": [workload_of(table, each) for each in notable],
        "gpus": accounts.usage(),
        "queue": list(map(_place, waiting)),
    }


def standings(table: RouteTable) -> object:
    try:
        return [row.unrounded() for row in table.arena.standings(table.settings, table.entries)]
    except NoDatabase as missing:
        raise Refusal(404, "no_database", missing.message) from None
    except Outage as outage:
        raise Refusal(503, "database_unavailable", scrubbed(outage.message)) from None


def _place(entry: StoredStatus) -> View:
    record = entry.record
    return {
        "id": record.submission_id,
        "reason": record.reason,
        "message": scrubbed(record.message.partition("\n")[0]),
        "since": timestamp(entry.state.since) or record.timestamp,
    }
