"""The monitor, with the real engine on the local backend."""

import signal

from tests.cli.user import answers

ENGINE = "reconciler.engine"


def test_a_frozen_server_is_recorded_restarted_and_recovers(fleet):
    fleet.configure(monitor={"interval_seconds": 0.2, "timeout_seconds": 1.5, "failures": 2})
    fleet.push(a="acme/tiny")
    with fleet.user.background("run") as loop:
        loop.wait_for("a: deployed")
        before, [frozen] = fleet.record("a"), fleet.user.processes(ENGINE)
        frozen.suspend()
        loop.wait_for("(Unhealthy)")
        assert "2 requests in a row failed" in fleet.record("a")["unhealthy"]
        loop.wait_for("(Recovered)")
        assert loop.end(signal.SIGTERM) == 0

    record, [server] = fleet.record("a"), fleet.user.processes(ENGINE)
    assert server != frozen
    assert (record["status"], record["unhealthy"], record["serving"]) == ("deployed", None, before["serving"])
    assert answers(record)
    assert fleet.history()[-3:] == ["Deployed", "Unhealthy", "Recovered"]
    assert [fleet.work()[each] for each in ("start_job", "start_workload", "run_stress")] == [1, 2, 1]
