"""Routes from a real API server, with the shipped Role."""

import json
from pathlib import Path

import pytest
import yaml

from reconciler.backends.kubernetes import labels
from reconciler.backends.kubernetes.addresses import ClusterAddresses
from reconciler.core.names import address_name
from reconciler.store.reading import read_file
from reconciler.store.s3.prefix import Prefix
from tests.cli.user import until
from tests.gateway.site import Site, promotion_of

INSTALL = Path(__file__).parents[2] / "manifests/install/gateway"


def address(id, service, name=None):
    metadata = {"name": name or address_name("test", id), "labels": {labels.FLEET: "test"}}
    document = {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"ports": [{"port": 80}]}}
    return json.dumps(labels.annotated(document, {labels.SUBMISSION: id, labels.PROMOTION: promotion_of(id, service)}))


@pytest.fixture
def apply(cluster, namespace, monkeypatch):
    cluster.kubectl("apply", "-n", namespace, "--validate=false", "-f", INSTALL / "role.yaml")
    monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig_for(namespace, "reconciler-gateway")))
    return lambda text: cluster.kubectl("apply", "-n", namespace, "--validate=false", "-f", "-", input=text)


def test_routes_follow_the_fleets_services(cluster, namespace, apply, tmp_path):
    site = Site(tmp_path)
    settings = {"name": "test", "backend": "kubernetes", "store": {"url": "s3://bucket"}}
    site.commit({"reconciler.yaml": json.dumps(settings | {"kubernetes": {"namespace": namespace}})})
    apply(address("a", "a-1"))
    apply(address("copy", "c-1", name="copied"))
    unwatched = ClusterAddresses(namespace, "test")
    with site.gateway() as front:
        assert [model.id for model in front.openai.models.list()] == ["a"]
        apply(address("a", "a-2"))
        until(lambda: front.table.route("a").url == f"http://a-2-predictor.{namespace}.svc.cluster.local")
        unwatched.recheck("a")
        assert unwatched.routes == front.table.routes
        cluster.delete("Service", namespace, address_name("test", "a"))
        until(lambda: not front.table.routes)


def test_the_server_accepts_the_install_and_its_pod_is_restricted(cluster, namespace, apply):
    built = cluster.kubectl("kustomize", INSTALL).replace("namespace: reconciler\n", f"namespace: {namespace}\n")
    cluster.kubectl("apply", "--dry-run=server", "--warnings-as-errors", "-f", "-", input=built)
    [spec] = [each["spec"]["template"]["spec"] for each in yaml.safe_load_all(built) if each["kind"] == "Deployment"]
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "gateway"}, "spec": spec}
    assert "created" in cluster.kubectl("-n", namespace, "create", "--dry-run=server", "-f", "-", input=json.dumps(pod))


def test_a_tokenizer_is_read_from_a_bucket(minio, bucket, monkeypatch):
    for name, value in minio.env.items():
        monkeypatch.setenv(name, value)
    place = Prefix.parse(uri := f"s3://{bucket}/test/key")
    place.bucket.create()
    place.bucket.client.put_object(Bucket=bucket, Key="test/key/tokenizer.json", Body=b"{}")
    assert (read_file(uri, "tokenizer.json"), read_file(uri, "absent.json")) == (b"{}", None)
