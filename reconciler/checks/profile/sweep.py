"""The profiler: a submission's traffic at growing batch sizes, until it is too slow or gains no more."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from reconciler.checks.client.completions import streamed
from reconciler.checks.client.load import LoadGenerator
from reconciler.checks.client.messages import Request, RequestError, excerpt
from reconciler.checks.gates.stress.any_server import discover, root_of
from reconciler.checks.gates.stress.judging import diagnose, no_prompt_fits
from reconciler.checks.gates.stress.traffic import NoPromptFits, Target, Traffic, WarmUpFailed, classify_traffic
from reconciler.checks.profile.batch import Batch, Sample, read_sample
from reconciler.checks.profile.search import Sweep, next_size
from reconciler.core.types.measures import Profile
from reconciler.faults import Failure, Fault, Outage, Retry, Terminal
from reconciler.spec.defaults import build_submission
from reconciler.spec.settings import ProfilerSettings
from reconciler.spec.submission import Submission

_OVERLOAD_STATUSES = (429, 503)
_TOLERATED_LAG = 0.02


@dataclass(frozen=True)
class ProfileResult:
    """A finished profile and the model that it measured. `notes` are caveats on its figures."""

    model: str
    profile: Profile
    notes: tuple[str, ...]


def run_profile(
    url: str,
    traffic: Submission | Mapping[str, Any],
    settings: ProfilerSettings,
    *,
    model: str | None = None,
    api_key: str | None = None,
    resume: Sweep | None = None,
    progress: Callable[[str], None],
    checkpoint: Callable[[Sweep], None],
) -> ProfileResult:
    """Profiles a server. `traffic` is a submission, or valid fields of one, which are fitted to the server."""
    url = root_of(url)
    values = {} if isinstance(traffic, Submission) else {"model_repo": "any/model", **traffic}
    submission = traffic if isinstance(traffic, Submission) else build_submission("profile", values)
    # A size that is over the limit must still be measured, to tell where the limit lies.
    timeout = max(submission.gates.stress.timeout_seconds, 2 * settings.max_latency_seconds)
    progress("warming up")
    with LoadGenerator(url, concurrency=1, timeout=timeout, cancel=threading.Event(), api_key=api_key) as load:
        try:
            target = discover(load, model, values) if values else Target(submission, model or submission.id)
            submission = target.submission
            if submission.task != "generate":
                requests = classify_traffic(load, target)
            else:
                requests = _streamed_if_possible(load, Traffic(load, target).requests())
        except WarmUpFailed as failed:
            raise _fault(diagnose(failed.errors, "The warm-up failed", load.url, submission)) from None
        except NoPromptFits as error:
            raise _fault(no_prompt_fits(error.tokens, submission)) from None
        sweep, notes = _sweep(load, requests, submission, settings, resume or Sweep(), progress, checkpoint)
    name = excerpt(target.model) if values else submission.id
    return ProfileResult(name, sweep.profile(settings.max_latency_seconds), tuple(notes))


def _sweep(
    load: LoadGenerator,
    requests: Iterator[Request],
    submission: Submission,
    settings: ProfilerSettings,
    sweep: Sweep,
    progress: Callable[[str], None],
    checkpoint: Callable[[Sweep], None],
) -> tuple[Sweep, list[str]]:
    """Measures the sizes that `sweep` still lacks, and returns it with the notes on them."""
    notes = []
    while size := next_size(sweep, settings):
        progress(f"batch size {size}")
        batch = Batch(size, settings.samples)
        load.closed_loop(requests, batch, users=size, ramp_seconds=_expected_seconds(sweep, size))
        if not batch.has_failed:
            point = batch.latency()
            latencies = sorted([*sweep.latencies, point], key=lambda each: each.batch_size)
            sweep = replace(sweep, latencies=tuple(latencies))
            if batch.errors:
                notes.append(f"At batch size {size}, {len(batch.errors)} failed: {batch.errors[0].evidence}")
            if batch.lag > _TOLERATED_LAG * point.latency_p50:
                notes.append(f"At batch size {size} the client was short of CPU, which adds about {batch.lag:.3f} s.")
        # A proxy says 503 of a dead server too, so it must still answer a single request.
        elif size > 1 and _is_overload(batch.errors) and _replies(load, next(requests)):
            sweep = replace(sweep, overloaded=size)
            notes.append(f"Batch size {size} overloads the server: {batch.errors[0].evidence}")
        else:
            failure = diagnose(batch.errors, f"Requests failed at batch size {size}", load.url, submission)
            # It has answered before, so another try may get further.
            raise Retry(failure.reason, failure.message)
        checkpoint(sweep)
    return sweep, notes


def _streamed_if_possible(load: LoadGenerator, requests: Iterator[Request]) -> Iterator[Request]:
    """Streams the requests if the server can, and asks for a count of tokens if it gives one."""
    for include_usage in (True, False):
        streams = map(partial(streamed, include_usage=include_usage), requests)
        outcome = load.send(next(streams))
        if not (isinstance(outcome, RequestError) and (outcome.refused or outcome.status == 501)):
            return streams
    return requests


def _replies(load: LoadGenerator, request: Request) -> bool:
    return isinstance(read_sample(request, load.send(request)), Sample)


def _expected_seconds(sweep: Sweep, size: int) -> float:
    """The expected latency at `size`. Users who join over that time are out of step, as real ones are."""
    below = [point for point in sweep.latencies if point.batch_size < size]
    if not below:
        return 0
    above = sweep.latencies[len(below) :]
    return max(below[-1].latency_mean, size / above[0].throughput if above else 0)


def _is_overload(errors: Sequence[RequestError]) -> bool:
    return all(error.kind == "timeout" or error.status in _OVERLOAD_STATUSES for error in errors)


def _fault(failure: Failure) -> Fault:
    return {"terminal": Terminal, "retry": Retry, "outage": Outage}[failure.kind](failure.reason, failure.message)
