import httpx
import pytest

from reconciler.backends.kubernetes.client import writer
from reconciler.faults import Outage
from tests.cluster.processes import until
from tests.cluster.scripts import Exits, Hangs

READY = {"status": {"conditions": [{"type": "Ready", "status": "True"}], "observedGeneration": 1}}


def address_of(rig, id="a"):
    return httpx.URL(rig.record(id).serving.url).host.partition(".")[0]


def selected(site, rig):
    return site.get("Service", address_of(rig))["spec"]["selector"]


def passes(rig, count=5):
    for _ in range(count):
        rig.wait()
        rig.run_pass()


def test_a_converged_pass_makes_no_write_even_after_a_restart(site, deployed):
    writes, stored = site.writes(), site.minio.contents(site.bucket)
    passes(deployed)
    deployed.restart()
    assert not deployed.settle()
    assert (site.writes(), site.minio.contents(site.bucket)) == (writes, stored)
    assert deployed.record().gpu_counts == {"NVIDIA L40S": 1}


def test_promotion_is_one_write_and_only_then_does_the_old_service_go(site, deployed):
    old, url, before = deployed.record().serving.name, deployed.record().serving.url, len(site.writes())
    deployed.submit("a", redeploy=1)
    deployed.settle()
    new = deployed.record().serving.name
    assert site.writes()[before:] == [
        ("patch", "inferenceservices", new),
        ("patch", "services", address_of(deployed)),
        ("delete", "inferenceservices", old),
    ]
    assert (deployed.record().serving.url, selected(site, deployed)) == (
        url,
        {"serving.kserve.io/inferenceservice": new},
    )


def test_a_stale_ready_is_never_gated_or_promoted(site, healthy, deployed):
    old, gates = selected(site, deployed), deployed.gates
    healthy(server=Hangs())
    deployed.submit("a", redeploy=1)
    deployed.run_until(lambda _: len(site.list("Deployment")) == 2)
    [name] = deployed.live.workloads.keys() - old.values()
    site.cluster.kserve.pause(site.namespace)
    site.patch("InferenceService", name, READY, status=True)
    passes(deployed)
    assert (deployed.standing(), deployed.gates, selected(site, deployed)) == (("pending", "Starting"), gates, old)


def test_a_ready_of_a_spec_that_someone_edited_does_not_count(site, healthy, rig):
    healthy(server=Hangs())
    rig.submit("a")
    rig.run_until(lambda _: site.list("Deployment"))
    [service] = site.list("InferenceService")
    containers = service["spec"]["predictor"]["containers"]
    containers[0]["args"].append("--seed=1")
    site.patch("InferenceService", service["metadata"]["name"], {"spec": {"predictor": {"containers": containers}}})
    healthy()
    until(lambda: "--seed=1" in str(site.list("Deployment")) and rig.live.workloads.popitem()[1].run.phase == "done")

    site.cluster.kserve.pause(site.namespace)
    passes(rig)
    assert "--seed=1" not in str(site.list("InferenceService")[0]["spec"])
    assert (rig.gates, rig.live.addresses) == (0, {})
    site.cluster.kserve.resume(site.namespace)
    rig.settle()
    assert rig.record().status == "deployed"


def test_a_404_on_delete_ends_in_torndown(site, deployed):
    backend = deployed.platform.backend
    for method, kind in (("withdraw", "Service"), ("delete_workload", "InferenceService")):

        def someone_is_first(subject, real=getattr(backend, method), kind=kind):  # noqa: B008
            name = address if kind == "Service" else subject
            site.cluster.delete(kind, site.namespace, name)
            until(lambda: not site.get(kind, name))
            real(subject)

        setattr(backend, method, someone_is_first)
    address = address_of(deployed)
    deployed.delete("a")
    deployed.settle()
    assert deployed.standing() == ("torndown", "FileDeleted")
    assert {resource for verb, resource, _ in site.writes() if verb == "delete"} >= {"services", "inferenceservices"}


def test_drift_is_repaired_with_no_new_gate(site, deployed):
    name, address, gates = deployed.record().serving.name, address_of(deployed), deployed.gates

    def state():
        service, stable = site.get("InferenceService", name), site.get("Service", address)
        return service["spec"], service["metadata"]["labels"], stable["spec"]["selector"], stable["spec"]["ports"]

    sound = state()
    for kind, patch in [
        ("InferenceService", {"spec": {"predictor": {"maxReplicas": 5, "nodeSelector": {"zone": "b"}}}}),
        ("InferenceService", {"metadata": {"labels": {"reconciler/fleet": None}}}),
        ("Service", {"spec": {"selector": {"stray": "label"}}}),
        ("Service", {"spec": {"ports": [{"name": "http", "port": 81}]}}),
        ("Service", {"metadata": {"annotations": {"reconciler/promotion": "{"}}}),
        ("Service", None),
        ("InferenceService", None),
    ]:
        target = address if kind == "Service" else name
        site.patch(kind, target, patch) if patch else site.cluster.delete(kind, site.namespace, target)
        effects = deployed.settle()
        assert effects.keys() & {"promote", "update_workload", "start_workload"}, patch
        assert (state(), deployed.standing()) == (sound, ("deployed", "Deployed")), patch
    assert deployed.gates == gates
    assert httpx.get(f"{deployed.record().serving.url}/v1/models").is_success


