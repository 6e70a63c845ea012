"""The runner, the status writer and the metrics, over real git and in-memory adapters."""

import json
import re
import socket
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from reconciler.backends.local.planner import LocalPlanner
from reconciler.cli.running.json_log import JsonLog
from reconciler.controller.controller import Controller
from reconciler.controller.endpoints.metrics import Metrics
from reconciler.controller.notifier import Notifier
from reconciler.controller.runner import Runner, Signals
from reconciler.faults import Failure, Outage
from reconciler.git.plumbing.remote import Remote
from reconciler.notify.outbox import Outbox, Pace

SECRET = "hf_" + "a1B2" * 9
DOWN = Outage("GitUnreachable", "git is down")


class Loop(Signals):
    """Each sleep is a tick of the rig, and ends `run` once `turns` are used up."""

    def __init__(self, rig):
        super().__init__()
        self.rig, self.told, self.turns = rig, [], 0
        rig.writes, rig.seen, rig.read_failed = [], {}, False
        plain, log = rig.controller, JsonLog()
        controller = Controller(plain.repository, plain.connect, rig.tasks, rig.clock, probes=rig.probes)
        controller.status_writer.listeners += [self.told.extend, log.committed]
        self.runner = Runner(controller, self, log, Notifier(rig.repository, lambda _: "test", log.warn))
        self.metrics = self.runner.meter = Metrics(controller, self.runner.notifier)

    def sleep(self, seconds, *, wakeable=True):
        self.rig.wait()
        self.turns -= 1
        self.stopped = self.turns == 0

    def run(self, turns=12):
        self.turns, self.stopped = turns, False
        self.hint()
        self.runner.run()

    def samples(self):
        families = text_string_to_metric_families(self.metrics.text())
        return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


@pytest.fixture
def loop(rig):
    rig.configure(loop={"poll_seconds": 3600})
    return Loop(rig)


def logged(capsys):
    return [json.loads(line) for line in capsys.readouterr().err.splitlines()]


def test_while_git_is_down_what_serves_is_repaired_and_nothing_else_is_done(rig, loop):
    rig.submit("a", "gone")
    loop.run()
    rig.delete("gone")
    rig.submit("new")
    rig.faults["observe"] = DOWN
    loop.run(1)  # it has fetched those two changes, and not acted on them
    rig.faults, before, name = {"fetch": DOWN}, rig.counts.copy(), rig.record().serving.name
    del rig.backend.workloads[name], rig.backend.addresses["a"]
    loop.run()
    assert (rig.counts - before, rig.tasks.observe()) == ({"start_workload": 1, "promote": 1}, {})
    assert rig.live.addresses.keys() == {"a", "gone"}

    before = rig.counts.copy()
    rig.probes.answers = lambda asked: asked != name
    loop.run(60)
    assert rig.counts - before == {"delete_workload": 2, "start_workload": 2}

    rig.faults, rig.probes.answers = {}, lambda _: True
    loop.run(20)
    assert [rig.record(id).status for id in ("a", "gone", "new")] == ["deployed", "torndown", "deployed"]


