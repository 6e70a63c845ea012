"""Checks that the cluster has what autoscaling needs, and says what it will follow."""

from reconciler.backends.kubernetes.client import kinds
from reconciler.backends.kubernetes.client.api import Api
from reconciler.backends.kubernetes.client.kinds import Kind
from reconciler.backends.preflight import Verdict
from reconciler.spec.settings import KubernetesSettings

_POD_METRICS = Kind("metrics.k8s.io", "v1beta1", "pods")


def examine(cluster: Api, settings: KubernetesSettings, is_used: bool) -> Verdict:
    """`is_used` says that some submission has `max_replicas` above `replicas`."""
    if settings.autoscaler == "keda":
        if not cluster.serves(kinds.SCALED_OBJECTS):
            return "fail", "there is no CRD scaledobjects.keda.sh. Install KEDA, or set kubernetes.autoscaler: hpa."
        target, url = settings.keda.target_requests, settings.keda.prometheus_url
        return "ok", f"KEDA aims at {target} running and waiting requests a replica, if {url} scrapes the servers"
    follows = "max_replicas follows CPU, which says little of a GPU's load"
    if not is_used:
        return "ok", f"no submission autoscales. With kubernetes.autoscaler: hpa, {follows}"
    needs = "" if cluster.serves(_POD_METRICS) else ", and needs metrics-server, which is missing"
    return "warn", f"{follows}{needs}. To follow vLLM's requests, set kubernetes.autoscaler: keda."
