"""What the loop relies on in a backend. Jobs and servers really run, but in the one that is in memory."""

from contextlib import closing
from dataclasses import dataclass, replace

import httpx
import pytest

from reconciler import hub
from reconciler.backends.kubernetes.drivers import DRIVERS
from reconciler.backends.local.backend import stop_all
from reconciler.controller.platform import Platform, connect
from reconciler.controller.state_directory import StateDirectory
from reconciler.core.digests import artifact_key, digest
from reconciler.core.types.plans import Pin
from reconciler.core.types.refs import OperationRef
from reconciler.core.types.routes import Canary, Counts, Split, StepCounts
from reconciler.core.types.sleep import Sleep
from reconciler.core.types.world import Attempt, Promotion
from reconciler.faults import Failure
from reconciler.git.plumbing.remote import Remote
from reconciler.spec.defaults import build_settings, build_submission
from reconciler.spec.fleet import Fleet
from tests.cluster.processes import until
from tests.controller.memory import STRESS, Clock, MemoryBackend, MemoryStore


@dataclass
class Subject:
    """`connect` gives what a new run of the loop would have. It is `real` unless nothing runs."""

    connect: object
    model: object
    real: bool = True

    def __post_init__(self):
        self.reconnect()

    def reconnect(self):
        platform = self.connect("test")
        self.backend, self.store = platform.backend, platform.store

    def wait(self, condition):
        def look():
            getattr(self.backend, "tick", lambda: None)()
            return condition(self.backend.observe())

        return until(look)

    def job(self, model=None):
        return self.backend.planner.pack_job(model or self.model, "none", artifact_key(model or self.model, "none"))

    def service(self, **fields):
        submission = build_submission("a_", {"model_repo": self.model.repo} | fields)
        return submission, self.backend.planner.workload(submission, Pin(self.model, None, 0), self.job().ref.key)


@pytest.fixture(params=["memory", "local", *(pytest.param(name, marks=pytest.mark.cluster) for name in DRIVERS)])
def subject(request, tmp_path, model_folders):
    model = hub.resolve("acme/tiny", None, [model_folders])
    if request.param == "memory":
        store = MemoryStore()
        fleets = {name: Platform(MemoryBackend(store, Clock()), store) for name in ("test", "other")}
        missing = Failure("terminal", "ModelNotFound", "")
        fleets["test"].backend.job_fate = lambda plan: missing if "acme/gone" in plan.manifest["args"] else None
        yield Subject(fleets.get, model, real=False)
        return
    settings = dict(request.getfixturevalue("site").settings) if request.param in DRIVERS else {}
    if request.param in DRIVERS:
        settings["kubernetes"] = settings["kubernetes"] | {"gpus": [], "workload": request.param}

    def connected(name):
        values = build_settings(settings | {"name": name, "models": {"folders": [str(model_folders)]}})
        return connect(StateDirectory(tmp_path / name, Remote(str(tmp_path)), tmp_path), Fleet(values, {}, {}, ()))

    made = Subject(connected, model)
    with closing(made.backend):
        yield made
    stop_all(tmp_path / "test/live")


def test_deleting_what_is_not_there_succeeds(subject):
    subject.backend.observe()
    subject.backend.delete_job(OperationRef("pack", "a" * 24))
    subject.backend.delete_workload("a-1")
    subject.backend.withdraw("a")
    subject.backend.delete_split("a")
    subject.backend.delete_sleep("a-1")
    live = subject.backend.observe()
    assert (live.jobs, live.workloads, live.addresses, live.splits, live.sleeps) == ({}, {}, {}, {}, {})


def test_a_split_is_stored_whole_replaced_and_deleted_by_its_own_fleet_alone(subject):
    canary = Canary("id", {"b": 33.333333, "c": 66.666667}, "digest", 25, 1.5, 2.0, (StepCounts(5, Counts(9, 1)),))
    subject.backend.observe()
    for split in (Split("chat_", {"a": 100}, canary), Split("chat_", {"a": 100})):
        subject.backend.apply_split(split)
        assert subject.backend.observe().splits == {"chat_": split}
    other = subject.connect("other").backend
    assert other.observe().splits == {}
    other.delete_split("chat_")
    subject.reconnect()
    live = subject.backend.observe()
    assert (live.splits, live.addresses) == ({"chat_": split}, {})
    subject.backend.delete_split("chat_")
    assert subject.backend.observe().splits == {}


