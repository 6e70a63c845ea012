"""Profiles a deployed submission on a workload of its own, so that the load never reaches the one that serves."""

from dataclasses import replace

from reconciler.core import digests
from reconciler.core.commands import profile_arguments
from reconciler.core.operations import Progress, follow, if_granted
from reconciler.core.retries import with_retry_policy
from reconciler.core.serving.measuring import measure, outcome
from reconciler.core.sharing.servers import with_adapter_flags
from reconciler.core.snapshot import Snapshot, Subject
from reconciler.core.types.actions import StartWorkload
from reconciler.core.types.claims import SpareGpusClaim
from reconciler.core.types.conditions import Deploying, Gating, NotProfiled, Ready, Revision
from reconciler.core.types.measures import Profile
from reconciler.core.types.plans import WorkloadPlan
from reconciler.core.types.refs import OperationRef
from reconciler.core.types.state import Profiled
from reconciler.core.types.step import NOTHING, Step, found, needing
from reconciler.core.types.world import Attempt
from reconciler.faults import Failure, Terminal

# The profiling workload holds GPUs while its job waits, so an outage is not sat out for ever.
MAX_OUTAGES = 10
_STARTING = Ready(Deploying(), "Starting", "Starting a copy of the service.")
_SWEEPING = Ready(Gating(), "Profiling", "Sweeping.")


def profile(snapshot: Snapshot, subject: Subject, revision: Revision) -> Step:
    """`Profiled` once there is a result. A failure is only recorded."""
    submission, settings, known = revision.submission, snapshot.settings, subject.state.profiled
    if not submission.profile:
        return NOTHING
    inputs = digests.profiling_inputs(submission, revision.artifact, revision.workload.hash, settings.profiler)
    failed_inputs = with_retry_policy(inputs, settings.loop)
    if known and known.inputs in (inputs, failed_inputs):
        return NOTHING
    try:
        plan = _profiling_workload(snapshot, revision)
    except Terminal as fault:
        return found(NotProfiled(f"{fault.reason}: {fault.message}"))

    result, step = _sweep(
        snapshot, subject, revision, plan, OperationRef("profile", digests.digest(subject.id, inputs))
    )
    contender = digests.contender(submission, revision.artifact)
    if isinstance(result, Failure):
        return step + found(Profiled(contender, failed_inputs, None, result))
    if result:
        return step + found(Profiled(contender, inputs, result))
    if step.ready and not step.wait:
        step += found(NotProfiled(f"{step.ready.reason}: {step.ready.message}"))
    if (workload := snapshot.world.workloads.get(plan.name)) is None or workload.run.phase != "stopping":
        step += needing(plan.ref)
    return step.in_background("profiling")


def _profiling_workload(snapshot: Snapshot, revision: Revision) -> WorkloadPlan:
    """One replica, on the kind and number of GPUs that the serving workload has."""
    submission, gpu_counts = revision.submission, revision.workload.gpu_counts
    serving = replace(submission.serving, replicas=1, max_replicas=1)
    if gpu_counts and snapshot.settings.kubernetes.gpus:
        [(kind, count)] = gpu_counts.items()
        serving = replace(serving, gpu=kind, gpu_count=count)
    model = revision.pin.model
    server = with_adapter_flags(replace(submission, serving=serving), model.rank)
    return snapshot.planner.workload(
        server, replace(revision.pin, model=model.whole), revision.workload.weights, "profiling"
    )


def _sweep(
    snapshot: Snapshot, subject: Subject, revision: Revision, plan: WorkloadPlan, ref: OperationRef
) -> tuple[Profile | Failure | None, Step]:
    """Starts the profiling workload and, once that is ready, the job that loads it."""
    workload, job = snapshot.world.workloads.get(plan.name), snapshot.world.operations.get(ref)
    if workload and workload.run.phase == "done":
        if job and job.run.failure and job.run.attempt.outages >= MAX_OUTAGES:
            return job.run.failure, NOTHING
        url, settings = workload.url, snapshot.settings.profiler
        model = revision.workload.model if revision.pin.model.base else plan.model
        progress = measure(
            snapshot,
            subject,
            revision,
            ref,
            lambda: profile_arguments(url, model, revision.submission, settings),
            Profile,
        )
        return outcome(subject, _SWEEPING, progress, Profile)
    if error := snapshot.world.apply_errors.get(plan.ref):
        return error, NOTHING

    def start(attempt: Attempt) -> Progress:
        claim = None if workload else SpareGpusClaim(subject.id, plan.name, plan.gpus)
        return if_granted(subject, claim, attempt, StartWorkload(plan, attempt))

    progress = follow(
        snapshot, workload.run if workload else None, "deploy", start, snapshot.world.size_of(plan.artifact)
    )
    failure, step = outcome(subject, _STARTING, progress, Profile)
    return failure, step + needing(ref) if job and not failure else step  # the job has the checkpoint
