"""Following a container's log through the real API server."""

from reconciler.backends.logs import Position
from tests.cluster.processes import until
from tests.cluster.scripts import Exits, Hangs


def test_a_log_is_followed_through_a_restart_with_each_line_once(site, deployed, healthy):
    def read():
        logs = [log for log in deployed.platform.backend.logs("a", None) if log.source.workload not in (None, old)]
        for log in (log for log in logs if log.source.title.endswith("kserve-container")):
            assert not log.source.ready
            new, positions[log.source.title] = log.after(positions.get(log.source.title, Position()))
            lines.extend(new)
        return [line.text for line in lines]

    old, lines, positions = deployed.record().serving.name, [], {}
    healthy(server=Hangs(log="same\nsame\n"))
    deployed.submit("a", redeploy=1)
    deployed.run_until(lambda _: read())
    assert read() == ["same", "same"]
    runs = iter([Exits(1, log="same\nsame\nlast words\n")])
    site.cluster.kubelet.script(site.namespace, lambda *_: next(runs, Hangs(log="again\n")))
    until(lambda: "again" in read())
    assert read() == ["same", "same", "last words", "again"]
    assert all(line.at for line in lines)