def test_while_the_remote_hangs_what_serves_is_repaired_before_git_gives_up(rig, loop, monkeypatch):
    def start_workload(*arguments, real=rig.backend.start_workload):
        real(*arguments)
        silent.close()  # only now does git get its error

    rig.submit("a")
    loop.run()
    rig.backend.workloads.clear()
    monkeypatch.setattr(rig.backend, "start_workload", start_workload)
    monkeypatch.setattr("reconciler.git.plumbing.process.MEANWHILE_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        remote = Remote(f"http://127.0.0.1:{silent.getsockname()[1]}/fleet.git")
        monkeypatch.setattr(rig.repository._mirror, "remote", remote)
        monkeypatch.setattr("reconciler.git.plumbing.mirror.NETWORK_TIMEOUT_SECONDS", 10**6)
        loop.run(1)
    assert (len(rig.live.workloads), loop.samples()["reconciler_faults_total", "GitUnreachable"]) == (1, 1)


def test_a_loop_that_lost_its_lead_does_not_repair_from_its_old_fetch(rig, loop, monkeypatch):
    def refuse(settings):
        raise Outage("NotLeader", "another leads")

    rig.submit("a")
    loop.run()
    with monkeypatch.context() as patch:
        patch.setattr(loop.runner.controller.leadership, "claim", refuse)
        loop.run(1)
    assert ("reconciler_submissions", "deployed") not in loop.samples()
    rig.faults["fetch"] = DOWN
    rig.backend.workloads.clear()
    loop.run(3)
    assert not rig.backend.workloads


def test_only_what_was_committed_is_told_also_if_the_pass_raised_or_the_reply_was_lost(rig, loop, monkeypatch):
    def lose_reply(*changed):
        record(*changed)
        raise DOWN

    rig.submit("a")
    rig.faults = {"record": DOWN}
    loop.run(1)
    assert not loop.told
    rig.faults, record = {"start_job": DOWN}, rig.repository.record
    loop.run(4)
    monkeypatch.setattr(rig.repository, "record", lose_reply)
    rig.faults = {}
    loop.run()
    assert [change.after.reason for change in loop.told] == [step.reason for step in rig.repository.history("a")]
    assert loop.told[-1].event == "deployed"


def test_no_secret_reaches_a_record_or_the_log_and_redaction_causes_no_further_commit(rig, loop, capsys):
    rig.tasks.resolve_fate = lambda _: Failure("terminal", "Refused", f"401 for {SECRET}")
    rig.submit("a")
    rig.submit("b", quantization=SECRET)
    loop.run(6)
    assert [("[redacted]" in rig.record(id).message) for id in "ab"] == [True, True]
    assert len(rig.repository.history("b")) == 1
    assert loop.runner.controller.run_pass().converged
    rig.faults["observe"] = ValueError(SECRET)
    loop.run(1)
    assert SECRET not in rig.git("log", "--patch", "status", "--", "status") + capsys.readouterr().err


def test_run_outlives_a_bug_and_says_when_it_is_suspended(rig, loop, capsys):
    rig.faults["observe"] = KeyError("oops")
    loop.run(1)
    [line] = logged(capsys)
    assert (line["level"], line["reason"]) == ("error", "InternalError")
    assert line["message"].endswith("KeyError: 'oops'")
    rig.faults = {}
    rig.configure(suspend=True)
    loop.run(3)
    assert sum("suspend: true" in line["message"] for line in logged(capsys)) == 1
    assert loop.samples()["reconciler_suspended",] == 1


def test_sync_sits_out_a_first_outage_only_with_a_timeout(rig, loop, monkeypatch):
    rig.faults["fetch"] = DOWN
    with pytest.raises(Outage):
        loop.runner.sync(None, False)
    monkeypatch.setattr(rig, "wait", rig.faults.clear)
    loop.runner.sync(600, False)
    assert not rig.faults


def test_metrics_follow_the_fleet_and_the_alerts_name_only_those(make_rig):
    rig = make_rig(gpu_budget=2)
    rig.backend.planner = replace(rig.backend.planner, gpu_kind="L4")
    loop = Loop(rig)
    rig.submit("a")
    rig.submit("slow", gates={"stress": {"max_p50_seconds": 0.0001}})
    rig.submit("wide", serving={"gpu_count": 4})
    loop.run(20)
    samples = loop.samples()
    expected = {("submissions", status): 1 for status in ("deployed", "failed", "pending")}
    expected |= {("gate_results_total", "passed"): 1, ("gate_results_total", "failed"): 1, ("leader",): 1}
    expected |= {("stage_seconds_count", "deploy"): 2, ("gpus_used",): 1, ("gpus_queued",): 4}
    assert {key: samples[f"reconciler_{key[0]}", *key[1:]] for key in expected} == expected

    rig.probes.answers = lambda _: False
    loop.run(4)
    loop.metrics.failed(DOWN)
    loop.runner.notifier.outboxes["slack"] = outbox = Outbox("slack", print, Pace(1, 0, 0), print)
    outbox.hurry()
    [group] = yaml.safe_load((Path(__file__).parents[2] / "manifests/install/alerts.yaml").read_text())["groups"]
    named = {name for rule in group["rules"] for name in re.findall(r"reconciler_\w+", rule["expr"])}
    assert "reconciler_unhealthy" in named
    assert named <= {name for name, *_ in loop.samples()}


def test_gpus_are_counted_by_owner_at_replicas_while_they_serve(loop, rig, monkeypatch):
    planned = LocalPlanner.workload
    monkeypatch.setattr(LocalPlanner, "workload", lambda *given: replace(planned(*given), gpu_counts={"L4": 2}))
    rig.submit("a", developer_uid="search", serving={"replicas": 3, "max_replicas": 5})
    rig.submit("b", developer_uid="search", state="inactive")
    loop.run()
    counted = {key[1:]: value for key, value in loop.samples().items() if key[0] == "reconciler_owner_gpus"}
    assert {tuple(sorted(labels)): value for labels, value in counted.items()} == {("L4", "a", "search"): 6}
