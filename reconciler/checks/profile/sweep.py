"""The profiler: a submission's traffic at growing batch sizes, until it is too slow or gains no more."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from reconciler.checks.client.classify import read_scores
from reconciler.checks.client.completions import read_reply
from reconciler.checks.client.load import LoadGenerator, Request, RequestError, excerpt
from reconciler.checks.gates.stress.any_server import discover, root_of
from reconciler.checks.gates.stress.judging import diagnose, no_prompt_fits
from reconciler.checks.gates.stress.traffic import NoPromptFits, Target, Traffic, WarmUpFailed, classify_traffic
from reconciler.checks.profile.batch import Callers
from reconciler.checks.profile.search import Sweep, next_size
from reconciler.core.types.measures import Profile
from reconciler.faults import CannotRun, Failure, Fault, Outage, Retry, Terminal
from reconciler.spec.defaults import build_submission
from reconciler.spec.settings import ProfilerSettings
from reconciler.spec.submission import Submission

_OVERLOAD_STATUSES = (429, 503)
_TOLERATED_LAG = 0.02
_STREAMS: tuple[dict[str, Any], ...] = ({"stream": True, "stream_options": {"include_usage": True}}, {"stream": True})


@dataclass(frozen=True)
class ProfileResult:
    """`notes` are what a reader of the figures should know."""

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
    """`traffic` is a submission, or valid fields of one, which are then fitted to what the server accepts."""
    if api_key and not (api_key.isascii() and api_key.isprintable()):
        raise CannotRun("OPENAI_API_KEY holds characters that no key has. Set it again.")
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
            classifies = submission.task == "classify"
            callers = Callers(url, read_scores if classifies else read_reply, timeout=timeout, api_key=api_key)
            if classifies:
                requests = classify_traffic(load, target)
            else:
                requests = _streamed(callers, Traffic(load, target).requests())
        except WarmUpFailed as failed:
            raise _fault(diagnose(failed.errors, "The warm-up failed", load.url, submission)) from None
        except NoPromptFits as error:
            raise _fault(no_prompt_fits(error.tokens, submission)) from None

    sweep, notes = resume or Sweep(), []
    while size := next_size(sweep, settings):
        progress(f"batch size {size}")
        batch = callers.measure(
            requests, size, max_samples=settings.samples, ramp_seconds=_expected_seconds(sweep, size)
        )
        if not batch.has_failed:
            point = batch.latency()
            latencies = sorted([*sweep.latencies, point], key=lambda each: each.batch_size)
            sweep = replace(sweep, latencies=tuple(latencies))
            if batch.errors:
                notes.append(f"At batch size {size}, {len(batch.errors)} failed: {batch.errors[0].evidence}")
            if batch.lag > _TOLERATED_LAG * point.latency_p50:
                notes.append(f"At batch size {size} the client was short of CPU, which adds about {batch.lag:.3f} s.")
        # A proxy says 503 of a dead server too, so it must still answer a single request.
        elif size > 1 and _is_overload(batch.errors) and not isinstance(callers.send(next(requests)), RequestError):
            sweep = replace(sweep, overloaded=size)
            notes.append(f"Batch size {size} overloads the server: {batch.errors[0].evidence}")
        else:
            failure = diagnose(batch.errors, f"Requests failed at batch size {size}", load.url, submission)
            # It has answered before, so another try may get further.
            raise Retry(failure.reason, failure.message)
        checkpoint(sweep)
    return ProfileResult(excerpt(target.model), sweep.profile(settings.max_latency_seconds), tuple(notes))


def _streamed(callers: Callers, requests: Iterator[Request]) -> Iterator[Request]:
    """With a count of tokens if the server gives one, and not streamed if it cannot stream."""
    for fields in _STREAMS:
        streamed = map(partial(_with_fields, fields), requests)
        outcome = callers.send(next(streamed))
        if not (isinstance(outcome, RequestError) and (outcome.refused or outcome.status == 501)):
            return streamed
    return requests


def _with_fields(fields: dict[str, Any], request: Request) -> Request:
    return replace(request, body=(request.body or {}) | fields)


def _expected_seconds(sweep: Sweep, size: int) -> float:
    """Callers who join over one latency are out of step with each other, as real ones are."""
    below = [point for point in sweep.latencies if point.batch_size < size]
    if not below:
        return 0
    above = sweep.latencies[len(below) :]
    return max(below[-1].latency_mean, size / above[0].throughput if above else 0)


def _is_overload(errors: Sequence[RequestError]) -> bool:
    return all(error.kind == "timeout" or error.status in _OVERLOAD_STATUSES for error in errors)


def _fault(failure: Failure) -> Fault:
    return {"terminal": Terminal, "retry": Retry, "outage": Outage}[failure.kind](failure.reason, failure.message)
