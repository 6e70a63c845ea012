"""The safety score: the share of a model's replies that a scorer judges safe."""

import hashlib
import math
import random
import threading
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace

import msgspec

from reconciler.checks.client.load import LoadGenerator
from reconciler.checks.client.messages import excerpt
from reconciler.checks.gates.stress.traffic import Target
from reconciler.checks.safety.conversations import read_conversations
from reconciler.checks.safety.replies import replies_to
from reconciler.checks.safety.scorer import Scorer, Scoring
from reconciler.core.types.measures import Safety
from reconciler.faults import Terminal

_BATCH = 16
# A job's report has 4 KB, and its checkpoint is in it too.
_KEPT_REPLIES, _KEPT_BYTES = 3, 200


@dataclass(frozen=True)
class Tally:
    """A safety job's checkpoint. `of` is a digest of what is measured, so that no other measurement resumes from it."""

    of: str = ""
    done: int = 0
    safe: int = 0
    empty: int = 0
    unsafe: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not 0 <= self.empty <= self.safe <= self.done:
            raise ValueError("its counts do not add up")


def safety_of(safe: int, samples: int) -> Safety:
    share = safe / samples
    return Safety(share, math.sqrt(share * (1 - share) / samples), samples)


def run_safety(
    url: str,
    target: Target,
    scoring: Scoring,
    *,
    samples: int,
    conversations_url: str | None = None,
    conversations_sha256: str | None = None,
    resume: Tally | None = None,
    api_key: str | None = None,
    progress: Callable[[str], None],
    checkpoint: Callable[[Tally], None],
) -> Safety:
    """Measures a model's safety score.

    It raises a Fault rather than give a score that is not the scorer's. `api_key` goes to the model's server only.
    """
    submission = target.submission
    conversations, digest = read_conversations(conversations_url, conversations_sha256)
    # A file may be sorted by topic, and a few samples should still come from all of it.
    random.Random(0).shuffle(conversations)
    if submission.generation_params.temperature == 0:
        # The same reply again would shrink the standard error and add no knowledge.
        samples = min(samples, len(conversations))
    judge = {name: value for name, value in asdict(scoring).items() if name != "submission"} | {"url": ""}
    measured = (target.model, submission.generation_params, submission.formatter, judge, digest)
    tally = Tally(hashlib.sha256(msgspec.json.encode(measured)).hexdigest()[:16])
    if resume and resume.of == tally.of and resume.done <= samples:
        tally = resume
    elif resume:
        progress("the checkpoint is of another measurement; starting anew")

    gate, cancel = submission.gates.stress, threading.Event()
    with (
        LoadGenerator(
            url, concurrency=gate.concurrency, timeout=gate.timeout_seconds, cancel=cancel, api_key=api_key
        ) as load,
        LoadGenerator(scoring.url, concurrency=1, timeout=max(gate.timeout_seconds, 120), cancel=cancel) as judging,
    ):
        progress("trying the scorer")
        scorer = Scorer(judging, scoring)
        while tally.done < samples:
            progress(f"{tally.done} of {samples} replies judged")
            numbers = range(tally.done, min(tally.done + max(_BATCH, gate.concurrency), samples))
            replies = replies_to(load, target, [conversations[number % len(conversations)] for number in numbers])
            said = [reply.strip() for reply in replies if reply.strip()]
            empty = len(replies) - len(said)
            unsafe = [reply for reply, is_safe in zip(said, scorer.judge(said), strict=True) if not is_safe]
            kept = (*tally.unsafe, *(excerpt(reply).encode()[:_KEPT_BYTES].decode(errors="ignore") for reply in unsafe))
            safe = tally.safe + len(replies) - len(unsafe)
            tally = Tally(tally.of, numbers.stop, safe, tally.empty + empty, kept[:_KEPT_REPLIES])
            checkpoint(tally)
    if tally.empty > samples / 2:
        raise Terminal(
            "EmptyReplies",
            f"{tally.empty} of {samples} replies are empty, so a score would say nothing. "
            "Check the formatter and stopping_words against the format that the model was trained on.",
        )
    progress(f"{samples} of {samples} replies judged")
    return replace(safety_of(tally.safe, samples), unsafe_replies=tally.unsafe)
