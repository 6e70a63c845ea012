"""The pod of a shared server, and what is said when its mirror fails."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from reconciler.backends.kubernetes.client.slimming import slimmed
from reconciler.backends.kubernetes.diagnosis import pods
from reconciler.backends.kubernetes.drivers import DRIVERS, driver_of
from reconciler.backends.kubernetes.rendering import linting
from reconciler.backends.kubernetes.rendering.templates import TemplateError
from reconciler.core.types.plans import Pin
from reconciler.spec.defaults import build_submission
from tests.backends.kubernetes.test_planner import KEY, MODEL, SERVER, plan, planner, server

MANIFESTS = Path(__file__).parents[3] / "manifests"
ANY_NAME = "VLLM_SKIP_MODEL_NAME_VALIDATION"


def shared(using, adapters=True):
    submission = build_submission("a", {"model_repo": MODEL.repo})
    serving = replace(submission.serving, args={"enable-lora": True} if adapters else {})
    return using.workload(replace(submission, id="shared:tiny", serving=serving), Pin(MODEL, None, 0), KEY)


@pytest.mark.parametrize("workload", DRIVERS)
def test_only_the_mirror_has_the_credentials_and_may_write_the_adapters(workload, cluster, namespace):
    made = shared(planner(workload=workload, secrets={"s3": "keys"}, server={"adapter_disk_gib": 7}))
    pod = driver_of(made.manifest).pod(made.manifest)
    vllm, mirror = pod["containers"]
    assert ("envFrom" in vllm, mirror["envFrom"]) == (False, [{"secretRef": {"name": "keys"}}])
    assert {"name": "adapters", "mountPath": "/mnt/adapters", "readOnly": True} in vllm["volumeMounts"]
    assert f"--model={vllm['args'][0]}" in mirror["args"]
    assert (mirror["resources"]["requests"]["ephemeral-storage"], made.gpus) == ("7Gi", 1)
    assert [*linting.faults_of(made.manifest), *linting.faults_of_server(made)] == []

    spec = {field: value for field, value in pod.items() if not field.endswith("Replicas")}
    restricted = json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": spec})
    assert "created" in cluster.kubectl("-n", namespace, "create", "--dry-run=server", "-f", "-", input=restricted)


@pytest.mark.parametrize("workload", DRIVERS)
def test_the_replica_bounds_are_read_from_a_live_object_too(workload):
    using = planner(workload=workload)
    manifest = plan(using, serving={"replicas": 2, "max_replicas": 3}).manifest
    assert using.replicas(slimmed(f"{workload}s", manifest)) == using.replicas(manifest) == (2, 3)


def test_only_a_shared_server_without_adapters_answers_to_any_name():
    plans = plan(), shared(planner()), shared(planner(), adapters=False)
    assert [ANY_NAME in str(server(each)["env"]) for each in plans] == [False, False, True]


def without_adapters(name):
    return {name: (MANIFESTS / name).read_text().replace("if adapters", "if false")}


def patch(container):
    return {SERVER: json.dumps({"spec": {"predictor": {"containers": [{"name": "kserve-container"} | container]}}})}


@pytest.mark.parametrize(
    ("templates", "missing"),
    [
        (without_adapters(SERVER), "the init container prepare-mirror"),
        (without_adapters(SERVER) | without_adapters("_server_pod.yaml.j2"), "the container mirror"),
        (patch({"args": ["/mnt/models", "--enable-lora"]}), "--middleware"),
    ],
)
def test_a_template_that_lacks_a_part_is_refused_for_adapters_only(templates, missing):
    with pytest.raises(TemplateError, match=f"LoRA adapters needs .*{missing}"):
        shared(planner(templates))
    assert plan(planner(templates)).gpus == shared(planner(templates), adapters=False).gpus == 1


def test_a_patch_that_adds_to_the_server_keeps_the_mirror():
    made = shared(planner(patch({"env": [{"name": "A", "value": "1"}]})))
    assert [each["name"] for each in made.manifest["spec"]["predictor"]["containers"]] == ["kserve-container", "mirror"]


DOWN = json.dumps({"kind": "outage", "reason": "StoreUnavailable", "message": "bucket models does not answer"})


@pytest.mark.parametrize(
    ("state", "kind", "reason", "words"),
    [
        (
            {"waiting": {"reason": "ErrImagePull", "message": "EOF"}},
            "outage",
            "ImagePullFailed",
            "container mirror",
        ),
        ({"terminated": {"exitCode": 2, "message": DOWN}}, "outage", "MirrorFailed", "does not answer"),
        ({"terminated": {"exitCode": 2}}, "terminal", "MirrorFailed", "No such command"),
        ({"terminated": {"exitCode": 137, "reason": "OOMKilled"}}, "terminal", "OutOfMemory", "patch"),
    ],
)
def test_a_mirror_that_fails_is_named_and_not_taken_for_the_server(state, kind, reason, words):
    statuses = [{"name": "mirror", "restartCount": 2, "state": state}, {"name": "vllm", "state": {"running": {}}}]
    prepared = {"name": "prepare-mirror", "state": {"terminated": {"exitCode": 0}}, "restartCount": 5}
    pod = {"status": {"initContainerStatuses": [prepared], "containerStatuses": statuses}}
    failure = pods.why_not_started(pod) or pods.why_server_fails(pod, 1, lambda _: "No such command 'mirror'")
    assert (failure.kind, failure.reason, words in failure.message) == (kind, reason, True)
