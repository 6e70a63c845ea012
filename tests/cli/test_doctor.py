import json
import os
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from typer.testing import CliRunner

from reconciler.backends.kubernetes.client import kinds
from reconciler.cli import app
from tests.cli.user import User, closed_port
from tests.cluster.control_plane import NODE
from tests.git.servers import git_http

ROLE = Path(__file__).parents[2] / "manifests/install/role.yaml"
TEMPLATES = {"template job", "template inferenceservice", "template service"}


@pytest.fixture
def user(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", os.devnull)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    user = User(tmp_path)
    user.git("init", "--quiet", "--initial-branch=main")
    commit(user, "reconciler.yaml", "name: lab\n")
    return user


@pytest.fixture
def configure(user, cluster, namespace, minio, bucket, monkeypatch):
    """Sets up a sound fleet on Kubernetes, and gives the way to change its settings."""

    def configure(**changes):
        images, secrets = {"job": "images.test/job:1"}, {"s3": "s3"}
        section = {"namespace": namespace, "gpus": ["NVIDIA L40S"], "images": images, "secrets": secrets} | changes
        settings = {"name": "lab", "backend": "kubernetes", "store": {"url": f"s3://{bucket}"}, "kubernetes": section}
        commit(user, "reconciler.yaml", yaml.safe_dump(settings))

    monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig))
    cluster.kubectl("-n", namespace, "apply", "--validate=false", "-f", ROLE)
    cluster.s3_secret(namespace, "s3", minio)
    configure()
    return configure


def commit(user, path, text):
    (user.folder / path).parent.mkdir(exist_ok=True)
    (user.folder / path).write_text(text)
    user.commit()


def doctor(user, *arguments):
    """Messages by status and check. It runs in this process, which saves importing the clients each time."""
    command = ["-C", str(user.folder), "doctor", "--format=json", *arguments]
    result = CliRunner().invoke(app, command, catch_exceptions=False)
    found = {"ok": {}, "warn": {}, "fail": {}, "skipped": {}}
    for check in json.loads(result.stdout):
        found[check["status"]][check["check"]] = check["message"]
    assert result.exit_code == bool(found["fail"])
    return found


def test_a_local_fleet_gets_one_line_for_each_check_and_nothing_is_left_behind(user):
    before = sorted(user.scratch.rglob("*"))
    lines = user("doctor", CUDA_VISIBLE_DEVICES="").stdout.splitlines()
    checks = ["git read", "git push", "settings", "store", "database", "server", "quantizer", "gpus"]
    assert [line[9:35].strip() for line in lines] == checks
    assert all(line.startswith("ok ") for line in lines[:-1])
    assert sorted(user.scratch.rglob("*")) == before


def test_a_base_install_is_told_which_extras_it_lacks(user, monkeypatch):
    monkeypatch.setattr("reconciler.backends.local.preflight.find_spec", lambda name: None)
    assert "quantizer" in doctor(user)["warn"]
    commit(user, "submissions/a.yaml", "model_repo: acme/tiny\nquantization: fp8\n")
    failed = doctor(user)["fail"]
    assert '"local" extra' in failed["server"]
    assert '"quantize" extra' in failed["quantizer"]


def test_invalid_settings_are_named_with_their_line(user):
    commit(user, "reconciler.yaml", "bakend: local\n")
    found = doctor(user)
    assert "reconciler.yaml:1:1" in found["fail"]["settings"]
    assert {"store", "backend"} <= found["skipped"].keys()


def test_a_database_that_is_down_fails_and_so_does_none_where_retirement_needs_one(user, monkeypatch):
    with closed_port() as url:
        commit(user, "reconciler.yaml", f"arena: {{database: '{url.replace('http', 'postgresql')}/arena'}}\n")
        assert "refused" in doctor(user)["fail"]["database"]
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setattr("reconciler.backends.kubernetes.preflight.examine_cluster", lambda *_: [])
    monkeypatch.setattr("reconciler.controller.doctor.store_of", lambda *_: SimpleNamespace(check=str))
    in_a_pod = "name: lab\nbackend: kubernetes\nstore: {url: 's3://models'}\n"
    commit(user, "reconciler.yaml", in_a_pod)
    assert "database" in doctor(user)["skipped"]
    commit(user, "reconciler.yaml", in_a_pod + "arena: {retire: {after_days: 1}}\n")
    assert "PostgreSQL" in doctor(user)["fail"]["database"]


