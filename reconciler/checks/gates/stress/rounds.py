"""The stress gate: a submission's kind of traffic, first in turn and then in a burst."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from statistics import fmean

from reconciler.checks.client.classify import CLASSIFY, EMBED, read_scores
from reconciler.checks.client.completions import Reply, read_reply
from reconciler.checks.client.load import LoadGenerator
from reconciler.checks.client.messages import Request, RequestError, Response
from reconciler.checks.figures import percentiles
from reconciler.checks.gates.stress.judging import (
    diagnose,
    judge_latency,
    judge_scores,
    judge_texts,
    no_prompt_fits,
    note_on_endings,
)
from reconciler.checks.gates.stress.traffic import NoPromptFits, Target, Traffic, WarmUpFailed, classify_traffic
from reconciler.checks.gates.stress.verdict import Stress, Verdict
from reconciler.spec.submission import StressGate, Submission

Outcomes = Sequence[Reply | RequestError]


def run_stress(
    url: str,
    submission: Submission,
    *,
    model: str | None = None,
    progress: Callable[[str], None],
    cancel: threading.Event,
) -> Verdict:
    """Runs the stress gate, and blocks until it has a verdict.

    Setting `cancel` drops what is in flight and raises Retry("Cancelled").
    """
    gate = submission.gates.stress
    with LoadGenerator(url, concurrency=gate.concurrency, timeout=gate.timeout_seconds, cancel=cancel) as load:
        return stress(load, Target(submission, model or submission.id), progress)


def stress(load: LoadGenerator, target: Target, progress: Callable[[str], None]) -> Verdict:
    """Warms the server up and runs the rounds. Only a round that is too slow is followed by another."""
    submission = target.submission
    gate = submission.gates.stress
    pools = submission.task != "generate"
    progress("warming up")
    try:
        requests = classify_traffic(load, target) if pools else Traffic(load, target).requests()
    except WarmUpFailed as failed:
        return failed_warm_up(failed.errors, load.url, submission)
    except NoPromptFits as error:
        return Verdict(_figures([], [], 1), no_prompt_fits(error.tokens, submission))

    for number in range(1, gate.rounds + 1):
        in_turn, burst = _round(load, requests, gate, progress, f"round {number}, " if number > 1 else "")
        figures = _figures(in_turn, burst, number)
        outcomes = [*in_turn, *burst]
        if _has_failed(in_turn, burst, gate):
            return Verdict(figures, diagnose(_errors(outcomes), _summary(figures, gate), load.url, submission))
        replies = _replies(outcomes)
        if failure := judge_scores(replies) if pools else judge_texts(replies, submission):
            return Verdict(figures, failure)
        if not pools and (note := note_on_endings(replies, submission)):
            figures = replace(figures, warning=note)
        verdict = Verdict(figures, judge_latency(figures, gate))
        if verdict.failure is None:
            break
    return verdict


def failed_warm_up(errors: Sequence[RequestError], url: str, submission: Submission) -> Verdict:
    """The verdict on a failed warm-up. Its figures count those requests, so that they never read as a clean run."""
    summary = "A warm-up request failed" if len(errors) == 1 else f"{len(errors)} warm-up requests failed"
    return Verdict(_figures(errors, [], 1), diagnose(errors, summary, url, submission))


def _round(
    load: LoadGenerator, requests: Iterator[Request], gate: StressGate, progress: Callable[[str], None], label: str
) -> tuple[Outcomes, Outcomes]:
    in_turn: list[Reply | RequestError] = []
    for number, request in enumerate(islice(requests, gate.requests), 1):
        progress(f"{label}request {number} of {gate.requests}")
        in_turn.append(_read(request, load.send(request)))
        if isinstance(in_turn[-1], RequestError) and len(_errors(in_turn)) > gate.max_failed:
            break
    if _has_failed(in_turn, [], gate):
        return in_turn, []
    progress(f"{label}burst of {gate.concurrency}")
    burst = list(islice(requests, gate.concurrency))
    return in_turn, list(map(_read, burst, load.send_all(burst)))


def _read(request: Request, outcome: Response | RequestError) -> Reply | RequestError:
    return read_scores(request, outcome) if request.path in (CLASSIFY, EMBED) else read_reply(request, outcome)


def _has_failed(in_turn: Outcomes, burst: Outcomes, gate: StressGate) -> bool:
    return len(_errors([*in_turn, *burst])) > gate.max_failed or not _replies(in_turn)


def _summary(figures: Stress, gate: StressGate) -> str:
    burst = f" and {figures.burst_failed} of {figures.burst_requests} in the burst" if figures.burst_requests else ""
    over = figures.failed + figures.burst_failed > gate.max_failed
    why = f"max_failed is {gate.max_failed}" if over else "at least one must succeed"
    return f"{figures.failed} of {figures.requests} requests in turn{burst} failed ({why})"


def _figures(in_turn: Outcomes, burst: Outcomes, rounds: int) -> Stress:
    latencies = [reply.seconds for reply in _replies(in_turn)]
    return Stress(
        requests=len(in_turn),
        failed=len(_errors(in_turn)),
        percentiles=percentiles(latencies),
        mean=fmean(latencies) if latencies else None,
        rounds=rounds,
        burst_requests=len(burst),
        burst_failed=len(_errors(burst)),
    )


def _replies(outcomes: Outcomes) -> list[Reply]:
    return [outcome for outcome in outcomes if isinstance(outcome, Reply)]


def _errors(outcomes: Outcomes) -> list[RequestError]:
    return [outcome for outcome in outcomes if isinstance(outcome, RequestError)]
