"""Where a workload stands, judged together with its pods."""

from collections.abc import Sequence
from dataclasses import replace

from reconciler.backends.kubernetes.diagnosis import pods as diagnosis
from reconciler.backends.kubernetes.diagnosis.pod_logs import PodLogs
from reconciler.backends.kubernetes.diagnosis.pods import condition, seconds
from reconciler.backends.kubernetes.diagnosis.runs import began, created, hindered, is_going, stopping
from reconciler.backends.kubernetes.drivers.driver import Server
from reconciler.backends.kubernetes.labels import dig
from reconciler.core.types.plans import Document
from reconciler.core.types.world import Run
from reconciler.faults import Failure


def workload_run(server: Server, retries: int, logs: PodLogs, *, promoted: bool) -> Run:
    """A new workload is ready once all its `replicas` are. One that takes traffic stays ready while any pod is."""
    run = Run("running", created(server.object))
    if is_going(server.object):
        return stopping(run, server.object)
    pods = [pod for pod in server.pods if not is_going(pod) and dig(pod, "status", "phase") != "Failed"]
    wanted = 1 if promoted else server.driver.bounds(server.object)[0]
    ready = sorted(_changed_at(found) or 0.0 for pod in pods if (found := condition(pod, "Ready", "True")))
    if len(ready) >= wanted and (promoted or server.driver.is_rolled_out(server)):
        return replace(run, phase="done", ended=ready[wanted - 1])

    lost = _changed_at(condition(server.deployment, "Available", "False"))
    # A pod that the kubelet has turned out stays on record, so one from before this start does not count.
    evicted = [pod for pod in server.pods if diagnosis.why_turned_out(pod)]
    evicted = sorted((pod for pod in evicted if not promoted or (lost and created(pod) >= lost)), key=created)
    # The deadline runs from when it last had a place to start in. A replacement for an evicted pod gets no new one.
    since = [lost, *map(began, pods), *(_changed_at(condition(pod, "Ready", "False")) for pod in pods)]
    run = replace(run, started=began(evicted[0]) if evicted else max(filter(None, since), default=run.started))

    hindrance = server.driver.refusal(server) or _hindrance(server, pods, wanted, retries, logs)
    if failure := _with_evictions(hindrance, evicted, retries):
        return hindered(run, failure)
    notes = [f"{len(ready)} of {wanted} replicas are ready"] * (wanted > 1)
    notes += [f"{len(evicted)} evicted"] * bool(evicted)
    if starting := next((pod for pod in pods if not condition(pod, "Ready", "True")), None):
        notes.append(logs.progress(starting))
    else:
        notes.append("waiting for its pod" if server.deployment else "waiting for KServe's controller")
    return replace(run, progress="; ".join(notes))


def _hindrance(server: Server, pods: Sequence[Document], wanted: int, retries: int, logs: PodLogs) -> Failure | None:
    """What holds pods up, unless enough others are ready or on their way."""
    found = [diagnosis.why_not_started(p) or diagnosis.why_server_fails(p, retries, logs.of_last_run) for p in pods]
    if refused := condition(server.deployment, "ReplicaFailure", "True"):
        found.append(diagnosis.why_not_created(refused.get("message", "")))
    if found.count(None) >= wanted:
        return None
    return max(filter(None, found), key=lambda failure: failure.kind == "terminal", default=None)


def _with_evictions(hindrance: Failure | None, evicted: Sequence[Document], retries: int) -> Failure | None:
    """A Deployment replaces evicted pods without end, so each eviction counts as a try."""
    if not (last := diagnosis.why_turned_out(evicted[-1]) if evicted else None):
        return hindrance
    if len(evicted) > retries:
        return replace(last, kind="terminal", message=f"{last.message} Then raise redeploy. Pods lost: {len(evicted)}.")
    if hindrance and hindrance.reason == "Unschedulable":  # a node under pressure takes no pod for a while
        return replace(last, kind="outage", message=f"{last.message}\n{hindrance.message}")
    return hindrance


def _changed_at(found: Document | None) -> float | None:
    return seconds(dig(found, "lastTransitionTime"))
