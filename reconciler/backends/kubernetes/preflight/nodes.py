"""Checks that there are nodes on which a workload of each kind of GPU could be scheduled."""

from collections.abc import Callable, Iterator

from reconciler.backends.kubernetes.client.api import Api
from reconciler.backends.kubernetes.client.kinds import Kind
from reconciler.backends.kubernetes.diagnosis.crashes import MIN_DRIVER
from reconciler.backends.kubernetes.diagnosis.pods import condition
from reconciler.backends.kubernetes.labels import dig, name_of
from reconciler.backends.kubernetes.preflight.access import may, unreadable
from reconciler.backends.kubernetes.rendering.planner import PRODUCT_LABEL, KubernetesPlanner
from reconciler.backends.preflight import Check, Verdict
from reconciler.core.types.plans import Document
from reconciler.spec.defaults import build_settings

NODES = Kind("", "v1", "nodes", namespaced=False)
_DRIVER_LABELS = ("nvidia.com/cuda.driver.major", "nvidia.com/cuda.driver-version.major")


def examine(cluster: Api, planner: KubernetesPlanner, server_pod: Callable[[str | None], Document]) -> Iterator[Check]:
    """Checks the nodes for each kind of GPU, and the GPU budget against their total.

    `server_pod` renders a server's pod for a kind of GPU, since a template may change its node selector and
    tolerations.
    """
    settings = planner.settings.kubernetes
    nodes = cluster.list(NODES) if may(cluster, "list", NODES) else None
    usable: dict[tuple[str, str], int] = {}
    kinds: list[str | None] = [kind.name for kind in settings.gpus]
    for kind in kinds or [None]:
        name, resource, pod = f"gpus {kind or ''}".strip(), planner.gpus(kind).resource, server_pod(kind)
        if nodes is None:
            selector = f" -l {_selector(pod)}" if pod.get("nodeSelector") else ""
            yield Check(name, *unreadable(f"kubectl describe nodes{selector}"))
            continue
        verdict, counts = _room(nodes, pod, resource)
        usable |= {(node, resource): count for node, count in counts.items()}
        yield Check(name, *verdict)
    if nvidia := {node for node, resource in usable if resource.startswith("nvidia.com/")}:
        yield Check(
            "gpu driver", *_driver([each for each in nodes or () if name_of(each) in nvidia], settings.images.vllm)
        )
    if usable:
        yield Check("gpu budget", *_budget(settings.gpu_budget, sum(usable.values())))


def _room(nodes: list[Document], pod: Document, resource: str) -> tuple[Verdict, dict[str, int]]:
    wanted = dict(pod.get("nodeSelector") or {})
    chosen = [node for node in nodes if all(dig(node, "metadata", "labels", k) == v for k, v in wanted.items())]
    if wanted and not chosen:
        products = sorted({product for node in nodes if (product := dig(node, "metadata", "labels", PRODUCT_LABEL))})
        advice = f"The nodes have {', '.join(products)}" if products else "Turn GPU feature discovery on"
        return ("fail", f"no node has {_selector(pod)}. {advice}. Add a node, or mend kubernetes.gpus."), {}
    if not (fitted := [node for node in chosen if _count(node, resource)]):
        where = f" with {_selector(pod)}" if wanted else ""
        return ("fail", f"no node{where} offers {resource}. Install the GPUs' device plugin."), {}
    obstacles = {name_of(node): _obstacle(node, pod) for node in fitted}
    counts = {name_of(node): _count(node, resource) for node in fitted if not obstacles[name_of(node)]}
    if not counts:
        node, obstacle = min(obstacles.items())
        return ("fail", f"no node that offers {resource} takes our pods: {node} {obstacle}"), {}
    where = f"{len(counts)} node{'s' * (len(counts) > 1)}"
    return ("ok", f"{sum(counts.values())} of {resource} on {where}, at most {max(counts.values())} on one"), counts


def _obstacle(node: Document, pod: Document) -> str:
    if dig(node, "spec", "unschedulable"):
        return f"is cordoned. Run: kubectl uncordon {name_of(node)}"
    if not condition(node, "Ready", "True"):
        return f"is not ready. See: kubectl describe node {name_of(node)}"
    for taint in dig(node, "spec", "taints") or ():
        tolerated = any(_tolerates(toleration, taint) for toleration in pod.get("tolerations") or ())
        if taint["effect"] != "PreferNoSchedule" and not tolerated:
            return f"has the taint {taint['key']}. Add a toleration in a patch of the server's template."
    return ""


def _tolerates(toleration: Document, taint: Document) -> bool:
    return all(dig(toleration, part) in (None, "", taint[part]) for part in ("key", "effect")) and (
        dig(toleration, "operator") == "Exists" or (dig(toleration, "value") or "") == taint.get("value", "")
    )


def _driver(nodes: list[Document], image: str) -> Verdict:
    """GPU feature discovery labels a node with its driver's version. Another image than vLLM's own may need less."""
    labelled = ((name_of(node), dig(node, "metadata", "labels", key)) for node in nodes for key in _DRIVER_LABELS)
    versions = {name: int(version) for name, version in labelled if version and version.isdecimal()}
    if not versions:
        return "skipped", f"no node is labelled with its driver. Check with nvidia-smi that it is {MIN_DRIVER} or later"
    if not (old := sorted(name for name, version in versions.items() if version < MIN_DRIVER)):
        return "ok", f"the oldest is {min(versions.values())}, and vLLM's image needs {MIN_DRIVER}"
    found = f"{old[0]} has driver {versions[old[0]]}" + f", and {len(old) - 1} more are too old" * (len(old) > 1)
    if image == build_settings({}).kubernetes.images.vllm:
        advice = "Upgrade it, or set kubernetes.images.vllm to a build for an older CUDA."
        return "fail", f"{found}. {image} needs {MIN_DRIVER} or later. {advice}"
    return "warn", f"{found}. If {image} is built for CUDA 13, it needs {MIN_DRIVER} or later."


def _budget(budget: int | None, total: int) -> Verdict:
    have = f"the nodes have {total}"
    if budget is None:
        return "ok", f"none is set, and {have}; a model that finds no free GPU waits as Unschedulable"
    if budget > total:
        return "warn", f"it is {budget}, but {have}. Unless they scale, lower kubernetes.gpu_budget."
    if budget == 0:
        return "warn", "it is 0, so no model can start. Raise kubernetes.gpu_budget."
    return "ok", f"it is {budget}, and {have}"


def _count(node: Document, resource: str) -> int:
    # The count is a Kubernetes quantity, which the API server writes as 1k from a thousand on.
    return int(str(dig(node, "status", "allocatable", resource) or 0).replace("k", "000").replace("M", "000000"))


def _selector(pod: Document) -> str:
    return ",".join(f"{key}={value}" for key, value in dict(pod["nodeSelector"]).items())
