"""A local server that runs for months, with no loop to look after it."""

from contextlib import closing

from reconciler.backends.local import process, servers
from reconciler.backends.local.backend import LocalBackend, stop_all
from reconciler.backends.local.planner import LocalPlanner
from reconciler.backends.logs import parse_lines
from reconciler.core.types.world import Attempt
from tests.backends.local.plans import service_plan
from tests.cli.user import until

TALKER = "seq 10000 19999; until [ -e end ]; do sleep 0.05; done; echo last words; exit 3"


def test_a_long_log_is_cut_to_its_last_whole_lines_and_still_tells_of_a_death(tmp_path, monkeypatch):
    monkeypatch.setattr(process, "MAX_LOG_BYTES", 10_000)
    monkeypatch.setattr(process, "KEPT_LOG_BYTES", 603)
    monkeypatch.setattr(servers, "launch", lambda *_: servers.Launch(["sh", "-c", TALKER], {}, {}))
    root, plan = tmp_path / "a $(b) 'c'", service_plan()
    log = root / "logs/services/a.a-1.log"
    log.parent.mkdir(parents=True)
    log.write_text("an earlier try\n" * 500)

    with closing(LocalBackend(root, LocalPlanner("fleet", str))) as backend:
        backend.start_workload(plan, Attempt())
        try:
            until(lambda: log.read_text().endswith(" 19999\n") and log.stat().st_size <= 10_000)
            (root / "services/a-1/end").touch()
            failure = until(lambda: backend.observe().workloads[plan.name].run.failure)
        finally:
            stop_all(root)
    times, texts = zip(*parse_lines(log.read_text()), strict=True)
    assert texts == (*map(str, range(int(texts[0]), 20_000)), "last words")
    assert None not in times
    assert 500 < log.stat().st_size <= 10_000
    assert failure.message.endswith("19999\n  last words")