def test_a_status_branch_that_is_checked_out_fails(user):
    commit(user, "reconciler.yaml", "git: {status_branch: main}\n")
    assert "is checked out" in doctor(user)["fail"]["git push"]


def test_git_access_is_tried_without_pushing_or_showing_the_password(user):
    user.git("clone", "--quiet", "--bare", ".", user.scratch / "fleet.git")
    with git_http(user.scratch, "bot", "hunter2") as server:
        good, bad = (f"--repo=http://bot:{word}@{server.host}/fleet.git" for word in ("hunter2", "hunter3"))
        allowed, stranger = doctor(user, good), doctor(user, bad)
        user.git("-C", user.scratch / "fleet.git", "config", "http.receivepack", "false")
        reader = doctor(user, good)
    assert not allowed["fail"]
    assert user.git("-C", user.scratch / "fleet.git", "branch") == "* main"
    assert stranger["fail"].keys() == {"git read"}
    assert "work tree" in stranger["ok"]["settings"]
    assert "write access" in reader["fail"]["git push"]
    assert "hunter" not in str([allowed, stranger, reader])


def test_a_sound_cluster_passes_and_is_left_as_it_was(user, configure, cluster, namespace, minio, bucket):
    minio.client().create_bucket(Bucket=bucket)
    configure(gpu_budget=8, service_account="default")
    found = doctor(user)
    assert (found["fail"], found["warn"], list(found["skipped"])) == ({}, {}, ["database"])
    assert TEMPLATES | {"kserve", "controller permissions", "s3 secret", "service account"} <= found["ok"].keys()
    assert found["ok"]["gpus NVIDIA L40S"].startswith("8 of nvidia.com/gpu on 1 node")
    assert not any(cluster.list(kind, namespace) for kind in ("Job", "InferenceService", "Service", "Lease"))
    assert minio.contents(bucket) == []


def test_what_the_shipped_role_may_not_read_is_skipped(user, configure, cluster, namespace, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig_for(namespace, "reconciler")))
    found = doctor(user)
    assert not found["fail"]
    assert TEMPLATES | {"permissions", "kserve"} <= found["ok"].keys()
    assert "RECONCILER_DATABASE_URL" in found["skipped"].pop("database")
    assert found["skipped"].keys() == {"namespace", "controller permissions", "s3 secret", "gpus NVIDIA L40S"}
    assert all("kubectl " in message for message in found["skipped"].values())


def test_a_missing_permission_is_named_to_the_admin_and_the_controller(
    user, configure, cluster, namespace, monkeypatch
):
    rules = [rule for rule in cluster.get("Role", namespace, "reconciler")["rules"] if "log" not in str(rule)]
    cluster.patch("Role", namespace, "reconciler", {"rules": rules})
    assert "may not get pods/log. " in doctor(user)["fail"]["controller permissions"]
    monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig_for(namespace, "reconciler")))
    assert "may not get pods/log. " in doctor(user)["fail"]["permissions"]


def test_a_caller_without_the_role_is_told_to_bind_it(user, configure, cluster, namespace, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig_for(namespace, "default")))
    found = doctor(user)
    assert found["fail"].keys() == {"permissions"}
    assert f"kubectl -n {namespace} create rolebinding NAME --role reconciler" in found["fail"]["permissions"]
    assert found["skipped"].keys() >= TEMPLATES


