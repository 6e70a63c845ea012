"""The lines that `sync` and `run` print in a pipe."""

import io

from rich.console import Console

from reconciler.cli.running import reporter as module
from reconciler.notify import Change
from tests.controller.conftest import make_rig, rig

__all__ = ["make_rig", "rig"]


def test_an_adapters_rollout_names_each_stage_once_and_repeats_no_message_as_progress(rig, monkeypatch):
    def report(decision):
        if not records or rig.record() != records[-1]:
            reporter.committed([Change(records[-1] if records else None, rig.record())])
            records.append(rig.record())
        reporter.passed(decision)
        return decision.converged

    monkeypatch.setattr(module, "QUIET_SECONDS", -1)
    reporter, records = module.Reporter(Console(file=(output := io.StringIO())), None, explain=False), []
    rig.submit("a", model_repo="acme/lora-x8")
    rig.run_until(report)
    lines = [line.partition(" a: ")[2] for line in output.getvalue().splitlines()]
    stages = [f"pending ({reason})" for reason in ("Resolving", "Packing", "Starting", "Gating")]
    assert lines == [*stages, f"deployed at {rig.record().serving.url}"]
