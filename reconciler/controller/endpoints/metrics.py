"""Prometheus metrics. Only the leader reports on the fleet, so that a sum over replicas counts nothing twice."""

import time
from collections import Counter as Tally
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from reconciler.backends.registry import provider_for
from reconciler.controller.controller import Controller
from reconciler.controller.endpoints.health import STANDING_BY, reason_of
from reconciler.controller.notifier import Notifier
from reconciler.core.sharing import costs
from reconciler.core.sleep.idleness import sleeps_of
from reconciler.core.types.record import Status
from reconciler.core.types.sleep import Sleep
from reconciler.core.types.state import StoredStatus
from reconciler.core.types.world import World
from reconciler.faults import Fault
from reconciler.notify import Change
from reconciler.spec.settings import Settings
from reconciler.spec.submission import Submission

_STAGE_BUCKETS = (1, 5, 15, 30, 60, 120, 300, 600, 1200, 1800, 3600, 7200)
_PASS_BUCKETS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60)
_SHORT_OF_GPUS = ("WaitingForGpus", "OverGpuBudget")


class Metrics(Collector):
    """The controller's metrics. A scrape comes from another thread, so it reads only what `passed` has set aside."""

    def __init__(self, controller: Controller, notifier: Notifier) -> None:
        self._controller, self._notifier, self._started = controller, notifier, time.monotonic()
        self._fleet: list[Metric] = []
        registry = self._registry = CollectorRegistry()
        self._passes = Histogram("reconciler_pass_seconds", "One pass.", buckets=_PASS_BUCKETS, registry=registry)
        self._faults = Counter("reconciler_faults", "Fetches and passes that failed.", ["reason"], registry=registry)
        self._stages = Histogram(
            "reconciler_stage_seconds", "Finished stages.", ["stage"], buckets=_STAGE_BUCKETS, registry=registry
        )
        self._gates = Counter("reconciler_gate_results", "Rollouts by verdict.", ["result"], registry=registry)
        for result in ("passed", "failed"):
            self._gates.labels(result)
        ProcessCollector(registry=registry)
        registry.register(self)
        controller.status_writer.listeners.append(self.committed)

    def text(self) -> str:
        return generate_latest(self._registry).decode()

    def passed(self, seconds: float) -> None:
        self._passes.observe(seconds)
        self._fleet = list(self._of_fleet())

    def failed(self, fault: Fault | OSError) -> None:
        if (reason := reason_of(fault)) not in STANDING_BY:
            self._faults.labels(reason).inc()

    def committed(self, changes: Sequence[Change]) -> None:
        for change in changes:
            old, new = change.before, change.after
            if not (old and old.status == "pending" and old.stage and old.source_commit == new.source_commit):
                continue
            if (new.status, new.stage) == ("pending", old.stage):
                continue
            if old.stage in new.timings and old.reason != "Restarting" and not old.unhealthy:
                self._stages.labels(old.stage).observe(new.timings[old.stage])
            if old.stage == "gate" and (new.status == "deployed" or new.stage in ("gate", "promote")):
                self._gates.labels("failed" if new.stage == "gate" else "passed").inc()

    def collect(self) -> Iterator[Metric]:
        leading, fetched_at = self._controller.leading, self._controller.status_writer.fetched_at
        yield GaugeMetricFamily("reconciler_leader", "1 while this process runs the fleet.", leading)
        age = time.monotonic() - (fetched_at or self._started)
        yield GaugeMetricFamily("reconciler_fetch_age_seconds", "Since the last good fetch, or the start.", age)
        failing = self._controller.ratings.failing
        yield GaugeMetricFamily("reconciler_arena_failing", "1 while the battles cannot be read.", failing)
        queued = GaugeMetricFamily("reconciler_notifications_queued", "Not yet sent.", labels=["receiver"])
        dropped = CounterMetricFamily(
            "reconciler_notifications_dropped", "Refused or crowded out.", labels=["receiver"]
        )
        for name, outbox in self._notifier.outboxes.items():
            queued.add_metric([name], len(outbox))
            dropped.add_metric([name], outbox.dropped)
        yield from (queued, dropped, *(self._fleet if leading else ()))

    def _of_fleet(self) -> Iterator[Metric]:
        repository, world = self._controller.repository, self._controller.world
        settings, files = repository.settings, repository.fleet.submissions
        records = [entry.record for entry in repository.status.entries.values()]
        counts = Tally(record.status for record in records)
        by_status = GaugeMetricFamily("reconciler_submissions", "Records by status.", labels=["status"])
        for status in get_args(Status):
            by_status.add_metric([status], counts[status])
        yield by_status
        unhealthy = GaugeMetricFamily("reconciler_unhealthy", "1 for each unhealthy one.", labels=["submission"])
        for record in records:
            if record.unhealthy:
                unhealthy.add_metric([record.submission_id], 1)
        yield unhealthy
        yield GaugeMetricFamily("reconciler_suspended", "1 while the settings say suspend.", settings.suspend)
        suspended = sum(submission.suspend for submission in files.values())
        yield GaugeMetricFamily("reconciler_submissions_suspended", "Files that say suspend.", suspended)

        used = sum(job.gpus for job in world.operations.values() if job.run.is_live)
        used += sum(service.gpus for service in world.workloads.values())
        if not provider_for(settings.backend).counts_gpus(records):
            used = 0
        yield GaugeMetricFamily("reconciler_gpus_used", "Of jobs and services, at max_replicas.", used)
        entries = repository.status.entries.values()
        promoted = costs.promoted_workloads(entry.state.promotion for entry in entries)
        owners = {name: each.promotions for name, each in promoted.items()}
        sleeps = sleeps_of(world, owners, repository.status.entries, settings.loop, self._controller.clock())
        by_state = GaugeMetricFamily(
            "reconciler_workloads", "1 for each that takes traffic.", labels=["workload", "state"]
        )
        for name in promoted:
            by_state.add_metric([name, sleeps[name].state if name in sleeps else "awake"], 1)
        yield by_state
        yield from _of_cost(promoted, sleeps, settings)
        queued = _queued(entries, files, world)
        yield GaugeMetricFamily("reconciler_gpus_queued", "Asked for by what waits for the budget.", queued)
        if settings.cluster and (budget := settings.cluster.gpu_budget) is not None:
            yield GaugeMetricFamily("reconciler_gpu_budget", "kubernetes.gpu_budget.", budget)