def test_a_sleep_note_is_stored_whole_replaced_and_deleted_by_its_own_fleet_alone(subject):
    subject.backend.observe()
    for sleep in (Sleep("a-1", "asleep", 1.5), Sleep("a-1", "no room", 2.5, "It needs 2 GPUs.")):
        subject.backend.note_sleep(sleep)
        assert subject.backend.observe().sleeps == {"a-1": sleep}
    other = subject.connect("other").backend
    assert other.observe().sleeps == {}
    other.delete_sleep("a-1")
    subject.reconnect()
    live = subject.backend.observe()
    assert (live.sleeps, live.addresses, live.splits, live.workloads) == ({"a-1": sleep}, {}, {}, {})
    subject.backend.delete_sleep("a-1")
    assert subject.backend.observe().sleeps == {}


def test_a_job_reports_its_own_failure_and_a_new_try_takes_its_place(subject):
    plan = subject.job(replace(subject.model, repo="acme/gone"))
    for attempt in (Attempt(), Attempt(retries=1, outages=2)):
        subject.backend.start_job(plan, "a_", attempt)
        subject.wait(lambda live: live.jobs[plan.ref].run.phase == "failed")
        subject.reconnect()
        run = subject.backend.observe().jobs[plan.ref].run
        assert (run.attempt, run.failure.kind, run.failure.reason) == (attempt, "terminal", "ModelNotFound")
        assert run.ended >= run.started
    subject.wait(lambda live: not live.jobs or subject.backend.delete_job(plan.ref))


def test_a_model_is_packed_served_promoted_adopted_and_removed(subject):
    job, (submission, plan) = subject.job(), subject.service()
    subject.backend.start_job(job, "a_", Attempt())
    subject.wait(lambda live: live.jobs[job.ref].run.phase == "done")
    assert subject.backend.observe().jobs[job.ref].plan_digest == job.digest
    assert subject.store.list()[job.ref.key].model.commit == subject.model.commit

    subject.backend.start_workload(plan, Attempt())
    assert subject.backend.observe().workloads[plan.name].run.phase == "running"
    subject.wait(lambda live: live.workloads[plan.name].run.phase == "done")
    promotion = Promotion(submission, plan, "gate", {"stress": STRESS}, {"pack": 1.5}, None, "b" * 24)
    subject.backend.promote(promotion)

    subject.reconnect()
    live = subject.backend.observe()
    service, address = live.workloads[plan.name], live.addresses["a_"]
    assert (service.owner, service.artifact, service.pin, service.gpus) == ("a_", job.ref.key, plan.pin, 1)
    assert subject.backend.planner.is_applied(plan.manifest, service.live)
    assert not subject.backend.planner.is_applied(subject.service(redeploy=1)[1].manifest, service.live)
    assert digest(address.promotion) == digest(promotion)
    if subject.real:
        for url in {service.url, address.url or service.url}:
            assert httpx.get(f"{url}/v1/models").json()["data"][0]["id"] == "a_"
        logs = subject.backend.logs("a_", job.ref.key)
        assert any("storing" in line.text and line.at for log in logs for line in log.tail(10)[0])
        assert {(log.source.workload, log.source.ready) for log in logs if log.source.workload} == {(plan.name, True)}

    other = subject.connect("other").backend
    assert other.observe().workloads == other.observe().addresses == other.observe().jobs == {}
    other.delete_workload(plan.name)
    other.withdraw("a_")
    assert subject.backend.observe().addresses.keys() == {"a_"}

    subject.backend.withdraw("a_")
    subject.wait(lambda live: not live.workloads or subject.backend.delete_workload(plan.name))
    subject.wait(lambda live: not live.jobs or subject.backend.delete_job(job.ref))
    assert subject.backend.observe().addresses == {}
