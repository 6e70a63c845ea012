"""Checks the fields in which a submission, or the settings, refer to another submission."""

from collections.abc import Iterator, Mapping

from reconciler.spec.defaults import RESERVED_ID
from reconciler.spec.fleet import SETTINGS_PATH
from reconciler.spec.loading.rules import Violation
from reconciler.spec.loading.wording import Field, quoted, suggestion
from reconciler.spec.submission import Submission

REWARD_MODEL: Field = ("reward_model",)
BASELINE: Field = ("gates", "fidelity", "baseline")
# Maps each referring field to the task that the submission it names must have.
REFERENCES = {REWARD_MODEL: "classify", BASELINE: "generate"}


def scorer_violation(id: str | None, fleet: Mapping[str, Submission | None]) -> str | None:
    """Says what is wrong with the fleet's `safety.scorer`, or returns None if nothing is."""
    if id is not None and id not in fleet:
        return f"scorer {quoted(id)} is no submission of this fleet, so nothing is scored; add it or name another"
    if (target := fleet.get(id or "")) and target.task != "classify":
        return f"scorer {quoted(target.id)} does not have task: classify, so nothing is scored; name another"
    return None


def reference_violations(submission: Submission, fleet: Mapping[str, Submission | None]) -> Iterator[Violation]:
    """Checks a submission's reward model and fidelity baseline.

    `fleet` has an entry for every submission file, which is None if the file is broken.
    """
    if submission.state != "active" or submission.task != "generate":
        return
    for field, id in ((REWARD_MODEL, submission.reward_model), (BASELINE, submission.gates.fidelity.baseline)):
        if id is None:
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