def _queued(entries: Iterable[StoredStatus], files: Mapping[str, Submission], world: World) -> int:
    """The GPUs that the queue asks for. A job or a workload that several wait for counts once."""
    asked = Tally[object]()
    for entry in entries:
        record = entry.record
        if record.reason not in _SHORT_OF_GPUS or not (file := files.get(record.submission_id)):
            continue
        gpus = sum(record.gpu_counts.values()) * file.serving.max_replicas
        if record.stage == "pack":
            asked[costs.awaited_weights(entry)] = 1
        elif name := costs.awaited_shared_workload(entry, file):
            asked[name] = max(asked[name], gpus - (world.workloads[name].gpus if name in world.workloads else 0))
        else:
            asked[record.submission_id] = gpus
    return asked.total()


def _of_cost(
    promoted: Mapping[str, costs.PromotedWorkload], sleeps: Mapping[str, Sleep], settings: Settings
) -> Iterator[Metric]:
    held = GaugeMetricFamily(
        "reconciler_owner_gpus", "Its part of what is awake, at replicas.", labels=["owner", "submission", "kind"]
    )
    for name, workload in promoted.items():
        for kind, part in workload.share.items():
            for file in (each.submission for each in workload.promotions):
                held.add_metric([file.developer_uid or "", file.id, kind], part * costs.holds_gpus(name, sleeps))
    prices = GaugeMetricFamily("reconciler_gpu_price_per_hour", "From kubernetes.gpus.", labels=["kind"])
    for gpu in settings.kubernetes.gpus:
        if gpu.price_per_hour is not None:
            prices.add_metric([gpu.name], gpu.price_per_hour)
    yield from (held, prices)
