"""Judges a stress round's outcomes, and words each failure for the submission's author."""

import re
from collections import Counter
from collections.abc import Sequence
from urllib.parse import urlsplit

from reconciler.checks.client.classify import Classified
from reconciler.checks.client.completions import Reply
from reconciler.checks.client.messages import RequestError, excerpt
from reconciler.checks.gates.stress.repetition import is_repetition
from reconciler.checks.gates.stress.verdict import Stress
from reconciler.faults import Failure
from reconciler.spec.submission import StressGate, Submission

_NO_CHAT_TEMPLATE = re.compile(r"chat.template", re.IGNORECASE)
_OVER_CONTEXT = re.compile(r"context.(length|size|window)|max.model.len|maximum model length", re.IGNORECASE)
# Nearer than this, two scores differ only by the rounding of another batch.
_SCORE_TOLERANCE = 1e-6
_BY_KIND = {
    "error": ("RequestsFailed", "Look for the cause in the server's log."),
    "timeout": (
        "RequestsTimedOut",
        "If the server is slow and not hung, raise gates.stress.timeout_seconds, "
        "or lower max_input_tokens, max_output_tokens or gates.stress.concurrency.",
    ),
    "malformed": ("MalformedReplies", "Check that the server speaks the OpenAI API, and look at its log."),
}


def lacks_chat_template(error: RequestError) -> bool:
    return error.status is not None and _NO_CHAT_TEMPLATE.search(error.evidence) is not None


def diagnose(errors: Sequence[RequestError], summary: str, url: str, submission: Submission) -> Failure:
    """Turns failed requests into one failure, whose message includes `summary`.

    The commonest kind of error gives the reason, and the first error of that kind the evidence.
    """
    kind = Counter(error.kind for error in errors).most_common(1)[0][0]
    error = next(error for error in errors if error.kind == kind)
    if kind == "unreachable" and (urlsplit(url).hostname or "").endswith((".svc", ".svc.cluster.local")):
        # The cluster says that it is ready, so this is about the network and not about the model.
        advice = "The loop must run in the cluster or reach it through HTTP_PROXY, with no NetworkPolicy in the way."
        return Failure("outage", "ServiceUnreachable", f"Cannot connect to {url}: {error.evidence}. {advice}")
    if kind == "unreachable":
        message = f"Cannot connect to {url}: {error.evidence}. Check the address, and that the server is running."
        return Failure("retry", "ServiceUnreachable", message)
    reason, way_out = _BY_KIND[kind]
    if submission.formatter is None and lacks_chat_template(error):
        reason = "NoChatTemplate"
        way_out = "The model has no usable chat template. Add a formatter to the submission."
    elif error.refused and _OVER_CONTEXT.search(error.evidence):
        reason = "PromptTooLong"
        way_out = (
            "The server's context must hold max_input_tokens plus max_output_tokens, "
            "and max_input_tokens must hold the chat template and a message."
        )
    return Failure("terminal", reason, f"{summary}: {error.evidence.rstrip('.')}. {way_out}")


def no_prompt_fits(tokens: int, submission: Submission) -> Failure:
    return Failure(
        "terminal",
        "PromptTooLong",
        f"The shortest conversation takes {tokens} tokens with its template, and max_input_tokens is "
        f"{submission.generation_params.max_input_tokens}. Raise max_input_tokens, or use a shorter formatter.",
    )


def judge_texts(replies: Sequence[Reply], submission: Submission) -> Failure | None:
    """Fails a model if most of its replies are empty or one token repeated."""
    params = submission.generation_params
    candidates = [candidate for reply in replies for candidate in reply.candidates]
    empty = sum(not candidate.text.strip() for candidate in candidates)
    repeated = [candidate.text for candidate in candidates if is_repetition(candidate, params.max_output_tokens)]
    if empty + len(repeated) <= max(len(candidates) / 2, 1):
        return None
    if len(repeated) >= empty:
        return Failure(
            "terminal",
            "RepeatedToken",
            f"{len(repeated)} of {len(candidates)} replies are one token repeated"
            f'{f" and {empty} are empty" if empty else ""}, such as "{excerpt(repeated[0][:60])}". '
            "The weights are probably damaged or badly quantized: try another revision, or `quantization: none`.",
        )
    return Failure(
        "terminal",
        "EmptyReplies",
        f"{empty} of {len(candidates)} replies are empty"
        f"{f' and {len(repeated)} are one token repeated' if repeated else ''}. "
        "Check that the prompt's format is the one the model was trained on"
        + (
            f", and that replies do not start with one of stopping_words {list(params.stopping_words)}."
            if params.stopping_words
            else "."
        ),
    )


def note_on_endings(replies: Sequence[Reply], submission: Submission) -> str | None:
    """Notes that no reply ended by itself. That fails nothing, since a low token limit has the same effect."""
    candidates = [candidate for reply in replies for candidate in reply.candidates]
    if not all(candidate.cut_short for candidate in candidates):
        return None
    return (
        f"None of {len(candidates)} replies ended by itself within {submission.generation_params.max_output_tokens} "
        "tokens. That is normal if max_output_tokens is low. If the model talks on as the user, `validate --online` "
        "names the token that should stop it."
    )


def judge_latency(stress: Stress, gate: StressGate) -> Failure | None:
    over = [
        f"p{percent} is {stress.percentiles[percent]:.3g} s, over max_p{percent}_seconds of {limit:g}"
        for percent, limit in (("50", gate.max_p50_seconds), ("99", gate.max_p99_seconds))
        if limit is not None and stress.percentiles[percent] > limit
    ]
    if not over:
        return None
    return Failure(
        "terminal",
        "TooSlow",
        f"In round {stress.rounds} of {gate.rounds}, {' and '.join(over)}. "
        "Raise the limit, lower max_input_tokens or max_output_tokens, or serve on faster hardware.",
    )


def judge_scores(replies: Sequence[Reply]) -> Failure | None:
    """Fails a classifier if every input gets the same scores, or if their number varies."""
    first, *rest = [each.probs for reply in replies if isinstance(reply, Classified) for each in reply.scores]
    if any(len(row) != len(first) for row in rest):
        message = "The number of scores differs from one input to the next. Look at the server's log."
        return Failure("terminal", "MalformedReplies", message)
    if not rest or any(abs(a - b) > _SCORE_TOLERANCE for row in rest for a, b in zip(first, row, strict=True)):
        return None
    return Failure(
        "terminal",
        "ConstantScores",
        f"All {len(rest) + 1} inputs got the same scores, {[round(score, 4) for score in first[:8]]}. "
        "The weights are probably damaged or badly quantized: try another revision, or `quantization: none`.",
    )