def test_replica_bounds_apply_in_place_and_the_autoscaler_is_not_fought(site, deployed):
    name, [pod] = deployed.record().serving.name, site.list("Pod")
    deployed.submit("a", serving={"max_replicas": 3})
    assert deployed.settle().keys() == {"update_workload", "promote", "record"}
    writes = site.writes()

    site.patch("Deployment", f"{name}-predictor", {"spec": {"replicas": 3}})
    site.patch("InferenceService", name, {"spec": {"predictor": {"timeout": 60}}})
    until(lambda: site.get("Deployment", f"{name}-predictor")["status"].get("availableReplicas") == 3)
    deployed.restart()
    assert not deployed.settle()
    assert site.writes() == writes
    assert site.get("Deployment", f"{name}-predictor")["spec"]["replicas"] == 3
    assert site.get("Pod", pod["metadata"]["name"])


def test_what_is_not_ours_is_untouched(site, make_rig):
    other = make_rig("other")
    other.submit("a")
    other.settle()
    [theirs] = site.list("InferenceService")
    # A copy that claims to be ours in all but its name.
    metadata = {
        "name": "by-hand",
        "labels": theirs["metadata"]["labels"] | {"reconciler/fleet": "test"},
        "annotations": theirs["metadata"]["annotations"],
    }
    site.cluster.create(site.namespace, {"kind": "InferenceService", "metadata": metadata, "spec": theirs["spec"]})
    until(lambda: len(site.list("Pod")) == 2)
    before, stored = site.objects(), site.minio.contents(site.bucket)
    written = len(site.writes())

    rig = make_rig()
    rig.submit("a")
    rig.settle()
    rig.delete("a")
    rig.settle()

    until(lambda: site.objects() == before)
    assert site.minio.contents(site.bucket) == stored
    assert not {name for *_, name in site.writes()[written:]} & {name for _, name in before}


@pytest.mark.parametrize("gets", [20, 0], ids=["few new objects", "many"])
def test_a_strangers_object_of_the_same_name_is_not_overwritten(site, deployed, monkeypatch, gets):
    monkeypatch.setattr(writer, "MAX_GETS", gets)
    address = address_of(deployed)
    deployed.submit("a", state="inactive")
    deployed.settle()
    stranger = {"kind": "Service", "metadata": {"name": address}, "spec": {"ports": [{"port": 1}]}}
    made = site.cluster.create(site.namespace, stranger)
    deployed.submit("a")
    deployed.settle()
    assert (deployed.standing(), site.get("Service", address)) == (("failed", "NameTaken"), made)


def test_the_budget_queues_and_replace_needs_no_spare_gpu(site, healthy, deployed, node_gpus):
    node_gpus(4)
    deployed.configure(kubernetes={"gpu_budget": 4})
    deployed.submit("a", serving={"gpu_count": 4})
    deployed.settle()
    assert deployed.standing() == ("pending", "OverGpuBudget")

    deployed.submit("a", serving={"gpu_count": 4, "rollout": "replace"})
    deployed.settle()
    assert (deployed.record().status, deployed.record().gpu_counts) == ("deployed", {"NVIDIA L40S": 4})
    promoted = deployed.record().serving.name

    healthy(server=Exits(137, "OOMKilled"))
    deployed.submit("a", serving={"gpu_count": 2, "rollout": "replace"})
    deployed.reach("OutOfMemory")
    healthy()
    deployed.settle()
    assert (deployed.record().status, deployed.record().serving.name) == ("failed", promoted)


@pytest.mark.parametrize("part", ["cluster", "store"])
def test_an_outage_prunes_nothing_and_fails_nobody(site, deployed, part):
    stop, start, where = site.cluster.stop_api, site.cluster.start_api, site.cluster.url
    if part == "store":
        stop, start, where = site.minio.stop, site.minio.start, site.bucket
    before = deployed.record()
    deployed.submit("b")
    stop()
    try:
        with pytest.raises(Outage, match=where):
            deployed.run_pass()
    finally:
        start()
    effects = deployed.settle()
    assert (deployed.record(), deployed.record("b").status, effects["start_job"]) == (before, "deployed", 0)
