"""On a shared workload, the name that a request gives is not the submission's id."""

import threading
from contextlib import closing
from types import SimpleNamespace as Has

import pytest

from reconciler.checks.gates.evaluation.gate import EvaluationCheck
from reconciler.checks.gates.stress.gate import StressCheck
from reconciler.controller.observers.probes import ThreadProbes, targets_of
from reconciler.core.types.plans import Candidate, Peer
from reconciler.spec.cases import CaseSet
from reconciler.spec.defaults import build_submission
from reconciler.spec.settings import MonitorSettings
from tests.checks.gates.test_evaluation import CASES
from tests.checks.server import Server
from tests.cluster.processes import until

GATES = {"eval": {"cases": "set", "baseline": "theirs"}, "stress": {"requests": 2, "concurrency": 1}}


def submission(id):
    return build_submission(id, {"model_repo": "a/b", "gates": GATES})


@pytest.mark.parametrize(("check", "named"), [(StressCheck(), {"key"}), (EvaluationCheck(), {"key", "shared:b"})])
def test_a_check_names_models_as_their_server_does(check, named):
    with Server(models=["key", "shared:b"]) as server:
        peer = Peer(server.url, submission("theirs"), "weights", "shared:b")
        candidate = Candidate(server.url, submission("mine"), "key", peer, CaseSet(CASES, ""))
        result = check.run(candidate, lambda line: None, threading.Event())
    assert result.failure is None
    assert {call.body["model"] for call in server.calls} == named
    assert "shared:b" not in repr(result.figures)


@pytest.mark.parametrize("troubled", "abc")
def test_a_shared_workload_has_one_probe_which_names_no_adapter(troubled):
    with Server(models=["shared:b"]) as server, closing(ThreadProbes(lambda: None)) as probes:
        plans = {id: Has(name="workload", owner="shared:b", model=f"key-{id}") for id in "abc"}
        world = Has(
            addresses={id: Has(promotion=Has(plan=plan, submission=submission(id))) for id, plan in plans.items()},
            workloads={"workload": Has(url=server.url, run=Has(phase="done", ended=1))},
        )
        targets = targets_of(world, {troubled: Has(state=Has(incident=Has(open=True)))})
        assert [(name, target.suspect) for name, target in targets.items()] == [("workload", True)]
        assert until(lambda: probes.follow(targets, MonitorSettings(60, 30, 3, 2)).get("workload")).failures == 0
