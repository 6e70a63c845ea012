"""Grades replies. Regular expressions and schemas come from pull requests, so they run in a process with limits."""

import json
import subprocess
import sys
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from reconciler.checks.gates.evaluation.asking import Answer
from reconciler.faults import Retry, Terminal
from reconciler.spec.cases import Assertion, Case

CHECK_SECONDS, TOTAL_SECONDS = 2, 120
_SANDBOXED = ("regex", "is-json")
_ADVICE = "Simplify it, or mend it."


def grade(cases: Sequence[Case], answers: Sequence[Answer]) -> list[str | None]:
    """For each case the first check that its reply fails, or None. Raises `Terminal` for a check that cannot be run."""
    pairs = list(zip(cases, answers, strict=True))
    asked = [(case, each, answer.text) for case, answer in pairs for each in case.assertions if each.kind in _SANDBOXED]
    results = iter(_in_a_process(asked))
    failed = []
    for case, answer in pairs:
        holds = [next(results) if each.kind in _SANDBOXED else _holds(each, answer.text) for each in case.assertions]
        missed = [str(each) for each, held in zip(case.assertions, holds, strict=True) if held == each.negated]
        if case.targets and not any(_loosely(target) in _loosely(answer.text) for target in case.targets):
            missed.insert(0, "target " + " or ".join(map(repr, case.targets)))
        failed.append("the request was refused" if answer.refused else next(iter(missed), None))
    return failed


def _loosely(text: str) -> str:
    """Without what a reader of a target cannot see or does not mean: letter case, kinds of space, forms of accents."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def _holds(check: Assertion, reply: str) -> bool:
    if check.kind == "equals":
        return bool(reply == check.value.strip())
    return check.value.casefold() in reply.casefold() if check.kind == "icontains" else check.value in reply


def _in_a_process(asked: Sequence[tuple[Case, Assertion, str]]) -> list[bool]:
    if not asked:
        return []
    # -P keeps the script's folder, and so anything of ours, out of its imports.
    command = [sys.executable, "-P", str(Path(__file__).with_name("sandbox.py")), str(CHECK_SECONDS)]
    work = json.dumps([(check.kind, check.value, reply) for _, check, reply in asked]).encode()
    try:
        done = subprocess.run(command, input=work, capture_output=True, timeout=TOTAL_SECONDS, start_new_session=True)
    except subprocess.TimeoutExpired:
        raise Terminal("BadCheck", f"The set's checks took over {TOTAL_SECONDS} s in all. Simplify them.") from None
    results: list[bool] = []
    for line, (case, check, _) in zip(done.stdout.splitlines(), asked, strict=False):
        if isinstance(result := json.loads(line), str):
            raise Terminal("BadCheck", f"The check {str(check)[:200]} of the case {case.id!r} {result}. {_ADVICE}")
        results.append(result)
    if len(results) < len(asked):
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        raise Retry("BadCheck", f"Grading the case {asked[len(results)][0].id!r} failed ({cause[:200]}).")
    return results
