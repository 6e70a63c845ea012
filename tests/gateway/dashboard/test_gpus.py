"""What the dashboard makes of the real loop's records."""

from contextlib import closing
from dataclasses import replace

from reconciler.gateway.dashboard.gpus import Usage, usage
from reconciler.spec.defaults import build_settings, build_submission
from tests.controller.memory import HANGS
from tests.controller.rig import MemoryRig
from tests.gateway.dashboard.stage import entry_of


def test_the_gpus_that_records_tell_of_are_those_that_services_hold(tmp_path):
    def shown():
        repository = rig.repository
        settings = repository.settings
        settings = replace(settings, backend="kubernetes", kubernetes=replace(settings.kubernetes, gpu_budget=5))
        found = usage(settings, repository.status.entries, repository.fleet.submissions)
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
    assert usage(build_settings({}), entries, {"a": file}) == Usage(None, serving=0, rolling_out=6, packing=0, queued=0)
