"""The Deployment, Service and autoscaler that the stand-in for KServe makes of an InferenceService."""

from copy import deepcopy

from tests.cluster.injector import LABEL, SOURCE

NOT_OF_THE_POD = {
    "annotations",
    "autoScaling",
    "batcher",
    "canaryTrafficPercent",
    "containerConcurrency",
    "deploymentStrategy",
    "labels",
    "logger",
    "maxReplicas",
    "minReplicas",
    "scaleMetric",
    "scaleMetricType",
    "scaleTarget",
    "timeout",
}
DEFAULT_RESOURCES = {"cpu": "1", "memory": "2Gi"}


def children(inference, scale):
    """`scale` is the Deployment's present number of replicas. KServe leaves that to the autoscaler, and starts at 1."""
    meta, predictor = inference["metadata"], inference["spec"]["predictor"]
    name = f"{meta['name']}-predictor"
    pod = deepcopy({field: value for field, value in predictor.items() if field not in NOT_OF_THE_POD})
    server = pod["containers"][0]
    port = _add_defaults(server)
    # Further containers get this variable, and neither default resources, a probe, the weights nor credentials.
    for container in pod["containers"]:
        container.setdefault("env", []).append({"name": "INFERENCE_SERVICE_NAME", "value": meta["name"]})

    selector = {"app": f"isvc.{name}"}
    labels = meta.get("labels", {}) | predictor.get("labels", {}) | {LABEL: meta["name"], "component": "predictor"}
    annotations = meta["annotations"] | predictor.get("annotations", {})
    annotations.pop("kubectl.kubernetes.io/last-applied-configuration", None)
    for entry in server.get("env", []):
        if entry["name"] == "STORAGE_URI":
            annotations[SOURCE] = entry["value"]
    copied = {"labels": labels | selector, "annotations": annotations}
    owner = {"apiVersion": "serving.kserve.io/v1beta1", "kind": "InferenceService", "name": meta["name"]}
    owner |= {"uid": meta["uid"], "controller": True, "blockOwnerDeletion": True}
    metadata = copied | {"name": name, "namespace": meta["namespace"], "ownerReferences": [owner]}

    least = max(1, predictor.get("minReplicas", 1))
    deployment = {
        "replicas": scale or 1,
        "selector": {"matchLabels": selector},
        "strategy": predictor.get("deploymentStrategy", {}),
        "progressDeadlineSeconds": 600,
        "template": {"metadata": copied, "spec": pod},
    }
    service = {"selector": selector, "ports": [{"name": "http", "port": 80, "targetPort": port}]}
    autoscaler = {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name},
        "minReplicas": least,
        "maxReplicas": max(least, predictor.get("maxReplicas", 0)),
    }
    return [
        {"kind": "Deployment", "metadata": metadata, "spec": deployment},
        {"kind": "Service", "metadata": metadata, "spec": service},
        # With the class keda, KEDA makes one like it.
        {"kind": "HorizontalPodAutoscaler", "metadata": metadata, "spec": autoscaler},
    ]


def _add_defaults(server):
    server["name"] = "kserve-container"
    port = server.get("ports", [{"containerPort": 8080}])[0]["containerPort"]
    server.setdefault("readinessProbe", {"tcpSocket": {"port": port}})
    # KServe fills in each side alone, so a request above its default limit makes an invalid Deployment.
    resources = server.setdefault("resources", {})
    for side in ("requests", "limits"):
        resources[side] = DEFAULT_RESOURCES | resources.get(side, {})
    return port
