"""Finds offline what a cluster would refuse in a manifest, and what would keep its server from running."""

import re
from collections.abc import Iterator, Mapping

from reconciler.backends.kubernetes.drivers import driver_of
from reconciler.backends.kubernetes.labels import dig
from reconciler.backends.kubernetes.rendering import manifests
from reconciler.core.types.plans import Document, WorkloadPlan
from reconciler.spec.loading.wording import quoted, suggestion

_NAME = r"[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?"
_KEY = re.compile(rf"([a-z0-9]([a-z0-9.-]{{0,251}}[a-z0-9])?/)?{_NAME}")
_QUANTITY = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?")
_SPECS = {
    "Job": "V1JobSpec",
    "Deployment": "V1DeploymentSpec",
    "Service": "V1ServiceSpec",
    "PodDisruptionBudget": "V1PodDisruptionBudgetSpec",
    "HorizontalPodAutoscaler": "V2HorizontalPodAutoscalerSpec",
    "InferenceService": "InferenceServiceSpec",
}
_SCALARS = {"str": (str, "text, in quotes"), "int": (int, "a whole number"), "bool": (bool, "true or false")}
# What KServe 0.20 has in a predictor beside the fields of a pod. A test compares this with its CRD.
PREDICTOR = dict.fromkeys(
    (
        *("autoScaling", "batcher", "deploymentStrategy", "logger", "storageUris", "workerSpec", "model"),
        *("huggingface", "lightgbm", "onnx", "paddle", "pmml", "pytorch", "sklearn", "tensorflow", "triton", "xgboost"),
    ),
    "object",
)
PREDICTOR |= dict.fromkeys(("annotations", "labels"), "Dict[str, str]")
PREDICTOR |= dict.fromkeys(("name", "scaleMetric", "scaleMetricType", "storageContainerName"), "str")
PREDICTOR |= dict.fromkeys(
    ("canaryTrafficPercent", "containerConcurrency", "maxReplicas", "minReplicas", "scaleTarget", "timeout"), "int"
)
_ADD_A_FLAG = "A patch replaces the whole list. To add a flag, set it in kubernetes.server.args in reconciler.yaml"


def faults_of(manifest: Document) -> Iterator[str]:
    """Unknown fields, values of the wrong type, and illegal labels and quantities."""
    yield from _faults(manifest["metadata"], "V1ObjectMeta", "metadata")
    yield from _faults(manifest["spec"], _SPECS.get(manifest["kind"], "object"), "spec")


def faults_of_server(plan: WorkloadPlan) -> Iterator[str]:
    """What the cluster accepts, but cannot work."""
    pod = driver_of(plan.manifest).pod(plan.manifest)
    if dig(pod, "scaleMetric") in ("concurrency", "rps"):
        advice = "To scale on requests, set kubernetes.autoscaler: keda"
        yield f"KServe's Standard mode has no scaleMetric {dig(pod, 'scaleMetric')}. {advice}"
    for container in manifests.containers(pod):
        # A container with a command of its own may not be vLLM's server at all.
        if (
            container.get("name") in ("kserve-container", "vllm")
            and container.get("image")
            and not container.get("command")
        ):
            words = " ".join(map(str, container.get("args") or ()))
            ports = [str(dig(port, "containerPort")) for port in container.get("ports") or ()]
            listens = (re.findall(r"--port[= ](\d+)", words) or ["8000"])[-1]
            lacking = ["the model's path"] * (not re.search(r"^[^-]|--(model|config)[= ]", words))
            lacking += [f"--port={ports[0]}"] * (bool(ports) and listens not in ports)
            lacking += ["--served-model-name"] * ("--served-model-name" not in words)
            if lacking and "--config" not in words:
                yield f"the args of {container['name']} lack {' and '.join(lacking)}. {_ADD_A_FLAG}"


def faults_of_address(plan: WorkloadPlan) -> Iterator[str]:
    label = driver_of(plan.manifest).pod_label
    if label not in (selector := dig(plan.address, "spec", "selector") or {}) and "app" not in selector:
        yield f"spec.selector lacks {label}, so it misses the server's pods. Write selector: {{{{ selector }}}}"


def _faults(value: object, kind: str, path: str) -> Iterator[str]:
    if value is None:
        return
    if kind in _SCALARS:
        if type(value) is not _SCALARS[kind][0]:
            yield f"{path} must be {_SCALARS[kind][1]}"
    elif kind.startswith("List["):
        if not isinstance(value, list):
            yield f"{path} must be a list"
        for index, item in enumerate(value if isinstance(value, list) else ()):
            yield from _faults(item, kind[5:-1], f"{path}[{index}]")
    elif (fields := {} if kind.startswith("Dict[") else _fields(kind)) is None:
        return
    elif not isinstance(value, dict):
        yield f"{path} must be a section"
    elif kind.startswith("Dict["):
        yield from _entry_faults(value, path)
    else:
        for name, item in value.items():
            if name not in fields:
                yield f"{path} has no field {quoted(name)}{suggestion(name, fields)}"
            else:
                yield from _faults(item, fields[name], f"{path}.{name}")


def _entry_faults(entries: Document, path: str) -> Iterator[str]:
    section = path.rpartition(".")[2]
    are_labels = section in ("labels", "nodeSelector", "matchLabels", "selector")
    for key, value in entries.items():
        if (are_labels or section == "annotations") and not _KEY.fullmatch(key):
            yield f"{path} has the key {quoted(key)}, but a key is a name of up to 63 characters, or prefix/name"
        elif are_labels and not (isinstance(value, str) and re.fullmatch(f"({_NAME})?", value)):
            rule = "up to 63 letters, digits, dots, dashes and underscores, with a letter or digit at each end"
            yield f"{path}.{key} is {quoted(str(value))}, but a label's value is text of {rule}. Use an annotation"
        elif section in ("requests", "limits") and not _QUANTITY.fullmatch(str(value)):
            yield f"{path}.{key} is {quoted(str(value))}, which is no quantity such as 500m or 16Gi"


def _fields(kind: str) -> Mapping[str, str] | None:
    from reconciler.backends.kubernetes.client.api import (
        model_fields,  # slow to import
    )

    if kind == "InferenceServiceSpec":
        return {"predictor": "Predictor", **dict.fromkeys(("transformer", "explainer", "canary"), "object")}
    return {**(model_fields("V1PodSpec") or {}), **PREDICTOR} if kind == "Predictor" else model_fields(kind)
