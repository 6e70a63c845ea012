"""Each cause reaches the record by itself. The deadlines are hours away, so none of these is a time-out."""

import pytest

from reconciler.faults import Outage
from tests.cluster.scripts import Exits

NO_KEY = "RuntimeError: Failed to fetch model. No model found in the bucket."
NO_ROOM = "torch.OutOfMemoryError: CUDA out of memory\n" + "  a frame\n" * 3


def quota(site, gpus):
    spec = {"hard": {"requests.nvidia.com/gpu": str(gpus)}}
    site.cluster.create(site.namespace, {"kind": "ResourceQuota", "metadata": {"name": "gpus"}, "spec": spec})
    site.patch("ResourceQuota", "gpus", {"status": spec | {"used": {"requests.nvidia.com/gpu": "0"}}}, status=True)


def test_a_server_that_cannot_start_fails_with_its_cause_and_the_old_one_serves_on(healthy, deployed):
    serving = deployed.record().serving
    for redeploy, (script, reason, words) in enumerate(
        [
            ({"server": Exits(137, "OOMKilled", log="loading shard 3")}, "OutOfMemory", "loading shard 3"),
            ({"server": Exits(1, log="ValueError: bad rope")}, "CrashLoop", "ValueError: bad rope"),
            ({"server": Exits(1, log=NO_ROOM)}, "GpuOutOfMemory", "CUDA out of memory"),
            ({"download": Exits(1, log=NO_KEY)}, "DownloadFailed", "No model found"),
        ],
        start=1,
    ):
        healthy(**script)
        deployed.submit("a", redeploy=redeploy)
        deployed.settle()
        record = deployed.record()
        assert (record.status, record.stage, record.reason, record.serving) == ("failed", "deploy", reason, serving)
        assert words in record.message.partition("The log ends:")[2]


def test_a_job_that_dies_fails_with_its_cause(healthy, rig):
    for redeploy, (script, reason, tries) in enumerate(
        [(Exits(137, "OOMKilled", log="quantizing"), "OutOfMemory", 1), (Exits(3, log="quantizing"), "JobDied", 2)]
    ):
        healthy(pack=script)
        rig.submit("a", redeploy=redeploy)
        assert rig.settle()["start_job"] == tries
        assert (*rig.standing(), rig.record().stage) == ("failed", reason, "pack")
        assert rig.record().message.endswith("quantizing")


def test_a_job_that_succeeds_and_leaves_nothing_is_no_success(healthy, rig):
    healthy(pack=Exits(0))
    rig.submit("a")
    rig.settle()
    assert rig.standing() == ("failed", "NoArtifact")


def test_a_missing_image_is_named_and_mending_the_setting_is_enough(rig):
    rig.submit("a")
    for image, stage, sound in (("job", "pack", "reconciler-job"), ("vllm", "deploy", "vllm/vllm-openai")):
        rig.configure(kubernetes={"images": {image: "acme/typo:1"}})
        rig.settle()
        assert (*rig.standing(), rig.record().stage) == ("failed", "ImageNotFound", stage)
        assert "acme/typo:1" in rig.record().message
        rig.configure(kubernetes={"images": {image: sound}})
    rig.settle()
    assert rig.record().status == "deployed"


def test_a_pod_that_no_node_can_take_waits_and_holds_nobody_up(rig, node_gpus):
    node_gpus(2)
    rig.configure(loop={"max_rollouts": 1})
    rig.submit("a", serving={"gpu_count": 4})
    rig.reach("Unschedulable")
    assert (rig.record().status, "Insufficient nvidia.com/gpu" in rig.record().message) == ("pending", True)
    rig.submit("b")
    rig.reach("Deployed", "b")


def test_a_quota_holds_a_job_and_a_service_until_it_is_lifted(site, rig):
    rig.submit("a")
    for stage, job_gpu in (("pack", True), ("deploy", False)):
        quota(site, 0)
        rig.configure(kubernetes={"job": {"gpu": job_gpu}}, defaults={"redeploy": int(job_gpu)})
        rig.reach("OverQuota")
        assert (rig.record().status, rig.record().stage) == ("pending", stage)
        assert "requests.nvidia.com/gpu" in rig.record().message
        site.cluster.delete("ResourceQuota", site.namespace, "gpus")
        rig.settle()
        assert rig.record().status == "deployed"


def test_a_missing_secret_is_named_and_waited_for(site, rig):
    for redeploy, stage in enumerate(("pack", "deploy")):
        site.cluster.delete("Secret", site.namespace, "s3")
        rig.submit("a", redeploy=redeploy)
        rig.reach("SecretMissing")
        assert (rig.record().status, rig.record().stage, '"s3"' in rig.record().message) == ("pending", stage, True)
        site.cluster.s3_secret(site.namespace, "s3", site.minio)
        rig.settle()
        assert rig.record().status == "deployed"


@pytest.mark.parametrize(
    ("name", "patch", "reason", "words"),
    [
        ("inferenceservice", "spec: {predictor: {bogus: 1}}", "ManifestRefused", "bogus"),
        ("job", "spec: {template: {spec: {hostNetwork: true}}}", "PodRefused", "PodSecurity"),
    ],
)
def test_a_manifest_that_the_cluster_refuses_fails_until_the_template_changes(rig, name, patch, reason, words):
    rig.write({f"manifests/{name}.yaml.j2": patch})
    rig.submit("a")
    rig.settle()
    assert (rig.standing(), words in rig.record().message) == (("failed", reason), True)
    rig.write({f"manifests/{name}.yaml.j2": None})
    rig.settle()
    assert rig.record().status == "deployed"


def test_a_cluster_that_refuses_us_is_named(site, rig, monkeypatch, tmp_path):
    rig.submit("a")
    for kubeconfig, words in [
        (site.cluster.kubeconfig_for(site.namespace, "default"), "cannot list resource.*reconciler doctor"),
        (tmp_path / "nothing", "kubeconfig .*nothing gives no cluster"),
    ]:
        monkeypatch.setenv("KUBECONFIG", str(kubeconfig))
        rig.restart()
        with pytest.raises(Outage, match=words):
            rig.run_pass()
    assert rig.repository.status.entries == {}
