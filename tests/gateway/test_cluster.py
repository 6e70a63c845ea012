"""Routes from a real API server, with the shipped Role."""

import json
import threading
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
import yaml

from reconciler.backends.kubernetes import labels
from reconciler.backends.kubernetes.addresses import ClusterAddresses
from reconciler.backends.kubernetes.client.api import Api
from reconciler.backends.kubernetes.sleeps import sleep_manifest
from reconciler.backends.registry import provider_for
from reconciler.core.names import address_name
from reconciler.core.types.sleep import Sleep
from reconciler.faults import Outage
from reconciler.store.reading import read_file
from reconciler.store.s3.prefix import Prefix
from reconciler.stored.v1.promotion import store_promotion
from reconciler.stored.v1.sleep import store_sleep
from tests.cli.user import until
from tests.gateway.site import Site, promotion_of

INSTALL = Path(__file__).parents[2] / "manifests/install/gateway"


def address(id, service, name=None):
    metadata = {"name": name or address_name("test", id), "labels": {labels.FLEET: "test"}}
    document = {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"ports": [{"port": 80}]}}
    return json.dumps(
        labels.annotated(
            document, {labels.SUBMISSION: id, labels.PROMOTION: store_promotion(promotion_of(id, service))}
        )
    )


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
    with site.gateway() as front:
        assert [model.id for model in front.openai.models.list()] == ["a"]
        apply(address("a", "a-2"))
        until(lambda: front.table.target("a").url == f"http://a-2-predictor.{namespace}.svc.cluster.local")
        sleep, note = Sleep("a-2", "asleep", 1), sleep_manifest("test", namespace, "a-2")
        for written, read in ((store_sleep(sleep), sleep), ("{", Sleep("a-2", "waking", 0))):
            apply(json.dumps(labels.annotated(note, {labels.SLEEP: written})))
            until(lambda read=read: front.table.sleeps == {"a-2": read})
            assert provider_for("kubernetes").sleeps(site.home, front.table.settings) == {"a-2": read}
        cluster.delete("Service", namespace, address_name("test", "a"))
        until(lambda: not front.table.targets)


def test_a_recheck_finds_a_promotion_that_the_watch_has_not_delivered(namespace, apply, monkeypatch):
    def silent(*_):
        ended.wait()
        return ()

    ended = threading.Event()
    monkeypatch.setattr(Api, "watch", silent)
    apply(address("a", "a-1"))
    with ExitStack() as stack:
        stack.callback(ended.set)
        addresses = stack.enter_context(closing(ClusterAddresses(Api(namespace), "test")))
        addresses.read()
        apply(address("a", "a-2"))
        assert addresses.targets["a"].promotion.plan.name == "a-1"
        addresses.recheck("a")
        assert addresses.targets["a"].promotion.plan.name == "a-2"
        addresses.read()
        assert addresses.targets["a"].promotion.plan.name == "a-2"


def test_routes_stay_through_a_damaged_annotation_and_an_outage(cluster, namespace, apply, monkeypatch):
    def down(*_, **__):
        raise Outage("ClusterUnreachable", "down")

    apply(address("a", "a-1"))
    with closing(ClusterAddresses(Api(namespace), "test")) as addresses:
        addresses.read()
        before = addresses.targets["a"]
        apply(json.dumps(labels.annotated(json.loads(address("a", "a-2")), {labels.PROMOTION: "{"})))
        apply(address("b", "b-1"))
        until(lambda: addresses.follow() or "b" in addresses.targets)
        assert addresses.targets["a"] is before
        with monkeypatch.context() as patch:
            patch.setattr("reconciler.backends.kubernetes.client.api.SILENCE_SECONDS", 1e-6)
            patch.setattr(Api, "pages", down)
            with pytest.raises(Outage):
                addresses.follow()
        assert addresses.targets.keys() == {"a", "b"}
        cluster.delete("Service", namespace, address_name("test", "b"))
        until(lambda: addresses.follow() or addresses.targets == {"a": before})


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
