"""What the dashboard makes of the real loop's records."""

from contextlib import closing
from dataclasses import replace

from reconciler.gateway.dashboard.gpus import Accounts, Usage
from reconciler.spec.defaults import build_settings, build_submission
from tests.controller.memory import HANGS
from tests.controller.rig import MemoryRig
from tests.gateway.dashboard.stage import entry_of


def test_the_gpus_that_records_tell_of_are_those_that_services_hold(tmp_path):
    def shown():
        repository = rig.repository
        settings = repository.settings
        settings = replace(settings, backend="kubernetes", kubernetes=replace(settings.kubernetes, gpu_budget=5))
        found = Accounts(settings, repository.status.entries, repository.fleet.submissions, {}).usage()
        assert found.serving + found.rolling_out == sum(service.gpus for service in rig.live.workloads.values())
        return found

    with closing(MemoryRig(tmp_path, gpu_budget=5)) as rig:
        rig.backend.planner = replace(rig.backend.planner, gpu_kind="L4")
        rig.submit("a", serving={"gpu_count": 2})
        rig.settle()
        rig.tasks.gate_fate = lambda _: HANGS
        rig.submit("a", serving={"gpu_count": 2}, generation_params={"temperature": 0.5})
        rig.reach("Gating")
        assert shown() == Usage(5, serving=2, rolling_out=0, packing=0, queued=0)

        rig.submit("a", serving={"gpu_count": 2}, redeploy=1)
        rig.spend(3)
        rig.submit("b", serving={"gpu_count": 2})
        rig.spend(3)
        assert shown() == Usage(5, serving=2, rolling_out=2, packing=0, queued=2)


def test_a_rollout_counts_at_max_replicas():
    entries = {"a": entry_of("a", "pending", {"L4": 2}, stage="deploy", reason="Starting")}
    file = build_submission("a", {"model_repo": "acme/tiny", "serving": {"max_replicas": 3}})
    assert Accounts(build_settings({}), entries, {"a": file}, {}).usage() == Usage(
        None, serving=0, rolling_out=6, packing=0, queued=0
    )


def test_a_shared_workload_counts_once_is_split_and_holds_nothing_while_asleep(tmp_path):
    def shown():
        repository = rig.repository
        accounts = Accounts(
            repository.settings, repository.status.entries, repository.fleet.submissions, rig.live.sleeps
        )
        found, held = accounts.usage(), [accounts.held(id) for id in "ab"]
        assert found.serving + found.rolling_out == sum(service.gpus for service in rig.live.workloads.values())
        return found.serving, found.rolling_out, found.queued, held, accounts.paid_for("a")

    serving = {"share": True, "replicas": 0, "idle_seconds": 600}
    with closing(MemoryRig(tmp_path, gpu_budget=1)) as rig:
        rig.backend.planner = replace(rig.backend.planner, gpu_kind="L4")
        rig.tasks.gate_fate = lambda _: HANGS
        rig.submit("a", "b", serving=serving)
        rig.reach("Gating", "b")
        assert shown()[:4] == (0, 1, 0, [0.5, 0.5])
        rig.tasks.gate_fate, rig.traffic.called = lambda _: None, {"a"}
        rig.settle()
        rig.submit("c", "d", model_repo="acme/other", serving=serving)
        rig.reach("OverGpuBudget", "d")
        assert shown() == (1, 0, 1, [0.5, 0.5], {"L4": 0.5})
        rig.delete("c", "d")
        rig.run_pass()
        rig.traffic.called = set()
        rig.spend(3000, passes=6)
        assert shown() == (0, 0, 0, [0, 0], {"L4": 0.5})
