"""The adapter gate: a LoRA adapter must reach every replica, load there, and change what its base predicts."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from statistics import fmean
from threading import Event

from reconciler.checks.client.load import LoadGenerator
from reconciler.checks.client.logprobs import MAX_NATS, prompt_nats
from reconciler.checks.client.messages import Request, RequestError
from reconciler.checks.client.tokens import RequestFailed, tokenize
from reconciler.checks.gates.fidelity import passages
from reconciler.checks.gates.stress.judging import diagnose
from reconciler.core.gates import Check
from reconciler.core.types.artifact import Model
from reconciler.core.types.plans import Candidate, CheckResult
from reconciler.faults import Failure
from reconciler.spec.submission import Submission

DELIVERY_SECONDS = 300
_POLL_SECONDS = 0.1
# A Service picks a replica for each connection. A shared workload may have more replicas than this file asks for.
IN_A_ROW, _PER_REPLICA = 24, 6
# A first request takes longer than the submission's own: it waits for the files, and then loads them.
_LOAD_SECONDS = 60
_TRIES = 3
_TOKENS, _ANSWERS = 128, 3
# An effect must be this many times the noise, and at least this many nats for each token.
NOISE_FACTOR, LEAST_EFFECT = 1.5, 1e-3

Nats = Sequence[float]


@dataclass(frozen=True)
class AdapterFigures:
    """The gate's figures. `effect` and `noise` are mean differences between two requests' log-probabilities.

    `effect` is the least between the adapter and its base, and `noise` the greatest between identical requests.
    """

    delivery_seconds: float
    effect: float
    noise: float
    tokens: int


class AdapterCheck(Check):
    """Runs before the other gates, which would take an adapter that has not arrived for a broken one."""

    name = "adapter"

    def applies(self, submission: Submission) -> bool:
        return False  # A file does not tell whether its model is an adapter.

    def applies_to(self, submission: Submission, model: Model) -> bool:
        return model.base is not None

    def thresholds(self, submission: Submission) -> object:
        return None

    def run(self, candidate: Candidate, progress: Callable[[str], None], cancel: Event) -> CheckResult:
        try:
            waited = _await_delivery(candidate, progress, cancel)
            if isinstance(waited, Failure):
                return CheckResult(None, waited)
            progress("comparing the adapter with its base")
            return judge(*_measure(candidate, cancel), waited)
        except RequestFailed as failed:
            summary = "The adapter gate's request failed"
            return CheckResult(None, diagnose([failed.error], summary, candidate.url, candidate.submission))


def judge(base: Sequence[Nats], adapted: Sequence[Nats], delivery_seconds: float) -> CheckResult:
    """Takes the answers to the same prompt, several of the base and several of the adapter."""
    effect = min(_distance(*pair) for pair in product(base, adapted))
    noise = max(_distance(*pair) for answers in (base, adapted) for pair in combinations(answers, 2))
    figures = AdapterFigures(round(delivery_seconds, 2), round(effect, 6), round(noise, 6), len(base[0]))
    if effect >= (needed := max(NOISE_FACTOR * noise, LEAST_EFFECT)):
        return CheckResult(figures)
    message = (
        f"The adapter changes nothing that can be measured: its log-probabilities differ from its base's by "
        f"{effect:.2g} a token, where identical requests differ by {noise:.2g} and {needed:.2g} is needed. "
        "Check that it was saved after training, and that its tensors name the base's modules."
    )
    return CheckResult(figures, Failure("terminal", "AdapterHasNoEffect", message))


def _await_delivery(candidate: Candidate, progress: Callable[[str], None], cancel: Event) -> float | Failure:
    """The seconds until the first of a run of good answers, each on a new connection. Raises RequestFailed."""
    needed = max(IN_A_ROW, _PER_REPLICA * candidate.submission.serving.max_replicas)
    # Like any request that names an adapter, it makes vLLM load it. It waits behind no generation.
    request = Request("/tokenize", {"model": candidate.model, "prompt": "Hello"})
    began, waited, good, faults, was_seen = time.monotonic(), 0.0, 0, 0, False
    progress("waiting for the adapter to reach the server")
    while good < needed:
        with _connect(candidate, cancel) as load:
            outcome = load.send(request)
        elapsed = time.monotonic() - began
        if not isinstance(outcome, RequestError):
            waited, good, was_seen = waited if good else elapsed, good + 1, True
            continue
        good, faults = 0, faults + (outcome.status != 404)
        if faults == _TRIES:
            if outcome.refused:
                return _not_loaded(outcome)
            raise RequestFailed(outcome)
        where = "every replica" if was_seen else "the server"
        if elapsed >= DELIVERY_SECONDS:
            return _not_delivered(where)
        progress(f"waiting for the adapter to reach {where}")
        cancel.wait(_POLL_SECONDS)
    return waited


def _measure(candidate: Candidate, cancel: Event) -> tuple[list[Nats], list[Nats]]:
    """Asks the base and the adapter by turns, so that both meet the same traffic, with which a GPU's sums vary."""
    assert candidate.base_model is not None
    base, adapted = list[Nats](), list[Nats]()
    with _connect(candidate, cancel) as load:
        [text] = tokenize(load, candidate.base_model, passages()[:1])
        prompt = text[: max(2, min(_TOKENS, candidate.submission.context - 1))]
        for _ in range(_ANSWERS):
            base += prompt_nats(load, candidate.base_model, [prompt])
            adapted += prompt_nats(load, candidate.model, [prompt])
    return base, adapted


def _connect(candidate: Candidate, cancel: Event) -> LoadGenerator:
    timeout = max(candidate.submission.gates.stress.timeout_seconds, _LOAD_SECONDS)
    # One at a time: with LoRA, vLLM's CPU build dies of prompt_logprobs in a batch.
    return LoadGenerator(candidate.url, concurrency=1, timeout=timeout, cancel=cancel)


def _distance(first: Nats, second: Nats) -> float:
    return fmean(abs(min(a, MAX_NATS) - min(b, MAX_NATS)) for a, b in zip(first, second, strict=True))


def _not_delivered(where: str) -> Failure:
    message = (
        f"The adapter did not reach {where} within {DELIVERY_SECONDS:g} s. The mirror beside the server copies it from "
        "the store: `reconciler logs` shows what it says. Check that it reaches the store, and has disk left."
    )
    return Failure("retry", "AdapterNotDelivered", message)


def _not_loaded(error: RequestError) -> Failure:
    message = (
        f"The server has the adapter and cannot load it ({error.evidence}). Only its log has the cause: look for "
        '"Failed to load LoRA" in `reconciler logs`. Save the adapter again, or merge it into its base.'
    )
    return Failure("terminal", "AdapterNotLoaded", message)
