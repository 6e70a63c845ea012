"""The embedding gate: a model's vectors must be usable for search."""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.resources import files

from msgspec import UNSET, UnsetType

from reconciler.checks.client.classify import pooling_request, read_scores
from reconciler.checks.client.load import LoadGenerator
from reconciler.checks.client.tokens import RequestFailed, or_raise, send_with_retries
from reconciler.checks.gates.stress.judging import diagnose
from reconciler.core.digests import pick
from reconciler.core.gates import Check
from reconciler.core.types.plans import Candidate, CheckResult
from reconciler.faults import Failure
from reconciler.spec.submission import Submission

# A text's vector varies a little with the batch that it is in, and more so in 16 bits.
MIN_SELF_SIMILARITY = 0.99
USUAL_SCORE = 0.75
_DAMAGED = "The weights are probably damaged or badly quantized: try another `quantization` or revision."
Vector = Sequence[float]


@dataclass(frozen=True)
class Embedding:
    """The gate's figures. `score` is the share of comparisons in which a sentence's paraphrase was the nearer one."""

    dimensions: int
    score: float
    warning: str | UnsetType = UNSET


class EmbeddingCheck(Check):
    """Embeds pairs of sentences that say the same in other words, together and alone."""

    name = "embedding"

    def applies(self, submission: Submission) -> bool:
        return submission.task == "embed"

    def thresholds(self, submission: Submission) -> object:
        return pick(submission.gates.embedding, ("min_score",)) if self.applies(submission) else None

    def run(self, candidate: Candidate, progress: Callable[[str], None], cancel: threading.Event) -> CheckResult:
        submission = candidate.submission
        lines = (files("reconciler.checks") / "texts/paraphrases.txt").read_text(encoding="utf-8").splitlines()
        texts = [text for line in lines for text in line.split(" | ")]
        limit = submission.generation_params.max_input_tokens
        requests = [
            pooling_request("embed", candidate.model, each, truncate_prompt_tokens=limit) for each in (texts, texts[:1])
        ]
        progress(f"embedding {len(texts)} sentences")
        timeout = submission.gates.stress.timeout_seconds
        try:
            with LoadGenerator(candidate.url, concurrency=1, timeout=timeout, cancel=cancel) as load:
                replies = map(read_scores, requests, send_with_retries(load, requests))
                together, [alone] = ([each.probs for each in or_raise(reply).scores] for reply in replies)
        except RequestFailed as failed:
            return CheckResult(
                None, diagnose([failed.error], "The embedding gate's request failed", candidate.url, submission)
            )
        return judge(together, alone, submission.gates.embedding.min_score)


def judge(vectors: Sequence[Vector], first_alone: Vector, min_score: float | None) -> CheckResult:
    """`vectors` are those of each sentence and then of its paraphrase."""
    if any(len(vector) != len(first_alone) or not any(vector) for vector in (*vectors, first_alone)):
        return CheckResult(None, _failure(f"Some embeddings are all zeros, or differ in length. {_DAMAGED}"))
    sentences, paraphrases = vectors[::2], vectors[1::2]
    nearness = [[_cosine(sentence, paraphrase) for paraphrase in paraphrases] for sentence in sentences]
    wins = [row[own] > near for own, row in enumerate(nearness) for other, near in enumerate(row) if other != own]
    figures = Embedding(len(first_alone), round(sum(wins) / len(wins), 3))
    found = f"A sentence lay nearer to its paraphrase than to another in {figures.score:.0%} of comparisons"
    if (same := _cosine(vectors[0], first_alone)) < MIN_SELF_SIMILARITY:
        message = f"One text got two embeddings, alone and in a batch, with a similarity of {same:.3f}."
        return CheckResult(figures, _failure(f"{message} Check the model's pooling, and the server's log."))
    if min_score is not None and figures.score < min_score:
        return CheckResult(figures, _failure(f"{found}, under min_score of {min_score:g}. {_DAMAGED}"))
    if min_score is None and figures.score < USUAL_SCORE:
        return CheckResult(Embedding(figures.dimensions, figures.score, f"{found}, where chance gives 50%."))
    return CheckResult(figures)


def _cosine(first: Vector, second: Vector) -> float:
    return math.fsum(a * b for a, b in zip(first, second, strict=True)) / math.hypot(*first) / math.hypot(*second)


def _failure(message: str) -> Failure:
    return Failure("terminal", "BadEmbeddings", message)
