"""What the loop depends on goes away and comes back, under one `run`."""

import signal
import threading
from contextlib import contextmanager

from tests.cli.user import until
from tests.cluster.scripts import Hangs, Serves


@contextmanager
def outage(loop, stop, start, words):
    """Lasts until the loop has said that it waits, in these words."""
    said = len(loop.log.read_text())
    stop()
    try:
        until(lambda: any("waiting: " in line and words in line for line in loop.log.read_text()[said:].splitlines()))
        yield
    finally:
        start()


def test_a_rollout_sits_out_the_store_the_git_remote_and_the_api_server(site, on_cluster, server):
    fleet, cluster, minio = on_cluster, site.cluster, site.minio
    sound = {"download": Serves(), "server": Serves(server.server_port)}
    asked, released = threading.Event(), threading.Event()

    def hold(call):
        asked.set()
        released.wait(120)

    fleet.push(a="acme/tiny")
    with fleet.user.background("run") as loop:
        loop.wait_for("a: deployed")
        until(lambda: not site.list("Job"))
        bystander, stored = fleet.record("a"), minio.contents(site.bucket)
        site.script(**sound | {"pack": Hangs()})
        fleet.push(b="acme/other")

        until(lambda: site.list("Job"))
        with outage(loop, minio.stop, minio.start, site.bucket):
            site.script(**sound | {"server": Hangs()})
            until(lambda: any(job["status"].get("failed") for job in site.list("Job")))

        until(lambda: len(site.list("InferenceService")) == 2 and not site.list("Job"))
        services = {service["metadata"]["uid"] for service in site.list("InferenceService")}
        with outage(loop, fleet.remote.stop, fleet.remote.start, "git repository"):
            server.script = hold
            site.script(**sound)

        until(asked.is_set)
        with outage(loop, cluster.stop_api, cluster.start_api, "cluster"):
            released.set()

        loop.wait_for("b: deployed")
        assert loop.end(signal.SIGTERM) == 0

    assert set(fleet.history("Status")) == {"pending", "deployed"}
    assert fleet.record("a") == bystander
    assert fleet.record("b")["stress"]["failed"] == 0
    assert {service["metadata"]["uid"] for service in site.list("InferenceService")} == services
    assert {resource for verb, resource, _ in site.writes() if verb == "delete"} == {"jobs"}
    assert set(stored) < set(minio.contents(site.bucket))
    assert not [name for name in minio.contents(site.bucket) if name.endswith("(upload)")]
    work = fleet.work()
    assert [work[each] for each in ("resolve", "start_job", "start_workload", "promote")] == [2, 3, 2, 2]
