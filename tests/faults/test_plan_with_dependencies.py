"""The plan of a pull request whose new submission needs one that the base has."""

import json
import subprocess

import pytest

from tests.cli.user import COMMAND
from tests.witness.fleet import JUDGE, witnessed_fleet

NEEDS = {
    "baseline": {"gates": {"fidelity": {"baseline": "base"}}},
    "reward model": {"reward_model": "judge", "generation_params": {"best_of": 2}},
    "scorer": {"gates": {"safety": {"min_score": 0.5}}},
}


@pytest.fixture
def fleet(tmp_path, model_folders):
    with witnessed_fleet(tmp_path, model_folders) as fleet:
        yield fleet


@pytest.mark.parametrize("needs", NEEDS)
def test_what_the_base_has_is_not_waited_for(fleet, needs):
    fleet.submit("base")
    fleet.submit("judge", **JUDGE)
    if needs == "scorer":
        fleet.configure(safety={"scorer": "judge"})
    fleet.user.git("switch", "--quiet", "--create", "proposal")
    fleet.submit("new", **NEEDS[needs])

    command = [*COMMAND, "plan", "--base=main", "--format=json"]
    printed = subprocess.check_output(command, cwd=fleet.user.folder, env=fleet.user.env, timeout=30)
    changes = [(change["id"], change["action"], change["status"]) for change in json.loads(printed)["changes"]]
    assert changes == [("new", "start", "deployed")]
