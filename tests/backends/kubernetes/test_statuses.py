"""The statuses that a real kubelet gave to failing pods, kept by `make test-node`, and causes known by their words."""

import json
from pathlib import Path

import pytest

from reconciler.backends.kubernetes.diagnosis import crashes
from reconciler.backends.kubernetes.diagnosis.servers import workload_run
from reconciler.backends.kubernetes.drivers import DRIVERS
from reconciler.backends.kubernetes.drivers.driver import Server

STATUSES = Path(__file__).with_name("statuses")


class NoLogs:
    def of_last_run(self, container):
        return ""

    def progress(self, pod):
        return ""


def run_of(pods, promoted=False, lost=None):
    down = [{"type": "Available", "status": "False", "lastTransitionTime": lost}] * bool(lost)
    deployment = {"metadata": pods[0]["metadata"], "status": {"conditions": down}}
    return workload_run(Server(DRIVERS["deployment"], deployment, deployment, pods), 1, NoLogs(), promoted=promoted)


@pytest.mark.parametrize(
    ("name", "reason"),
    [("oom", "OutOfMemory"), ("crash", "CrashLoop"), ("evicted", "Evicted"), ("missing", "ImageNotFound")],
)
def test_a_real_status_gives_its_reason(name, reason):
    run = run_of(json.loads((STATUSES / f"{name}.json").read_bytes()))
    assert (run.phase, run.failure.kind, run.failure.reason) == ("failed", "terminal", reason)


def test_evictions_from_before_a_promoted_workload_went_down_do_not_count():
    pods = json.loads((STATUSES / "evicted.json").read_bytes())
    assert run_of(pods, promoted=True, lost="2099-01-01T00:00:00Z").phase == "running"
    assert run_of(pods, promoted=True, lost="2000-01-01T00:00:00Z").failure.reason == "Evicted"


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ('Could not connect to the endpoint URL: "http://store/models"', "outage"),
        ('Read timeout on endpoint URL: "http://store/models/a"', "outage"),
        ("S3 error [503]: Service Unavailable", "outage"),
        ("S3 error [403]: Forbidden", "outage"),
        ("S3 authentication failed. Set AWS_ACCESS_KEY_ID", "outage"),
        ("Failed to connect to S3 endpoint 'models'.", "outage"),
        ("An error occurred (SlowDown) when calling the GetObject operation", "outage"),
        ("Failed to fetch model. No model found in fleets/a.", "retry"),
        ("[Errno 28] No space left on device", "retry"),
    ],
)
def test_the_initializers_words_tell_an_outage_from_a_fault(line, kind):
    assert crashes.download_failed({"exitCode": 1}, f"Storage initialization failed: {line}").kind == kind


@pytest.mark.parametrize(
    ("message", "log"),
    [
        ("nvidia-container-cli: requirement error: unsatisfied condition: cuda>=13.0", ""),
        ("", "RuntimeError: The NVIDIA driver on your system is too old (found version 12080)."),
        ("", "Error 803: system has unsupported display driver / cuda driver combination"),
    ],
)
def test_an_old_driver_is_named(message, log):
    failure = crashes.server_crashed({"exitCode": 1, "message": message}, log)
    assert (failure.kind, failure.reason, "580" in failure.message) == ("terminal", "DriverTooOld", True)
