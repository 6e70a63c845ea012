"""The Helm chart: beside the kustomization, on a real API server, and as the release packages it."""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from tests.helm import CHART, EVERYTHING, IMAGE, helm, rendered
from tests.tools import tool

ROOT = CHART.parents[1]
INSTALL = ROOT / "manifests/install"
VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]


def essence(value):
    """Less what Helm adds to an object, and what only spells out a default."""
    if isinstance(value, list):
        return list(map(essence, value))
    if not isinstance(value, dict):
        return value
    if "kind" in value and "metadata" in value:
        value = value | {"metadata": value["metadata"]["name"]}
    defaults = [("imagePullPolicy", "IfNotPresent"), ("type", "ClusterIP"), ("namespace", "reconciler")]
    return {key: essence(item) for key, item in value.items() if (key, item) not in defaults}


def test_the_chart_and_the_kustomization_install_the_same():
    texts = [
        subprocess.check_output([tool("kubectl"), "kustomize", folder], env={"KUBECONFIG": os.devnull})
        for folder in (INSTALL, INSTALL / "gateway")
    ]
    texts += [(INSTALL / name).read_bytes() for name in ("networkpolicy.yaml", "podmonitor.yaml")]
    kustomized = {(each["kind"], each["metadata"]["name"]): each for text in texts for each in yaml.safe_load_all(text)}
    chart, monitor = (
        rendered(IMAGE | {"models": {"serviceAccount": {"create": False}}}),
        ("PodMonitor", "reconciler-models"),
    )
    chart[monitor] = rendered(IMAGE | {"serviceMonitor": {"enabled": True}})[monitor]
    assert essence(chart) == essence(kustomized)


def test_the_chart_has_the_projects_version():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert (chart["version"], chart["appVersion"]) == (VERSION, VERSION)


@pytest.mark.parametrize(("values", "words"), [({}, "image.repository"), (IMAGE | {"gatway": {}}, "gatway")])
def test_a_missing_image_or_a_misspelt_value_is_named(values, words):
    with pytest.raises(RuntimeError, match=words):
        rendered(values)


def test_pull_secrets_identities_and_prometheus_reach_their_objects():
    chart = rendered(EVERYTHING)
    accounts = {name: each for (kind, name), each in chart.items() if kind == "ServiceAccount"}
    assert [each["imagePullSecrets"] for each in accounts.values()] == [[{"name": "registry"}]] * 3
    assert "iam.gke.io/gcp-service-account" in accounts["reconciler-models"]["metadata"]["annotations"]
    [rule] = chart["NetworkPolicy", "reconciler-models"]["spec"]["ingress"]
    assert [list(peer) for peer in rule["from"][2:]] == [["namespaceSelector", "podSelector"], ["podSelector"]]
    monitors = [each for (kind, _), each in chart.items() if kind.endswith("Monitor")]
    assert [each["metadata"]["labels"]["release"] for each in monitors] == ["prometheus"] * 3


def test_named_keys_are_mounted_as_a_folder_so_that_a_change_reaches_the_gateway():
    values = EVERYTHING | {"gateway": {"secrets": {"namedKeys": "teams"}}}
    pod = rendered(values)["Deployment", "reconciler-gateway"]["spec"]["template"]["spec"]
    env = {each["name"]: each for each in pod["containers"][0]["env"]}
    [mount] = (each for each in pod["containers"][0]["volumeMounts"] if each["name"] == "keys")
    assert (env["RECONCILER_KEYS_FILE"]["value"], "subPath" in mount) == (f"{mount['mountPath']}/keys.yaml", False)
    assert env["RECONCILER_API_KEYS"]["valueFrom"]["secretKeyRef"]["optional"] is True
    assert "teams" in [each.get("secret", {}).get("secretName") for each in pod["volumes"]]


def test_the_api_server_accepts_the_chart_and_admits_its_pods_under_restricted(cluster, namespace):
    # The test cluster has no Prometheus operator, and its kubelet would run the pods.
    values = EVERYTHING | {"serviceMonitor": {}, "gateway": {"replicas": 0}}
    values["controller"] = values["controller"] | {"replicas": 0, "priorityClassName": ""}
    helm(
        "install", "reconciler", CHART, f"--kubeconfig={cluster.kubeconfig}", f"--namespace={namespace}", values=values
    )
    deployments = cluster.list("Deployment", namespace)
    assert len(deployments) == 2
    for deployment in deployments:
        pod = {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": "a"},
            "spec": deployment["spec"]["template"]["spec"],
        }
        cluster.kubectl("-n", namespace, "create", "--dry-run=server", "-f", "-", input=json.dumps(pod))


def test_a_release_packages_the_wheel_and_a_chart_that_names_its_own_image(tmp_path):
    folders = (Path(sys.executable).parent, Path(tool("helm")).parent, os.environ["PATH"])
    env = os.environ | {"PATH": os.pathsep.join(map(str, folders)), "DIST": str(tmp_path)}
    command = ROOT / "scripts/package.sh"
    wrong = subprocess.run([command, "v99.0.0", "registry.example/a"], env=env, capture_output=True, text=True)
    assert (wrong.returncode, VERSION in wrong.stderr) == (1, True)

    subprocess.run([command, f"v{VERSION}", "registry.example/a"], env=env, check=True, capture_output=True)
    assert (tmp_path / f"reconciler-{VERSION}-py3-none-any.whl").exists()
    pod = rendered({}, tmp_path / f"reconciler-{VERSION}.tgz")["Deployment", "reconciler"]["spec"]["template"]["spec"]
    assert pod["containers"][0]["image"] == f"registry.example/a/controller:{VERSION}"
