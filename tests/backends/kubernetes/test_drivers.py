"""What holds for a workload on a cluster, whether it is an InferenceService or a Deployment."""

import httpx
import pytest

from tests.checks.server import Server, closed_port
from tests.cluster.processes import until
from tests.cluster.scripts import Hangs, Serves

FULL = "The node was low on resource: ephemeral-storage. Threshold quantity: 10Gi, available: 1Gi. "


@pytest.fixture(params=["inferenceservice", "deployment"])
def rig(request, make_rig):
    rig = make_rig()
    rig.configure(kubernetes={"workload": request.param})
    return rig


def running(site):
    pods = (pod for pod in site.list("Pod") if "batch.kubernetes.io/job-name" not in pod["metadata"]["labels"])
    alive = (pod for pod in pods if pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"])
    return [pod["metadata"]["name"] for pod in alive]


def download_restarts(site):
    statuses = (each for pod in site.list("Pod") for each in pod["status"].get("initContainerStatuses", ()))
    return max((each["restartCount"] for each in statuses), default=0)


def test_traffic_waits_for_all_replicas_and_then_needs_only_one(site, healthy, deployed, node_gpus):
    old, gates = deployed.record().serving, deployed.gates
    node_gpus(3)
    deployed.submit("a", redeploy=1, serving={"replicas": 3})
    deployed.run_until(lambda _: deployed.record().reason == "Unschedulable" and len(running(site)) == 3)
    deployed.run_pass()
    assert (deployed.standing(), deployed.record().serving, deployed.gates) == (
        ("pending", "Unschedulable"),
        old,
        gates,
    )

    node_gpus(4)
    deployed.settle()
    assert (deployed.record().status, len(running(site))) == ("deployed", 3)
    healthy(server=Hangs())
    for name in running(site)[:2]:
        site.cluster.kubelet.kill(site.namespace, name)
    until(lambda: site.list("Deployment")[0]["status"].get("readyReplicas") == 1)
    assert not deployed.settle()


def test_several_replicas_get_a_disruption_budget_and_an_autoscaler_that_is_not_fought(site, deployed):
    [pod] = running(site)
    deployed.submit("a", serving={"replicas": 2, "max_replicas": 4})
    assert deployed.settle().keys() == {"update_workload", "promote", "record"}
    until(lambda: site.list("PodDisruptionBudget")[0]["status"].get("currentHealthy") == 2)
    [autoscaler], [deployment] = site.list("HorizontalPodAutoscaler"), site.list("Deployment")
    assert (autoscaler["spec"]["minReplicas"], autoscaler["spec"]["maxReplicas"]) == (2, 4)

    site.patch("Deployment", name := deployment["metadata"]["name"], {"spec": {"replicas": 3}})
    deployed.restart()
    assert not deployed.settle()
    site.cluster.delete("PodDisruptionBudget", site.namespace)
    assert deployed.settle().keys() == {"update_workload", "record"}
    assert (len(site.list("PodDisruptionBudget")), site.get("Deployment", name)["spec"]["replicas"]) == (1, 3)
    assert pod in running(site)

    deployed.submit("a")
    deployed.settle()
    assert site.list("PodDisruptionBudget") == []
    deployed.submit("a", serving={"max_replicas": 2})
    deployed.settle()
    deployed.delete("a")
    deployed.settle()
    until(lambda: site.objects() == [])


def test_evictions_count_as_tries_and_do_not_restart_the_deadline(site, healthy, deployed):
    serving, [old], began = deployed.record().serving, running(site), []
    healthy(server=Hangs())
    deployed.submit("a", redeploy=1)
    for _ in range(2):
        deployed.run_until(lambda _: len(running(site)) == 2)
        [candidate] = (each for name, each in deployed.live.workloads.items() if name != serving.name)
        began.append(candidate.run.started)
        [pod] = set(running(site)) - {old}
        site.cluster.kubelet.evict(site.namespace, pod, FULL)
        until(lambda pod=pod: site.get("Pod", pod)["status"].get("reason") == "Evicted")
    deployed.settle()
    assert (deployed.standing(), deployed.record().serving) == (("failed", "Evicted"), serving)
    assert "low on resource: ephemeral-storage" in deployed.record().message
    assert began[1] <= began[0]


@pytest.mark.parametrize("harm", ["down", "refusing"])
def test_a_real_download_sits_out_the_stores_outage(site, healthy, rig, harm):
    """Only the pods lose the store, so the loop goes on and sees what their downloader really prints."""
    healthy(download=Hangs())
    rig.submit("a")
    rig.reach("Starting")
    sound = site.get("Secret", "s3")
    broken = {"stringData": {"AWS_SECRET_ACCESS_KEY": "wrong"}}
    with closed_port() as url:
        if harm == "down":
            notes = {"annotations": {"serving.kserve.io/s3-endpoint": url.removeprefix("http://")}}
            broken = {"metadata": notes, "stringData": {"AWS_ENDPOINT_URL": url}}
        site.patch("Secret", "s3", broken)
        healthy(download=None)
        site.cluster.delete("Pod", site.namespace, gracePeriodSeconds=0)
        rig.run_until(lambda _: rig.record().status != "pending" or download_restarts(site) >= 2)
        rig.reach("DownloadFailed")
    assert rig.record().status == "pending", rig.record().message

    site.patch("Secret", "s3", {"metadata": {"annotations": sound["metadata"]["annotations"]}, "data": sound["data"]})
    healthy(download=Serves())
    site.cluster.delete("Pod", site.namespace, gracePeriodSeconds=0)
    rig.settle()
    assert rig.record().status == "deployed"


def test_a_connection_stays_with_its_pod_until_that_stops(site, healthy, make_rig):
    rig = make_rig()
    rig.configure(loop={"drain_seconds": 3600})
    rig.submit("a")
    rig.settle()
    old = rig.record().serving
    with httpx.Client(base_url=old.url) as kept, Server(models=("a", "new")) as server:
        kept.get("/v1/models")
        healthy(server=Serves(server.server_port))
        rig.submit("a", redeploy=1)
        rig.run_until(lambda _: rig.record().serving.name != old.name)
        until(lambda: "new" in httpx.get(f"{old.url}/v1/models").text)
        assert "new" not in kept.get("/v1/models").text
        rig.configure(loop={"drain_seconds": 0})
        rig.settle()
        assert "new" in kept.get("/v1/models").text


def test_a_fleet_changes_its_kind_of_workload_through_the_gates_and_keeps_its_address(site, make_rig):
    rig = make_rig()
    rig.submit("a")
    rig.settle()
    url = rig.record().serving.url
    for workload, inference_services in (("deployment", 0), ("inferenceservice", 1)):
        rig.configure(kubernetes={"workload": workload})
        effects = rig.settle()
        assert (effects["start_job"], effects["gate"], rig.record().serving.url) == (0, 1, url)
        assert (len(site.list("InferenceService")), httpx.get(f"{url}/v1/models").is_success) == (
            inference_services,
            True,
        )


def test_a_deployments_own_service_is_mended_and_a_missing_keda_fails_only_who_needs_it(site, make_rig):
    rig = make_rig()
    rig.configure(kubernetes={"workload": "deployment", "autoscaler": "keda", "keda": {"prometheus_url": "http://p"}})
    rig.submit("a")
    rig.submit("b", serving={"max_replicas": 2})
    rig.settle()
    assert (rig.standing("a"), rig.standing("b")) == (("deployed", "Deployed"), ("failed", "KedaMissing"))

    site.cluster.delete("Service", site.namespace, name := f"{rig.record().serving.name}-predictor")
    assert (rig.settle()["gate"], bool(site.get("Service", name))) == (0, True)


def test_kserves_crd_takes_the_keda_metric(site, make_rig):
    rig = make_rig()
    rig.configure(kubernetes={"autoscaler": "keda", "keda": {"prometheus_url": "http://prometheus:9090"}})
    rig.submit("a", serving={"max_replicas": 2})
    rig.settle()
    [service] = site.list("InferenceService")
    [metric] = service["spec"]["predictor"]["autoScaling"]["metrics"]
    assert (rig.record().status, service["metadata"]["annotations"]["serving.kserve.io/autoscalerClass"]) == (
        "deployed",
        "keda",
    )
    assert metric["external"]["metric"]["query"].count(f'pod=~"{service["metadata"]["name"]}-predictor-.+"') == 2
