"""The fidelity gate: how well the served weights predict ordinary prose, alone and beside a baseline."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib.resources import files
from statistics import fmean

from reconciler.checks.client.load import LoadGenerator
from reconciler.checks.client.logprobs import MAX_NATS, prompt_nats
from reconciler.checks.client.tokens import RequestFailed, special_tokens, tokenize
from reconciler.checks.gates.stress.judging import diagnose
from reconciler.core.digests import pick
from reconciler.core.gates import Check
from reconciler.core.types.plans import Candidate, CheckResult
from reconciler.faults import Failure
from reconciler.spec.submission import Submission

_DAMAGED = "The weights are probably damaged or badly quantized: try another `quantization` or revision"


@dataclass(frozen=True)
class Fidelity:
    """The gate's figures. `note` says why there is no ratio, where a baseline was named."""

    perplexity: float
    tokens: int
    baseline_perplexity: float | None = None
    ratio: float | None = None
    note: str | None = None


class FidelityCheck(Check):
    """The fidelity gate, as a rollout runs it."""

    name = "fidelity"

    def applies(self, submission: Submission) -> bool:
        limits = submission.gates.fidelity
        return submission.task == "generate" and bool(limits.max_perplexity or limits.baseline)

    def thresholds(self, submission: Submission) -> object:
        return pick(submission.gates.fidelity, ("max_perplexity", "baseline", "max_ratio"))

    def baseline(self, submission: Submission) -> str | None:
        return submission.gates.fidelity.baseline

    def run(self, candidate: Candidate, progress: Callable[[str], None], cancel: threading.Event) -> CheckResult:
        return CheckResult(*run_fidelity(candidate, progress=progress, cancel=cancel))


@dataclass(frozen=True)
class _Text:
    """The passages in a model's tokens. `opening` is its BOS token, if it has one."""

    opening: list[int]
    passages: list[list[int]]

    def pieces(self, context: int) -> list[list[int]]:
        """Cuts the passages into prompts that fit `context` with the one token that a completion must have."""
        size = max(2 - len(self.opening), context - 1 - len(self.opening), 1)
        cut = (self.opening + each[at : at + size] for each in self.passages for at in range(0, len(each), size))
        return [piece for piece in cut if len(piece) > 1]


def passages() -> list[str]:
    return (files("reconciler.checks") / "texts/passages.txt").read_text("utf-8").strip().split("\n\n")


def run_fidelity(
    candidate: Candidate, *, progress: Callable[[str], None], cancel: threading.Event
) -> tuple[Fidelity | None, Failure | None]:
    """Runs the fidelity gate, and blocks until it has the figures and the failure, if any.

    Setting `cancel` drops what is in flight and raises Retry("Cancelled").
    """
    url, submission, baseline = candidate.url, candidate.submission, candidate.baseline
    gate = submission.gates.fidelity
    if submission.task != "generate" or (gate.max_perplexity is None and gate.baseline is None and baseline is None):
        return None, None
    absent = (
        "No other revision serves."
        if gate.baseline == submission.id
        else f"The baseline {gate.baseline} is not deployed."
    )
    note = absent if gate.baseline and baseline is None else None
    if baseline and baseline.submission.task != "generate":
        note = f"The baseline {baseline.submission.id} is a classifier, which has no perplexity."
        baseline = None
    context = min(submission.context, baseline.submission.context) if baseline else submission.context

    progress("measuring perplexity")
    try:
        with _load(url, submission, cancel) as load:
            text = _text(load, candidate.model)
            fidelity = replace(_measure(load, candidate.model, text.pieces(context)), note=note)
    except RequestFailed as failed:
        return None, diagnose([failed.error], "The fidelity gate's request failed", url, submission)
    if gate.max_perplexity is not None and fidelity.perplexity > gate.max_perplexity:
        message = (
            f"The perplexity on ordinary English is {fidelity.perplexity:.4g}, over max_perplexity of "
            f"{gate.max_perplexity:g}. {_DAMAGED}. If its language is another, raise the limit."
        )
        return fidelity, Failure("terminal", "PerplexityTooHigh", message)
    if baseline is None:
        return fidelity, None

    other = baseline.submission
    progress(f"measuring the baseline {other.id}")
    try:
        with _load(baseline.url, other, cancel) as load:
            if _text(load, baseline.model) != text:
                return replace(fidelity, note=f"The baseline {other.id} has another tokenizer."), None
            theirs = _measure(load, baseline.model, text.pieces(context)).perplexity
    except RequestFailed as failed:
        message = f"The baseline {other.id} does not answer: {failed}. Mend it, or change gates.fidelity.baseline."
        return fidelity, Failure("outage", "BaselineUnavailable", message)
    ratio = fidelity.perplexity / theirs
    fidelity = replace(fidelity, baseline_perplexity=theirs, ratio=ratio)
    if gate.max_ratio is not None and ratio > gate.max_ratio:
        message = (
            f"The perplexity is {fidelity.perplexity:.4g}, which is {ratio:.3f} times the {theirs:.4g} of {other.id} "
            f"and over max_ratio of {gate.max_ratio:g}. {_DAMAGED}, or raise gates.fidelity.max_ratio."
        )
        return fidelity, Failure("terminal", "WorseThanBaseline", message)
    return fidelity, None


def _load(url: str, submission: Submission, cancel: threading.Event) -> LoadGenerator:
    # One at a time: a prompt's scores take a row of the whole vocabulary for each token, which vLLM does not budget.
    return LoadGenerator(url, concurrency=1, timeout=submission.gates.stress.timeout_seconds, cancel=cancel)


def _text(load: LoadGenerator, model: str) -> _Text:
    opening, _ = special_tokens(load, model)
    return _Text(opening, tokenize(load, model, passages(), add_special_tokens=False))


def _measure(load: LoadGenerator, model: str, pieces: list[list[int]]) -> Fidelity:
    nats = [each for piece in prompt_nats(load, model, pieces) for each in piece]
    return Fidelity(math.exp(min(fmean(nats), MAX_NATS)), len(nats))
