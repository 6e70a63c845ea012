"""A gate that the product does not have, made up here. This file and one line of registration are all that it takes."""

import pytest

from reconciler.checks.gates.registry import GATES
from reconciler.core.gates import Check
from reconciler.core.types.plans import CheckResult
from reconciler.faults import Failure
from tests.controller.rig import MemoryRig


class Lukewarm(Check):
    """The team's interns may not serve at a temperature above 1."""

    name = "lukewarm"

    def applies(self, submission):
        return submission.developer_uid == "intern"

    def thresholds(self, submission):
        return 1.0 if self.applies(submission) else None

    def run(self, candidate, progress, cancel):
        temperature = candidate.submission.generation_params.temperature
        failure = Failure("terminal", "TooHot", "Lower the temperature.") if temperature > 1 else None
        return CheckResult({"temperature": temperature, "url": candidate.url}, failure)


@pytest.fixture
def rig(tmp_path):
    rig = MemoryRig(tmp_path)
    rig.submit("old")
    rig.settle()
    rig.controller.gates = (*GATES, Lukewarm())  # the line of registration
    yield rig
    rig.close()


def test_a_submission_that_it_does_not_apply_to_is_left_alone(rig):
    assert not rig.settle()


def test_its_figures_reach_git_and_its_failure_leaves_the_old_revision_serving(rig):
    rig.submit("a", developer_uid="intern", generation_params={"temperature": 0.5})
    rig.settle()
    serving = rig.record().serving
    assert rig.record().gates["lukewarm"] == {"temperature": 0.5, "url": serving.url}
    assert "gates:\n  lukewarm:\n    temperature: 0.5" in rig.git("show", "status:status/a.yaml")

    rig.submit("a", developer_uid="intern", generation_params={"temperature": 1.5})
    rig.settle()
    assert (rig.standing(), rig.record().serving) == (("failed", "TooHot"), serving)
    assert rig.record().gates["lukewarm"]["temperature"] == 1.5
