"""What the metrics, the log and the notifications say of workloads that are shared, or that sleep."""

import json
from dataclasses import replace

from tests.controller.test_runner import Loop


def test_a_shared_workload_counts_once_and_costs_nothing_while_asleep(make_rig, capsys):
    def of(name):
        return {frozenset(key[1:]): value for key, value in loop.samples().items() if key[0] == f"reconciler_{name}"}

    def parts():
        return {min(labels - {"L4", "team"}): value for labels, value in of("owner_gpus").items()}

    rig = make_rig(gpu_budget=1)
    rig.backend.planner = replace(rig.backend.planner, gpu_kind="L4")
    loop, serving = Loop(rig), {"share": True, "replicas": 0, "idle_seconds": 600}
    loop.runner.controller.traffic, rig.traffic.called = rig.traffic, {"a"}
    rig.submit("a", "b", developer_uid="team", serving=serving)
    loop.run(14)
    name = rig.record().serving.name
    assert sorted(change.after.submission_id for change in loop.told if change.event == "deployed") == ["a", "b"]
    rig.submit("c", "d", model_repo="acme/other", serving=serving)
    loop.run(8)
    assert (parts(), of("gpus_queued"), of("workloads")) == (
        {"a": 0.5, "b": 0.5},
        {frozenset(): 1},
        {frozenset({name, "awake"}): 1},
    )

    rig.delete("c", "d")
    loop.run(4)
    told, rig.traffic.called = len(loop.told), set()
    rig.clock.now += 700
    loop.run(6)
    assert (parts(), of("workloads")) == ({"a": 0, "b": 0}, {frozenset({name, "asleep"}): 1})
    rig.traffic.called = {"b"}
    loop.run(5)
    assert (parts(), loop.told[told:]) == ({"a": 0.5, "b": 0.5}, [])
    lines = map(json.loads, capsys.readouterr().err.splitlines())
    assert [line["state"] for line in lines if line.get("workload") == name] == ["asleep", "waking", "no longer asleep"]