def test_one_failure_hides_no_other(user, configure, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    secrets = {"s3": "absent", "hub": "s3"}
    configure(images={}, secrets=secrets, service_account="absent", gpus=["H100", "NVIDIA L40S"], gpu_budget=9)
    commit(user, "manifests/job.yaml.j2", "spec: {backofLimit: 1}\n")
    commit(user, "manifests/inferenceservice.yaml.j2", "spec: {{ nothing }}\n")
    found = doctor(user)
    wanted = {
        "store": "AWS_SECRET_ACCESS_KEY",
        "job image": "kubernetes.images.job",
        "s3 secret": "kubernetes.secrets.s3",
        "hub secret": "lacks HF_TOKEN",
        "service account": "kubernetes.service_account",
        "template job": "backofLimit",
        "template inferenceservice": "inferenceservice.yaml.j2:1",
        "template service": "inferenceservice.yaml.j2:1",
        "gpus H100": "The nodes have NVIDIA-L40S",
    }
    assert found["fail"].keys() == wanted.keys()
    assert all(words in found["fail"][check] for check, words in wanted.items())
    assert "it is 9, but the nodes have 8" in found["warn"]["gpu budget"]


def test_an_s3_secret_that_kserve_would_misread_fails_and_no_value_is_shown(user, configure, cluster, namespace, minio):
    endpoint, https = "serving.kserve.io/s3-endpoint", "serving.kserve.io/s3-usehttps"
    for change, words in (
        ({"metadata": {"annotations": {https: None}}}, "different schemes"),
        ({"metadata": {"annotations": {endpoint: minio.url}}}, "must have no scheme"),
        ({"metadata": {"annotations": {endpoint: None}}}, f"{endpoint}=HOST:PORT {https}=0"),
        ({"stringData": {"AWS_ACCESS_KEY_ID": "tester\n"}}, "line break around AWS_ACCESS_KEY_ID"),
    ):
        cluster.patch("Secret", namespace, "s3", change)
        message = doctor(user)["fail"]["s3 secret"]
        assert words in message
        assert not any(value in message for value in minio.env.values())


def test_an_old_driver_and_what_autoscaling_lacks_are_named(user, configure, cluster):
    label, keda = "nvidia.com/cuda.driver-version.major", {"autoscaler": "keda", "keda": {"prometheus_url": "http://p"}}
    commit(user, "submissions/a.yaml", "model_repo: acme/tiny\nserving: {max_replicas: 2}\n")
    cluster.patch("Node", None, NODE, {"metadata": {"labels": {label: "570"}}})
    try:
        found = doctor(user)
    finally:
        cluster.patch("Node", None, NODE, {"metadata": {"labels": {label: "580"}}})
    assert "has driver 570" in found["fail"]["gpu driver"]
    assert "needs metrics-server" in found["warn"]["autoscaler"]

    configure(workload="deployment", **keda)
    found = doctor(user)
    assert (found["fail"].keys(), "template deployment" in found["ok"]) == ({"autoscaler"}, True)


def test_gpus_behind_a_taint_count_once_the_template_tolerates_it(user, configure, cluster, namespace):
    status = {"allocatable": {"amd.com/gpu": "2"}, "conditions": [{"type": "Ready", "status": "True"}]}
    node = {"kind": "Node", "metadata": {"name": namespace, "labels": {"pool": namespace}}, "status": status}
    cluster.create(None, node)
    try:
        cluster.patch("Node", None, namespace, {"spec": {"taints": [{"key": "team", "effect": "NoSchedule"}]}})
        pool = {"node_selector": {"pool": namespace}}
        configure(gpus=[pool | {"name": "MI300", "resource": "amd.com/gpu"}, pool | {"name": "T4"}])
        failed = doctor(user)["fail"]
        assert "has the taint team" in failed["gpus MI300"]
        assert "device plugin" in failed["gpus T4"]
        commit(user, "manifests/inferenceservice.yaml.j2", "spec: {predictor: {tolerations: [{key: team}]}}\n")
        assert doctor(user)["ok"]["gpus MI300"].startswith("2 of amd.com/gpu")
    finally:
        cluster.delete("Node", None, namespace)


def test_a_missing_namespace_or_crd_is_one_failure_each(user, configure, monkeypatch):
    # Other tests need the CRD, so this asks for a version that the server does not have.
    monkeypatch.setattr(kinds, "INFERENCE_SERVICES", kinds.Kind("serving.kserve.io", "v9", "inferenceservices"))
    configure(namespace="absent", secrets={})
    found = doctor(user)
    assert found["fail"].keys() == {"namespace", "kserve"}
    assert "Install KServe" in found["fail"]["kserve"]
    assert found["skipped"].keys() >= TEMPLATES


def test_a_cluster_that_is_down_or_not_configured_is_named(user, configure, cluster, monkeypatch):
    kubeconfig = user.scratch / "kubeconfig"
    monkeypatch.setenv("KUBECONFIG", str(kubeconfig))
    assert "Set KUBECONFIG" in doctor(user)["fail"]["cluster"]
    with closed_port() as url:
        kubeconfig.write_text(cluster.kubeconfig.read_text().replace(cluster.url, url))
        found = doctor(user)
    assert url in found["fail"]["cluster"]
    assert "store" in found["ok"]
