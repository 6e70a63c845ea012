"""The figures of an evaluation, and whether they pass."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from msgspec import UNSET, UnsetType

from reconciler.checks.gates.evaluation.asking import Answer
from reconciler.checks.gates.evaluation.grading import grade
from reconciler.faults import Failure
from reconciler.spec.cases import LEAST_LOST, Case
from reconciler.spec.fleet import printable

SIGNIFICANCE = 0.05
# Cases and characters, in the figures and in the message.
MAX_KEPT, KEPT_CHARACTERS = 50, 500
MAX_SHOWN, SHOWN_CHARACTERS = 12, 160


@dataclass(frozen=True)
class FailedCase:
    """A case that the candidate failed. It has a `baseline_reply` if the baseline passed it."""

    id: str
    input: str
    check: str
    reply: str
    baseline_reply: str | UnsetType = UNSET


@dataclass(frozen=True)
class Evaluation:
    """The gate's figures. Descriptions stand in `schemas/record.json`."""

    cases: int
    passed: int
    score: float
    summary: str
    baseline: str | UnsetType = UNSET
    lost: int | UnsetType = UNSET
    won: int | UnsetType = UNSET
    p_value: float | UnsetType = UNSET
    warning: str | UnsetType = UNSET
    failures: tuple[FailedCase, ...] | UnsetType = UNSET


@dataclass(frozen=True)
class Baseline:
    """A baseline's answers. `name` goes into the figures, and `title` into sentences."""

    name: str
    title: str
    answers: Sequence[Answer]


def p_value(lost: int, won: int) -> float:
    """McNemar's exact test, one-sided: the chance of so many losses, were each difference the toss of a coin."""
    return sum(math.comb(lost + won, count) for count in range(lost, lost + won + 1)) / (1 << lost + won)


def judge(
    cases: Sequence[Case], answers: Sequence[Answer], baseline: Baseline | None, min_score: float | None
) -> tuple[Evaluation, Failure | None]:
    """The figures list the failed cases, the lost ones first."""
    missed = grade(cases, answers)
    passed = missed.count(None)
    said = f"It passed {passed} of {len(cases)} cases"
    figures, lost, failure = Evaluation(len(cases), passed, passed / len(cases), f"{said}."), {}, None
    if baseline:
        theirs = grade(cases, baseline.answers)
        lost = {at: baseline.answers[at] for at in range(len(cases)) if missed[at] and not theirs[at]}
        won = sum(bool(other and not own) for own, other in zip(missed, theirs, strict=True))
        chance = p_value(len(lost), won)
        compared = f"{baseline.title} (lost {len(lost)}, won {won}, p = {chance:.2g})"
        summary = f"{said}, with no regression found against {compared}."
        if chance <= SIGNIFICANCE:
            summary = f"{said}, and is worse than {compared}."
            failure = Failure("terminal", "Regressed", summary)
        figures = replace(figures, summary=summary, baseline=baseline.name, lost=len(lost), won=won, p_value=chance)
        if (count := theirs.count(None)) < LEAST_LOST:
            warning = (
                f"No regression could have shown: that takes {LEAST_LOST} lost cases, and the baseline passes {count}."
            )
            figures = replace(figures, warning=warning)
    if min_score is not None and figures.score < min_score and not failure:
        figures = replace(figures, summary=f"{said}, which is under min_score of {min_score:g}.")
        failure = Failure("terminal", "ScoreTooLow", figures.summary)
    order = sorted((at for at, check in enumerate(missed) if check), key=lambda at: at not in lost)
    failures = tuple(_failed(cases[at], missed[at] or "", answers[at], lost.get(at)) for at in order[:MAX_KEPT])
    if failure:
        cut = sum(answers[at].cut_short for at in order)
        lines = [failure.message, *[f"{cut} of the failed replies were cut off at max_output_tokens."] * bool(cut)]
        lines += listing(failures, len(lost) if failure.reason == "Regressed" else len(order))
        failure = replace(failure, message="\n".join(lines))
    return replace(figures, failures=failures), failure


def listing(failures: Sequence[FailedCase], count: int, most: int = MAX_SHOWN) -> list[str]:
    """The first of `count` failed cases as lines of text."""
    lines, shown = list[str](), failures[: min(count, most)]
    for case in shown:
        lines += (
            f"{_line(case.id)}: {_line(case.input)}",
            f"  expected: {_line(case.check)}",
            f"  reply:    {_line(case.reply)}",
        )
        lines += [f"  baseline: {_line(case.baseline_reply)}"] if isinstance(case.baseline_reply, str) else []
    return lines + [f"And {count - len(shown)} more."] * (count > len(shown))


def _failed(case: Case, check: str, answer: Answer, theirs: Answer | None) -> FailedCase:
    texts = (_cut(text, KEPT_CHARACTERS) for text in (case.messages[-1][1], check, answer.text))
    failed = FailedCase(case.id, next(texts), next(texts), next(texts))
    return replace(failed, baseline_reply=_cut(theirs.text, KEPT_CHARACTERS)) if theirs else failed


def _line(text: str) -> str:
    return printable(_cut(" ".join(text.split()), SHOWN_CHARACTERS)) or "(nothing)"


def _cut(text: str, length: int) -> str:
    return text[:length] + "..." * (len(text) > length)
