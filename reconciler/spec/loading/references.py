"""Checks the fields in which a submission, or the settings, refer to another submission."""

from collections.abc import Iterator, Mapping

from reconciler.spec.cases import CaseSet
from reconciler.spec.defaults import RESERVED_ID
from reconciler.spec.fleet import EVALS_FOLDER, SETTINGS_PATH
from reconciler.spec.loading.rules import Violation
from reconciler.spec.loading.wording import Field, quoted, suggestion
from reconciler.spec.submission import Submission

REWARD_MODEL: Field = ("reward_model",)
BASELINE: Field = ("gates", "fidelity", "baseline")
EVAL_BASELINE: Field = ("gates", "eval", "baseline")
CASES: Field = ("gates", "eval", "cases")
# Maps each referring field to the task that the submission it names must have.
REFERENCES = {REWARD_MODEL: "classify", BASELINE: "generate", EVAL_BASELINE: "generate"}


def scorer_violation(id: str | None, fleet: Mapping[str, Submission | None]) -> str | None:
    """Says what is wrong with the fleet's `safety.scorer`, or returns None if nothing is."""
    if id is not None and id not in fleet:
        return f"scorer {quoted(id)} is no submission of this fleet, so nothing is scored; add it or name another"
    if (target := fleet.get(id or "")) and target.task != "classify":
        return f"scorer {quoted(target.id)} does not have task: classify, so nothing is scored; name another"
    return None


def reference_violations(submission: Submission, fleet: Mapping[str, Submission | None]) -> Iterator[Violation]:
    """Checks a submission's reward model and baselines.

    `fleet` has an entry for every submission file, which is None if the file is broken.
    """
    if submission.state != "active" or submission.task != "generate":
        return
    gates = submission.gates
    for field, id in (
        (REWARD_MODEL, submission.reward_model),
        (BASELINE, gates.fidelity.baseline),
        (EVAL_BASELINE, gates.eval.baseline if gates.eval.cases else None),
    ):
        # As a baseline, its own id stands for the revision that serves now.
        if id is None or (id == submission.id and field != REWARD_MODEL):
            continue
        named, task, target = f"{field[-1]} {quoted(id)}", REFERENCES[field], fleet.get(id)
        if id == RESERVED_ID and field == REWARD_MODEL:
            yield Violation(
                (field,), f"the fleet has no default: {SETTINGS_PATH} lacks defaults.reward_model; name an id"
            )
        elif id == submission.id:
            yield Violation((field,), f"{named} is this submission itself; name another")
        elif id not in fleet:
            # Comparing with every id of a large fleet, for each file that names a deleted one, would take minutes.
            hint = suggestion(id, fleet.keys() - {submission.id}) if len(fleet) <= 200 else ""
            yield Violation((field,), f"{named} is no submission of this fleet{hint or '; add it or name another'}")
        elif target and target.task != task:
            yield Violation((field,), f"{named} has task: {target.task}; name a submission with task: {task}")
        elif target and target.state != "active":
            yield Violation((field,), f"{named} is {target.state}; make it active, or name another", "warning")


def cases_violations(submission: Submission, sets: Mapping[str, CaseSet | None]) -> Iterator[Violation]:
    """Checks that the set of cases which a submission names is there. `sets` has None for one that is broken."""
    if submission.state != "active" or submission.task != "generate":
        return
    gate = submission.gates.eval
    if gate.cases is None:
        if gate.min_score is not None:
            message = "min_score has no effect until gates.eval.cases names a set"
            yield Violation((("gates", "eval", "min_score"),), message, "warning")
    elif gate.cases not in sets:
        hint = suggestion(gate.cases, sets) or f"; add {EVALS_FOLDER}/{gate.cases}.jsonl or .csv"
        yield Violation((CASES,), f"the fleet has no set of cases {quoted(gate.cases)}{hint}")
    elif sets[gate.cases] is None:
        yield Violation((CASES,), f"the set {quoted(gate.cases)} in {EVALS_FOLDER}/ has errors; mend it")
