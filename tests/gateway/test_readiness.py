"""What the gateway's probes cost, and when they run."""

from contextlib import closing

from reconciler.gateway.routing import readiness
from reconciler.gateway.routing.availability import availability
from reconciler.gateway.routing.table import RouteTable
from tests.cli.user import until
from tests.gateway.scripted import Scripted
from tests.gateway.site import Site


def test_an_awake_workload_is_probed_once_for_all_its_owners_and_only_while_a_page_is_open(tmp_path, monkeypatch):
    def states():
        return [availability(table, id).state for id in ("a", "b", "night")]

    monkeypatch.setattr(readiness, "PERIOD_SECONDS", 600)
    monkeypatch.setattr(readiness, "WATCH_SECONDS", 600)
    site = Site(tmp_path)
    with Scripted() as server:
        for id, workload in {"a": "shared", "b": "shared", "night": "night"}.items():
            site.promote(id, server.url, plan={"name": workload})
        site.note("night", "asleep")
        with closing(RouteTable(site.home, None)) as table:
            assert (states(), server.probes) == (["checking", "checking", "asleep"], 0)
            table.hurry()
            until(lambda: states() == ["serving", "serving", "asleep"])
            assert server.probes == 1

            server.is_ready = False
            site.note("night", "waking")
            until(lambda: table.readiness.of(table.server_of(table.targets["night"])))
            assert states()[2] == "waking"
            server.is_ready = True
            site.note("night", None)
            until(lambda: states()[2] == "serving")

            monkeypatch.setattr(readiness, "WATCH_SECONDS", 0)
            table.hurry()
            until(lambda: states() == ["checking"] * 3)
            assert server.probes == 3
