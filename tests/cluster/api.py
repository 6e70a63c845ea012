"""Small JSON calls to the API server, by kind."""

import json
import ssl
from contextlib import contextmanager

import httpx

GROUPS = {
    "api/v1": "ConfigMap Event Namespace Node Pod ResourceQuota LimitRange Secret Service ServiceAccount",
    "apis/admissionregistration.k8s.io/v1": "MutatingWebhookConfiguration",
    "apis/apiextensions.k8s.io/v1": "CustomResourceDefinition",
    "apis/apps/v1": "Deployment ReplicaSet",
    "apis/autoscaling/v2": "HorizontalPodAutoscaler",
    "apis/batch/v1": "Job",
    "apis/coordination.k8s.io/v1": "Lease",
    "apis/policy/v1": "PodDisruptionBudget",
    "apis/rbac.authorization.k8s.io/v1": "Role RoleBinding ClusterRole ClusterRoleBinding",
    "apis/serving.kserve.io/v1beta1": "InferenceService",
}
PREFIXES = {kind: prefix for prefix, kinds in GROUPS.items() for kind in kinds.split()}


class ApiError(Exception):
    def __init__(self, code, message):
        super().__init__(f"{code}: {message}")
        self.code, self.message = code, message


def path(kind, namespace=None, *rest):
    return "/".join(["", PREFIXES[kind], *(["namespaces", namespace] if namespace else []), f"{kind.lower()}s", *rest])


class Api:
    """A namespace of None means the whole cluster."""

    def connect(self, url, certificate, token):
        self.http = httpx.Client(
            base_url=url,
            verify=ssl.create_default_context(cafile=certificate),
            headers={"Authorization": f"Bearer {token}"},
            trust_env=False,
            timeout=60,
        )

    def get(self, kind, namespace, name):
        return self.call("GET", path(kind, namespace, name), absent=True)

    def list(self, kind, namespace, labels=""):
        return self.call("GET", path(kind, namespace), params={"labelSelector": labels})["items"]

    def create(self, namespace, doc):
        version = PREFIXES[doc["kind"]].split("/", 1)[1]
        body = {"apiVersion": version} | doc
        return self.call("POST", path(doc["kind"], namespace), json=body, params={"fieldValidation": "Strict"})

    def patch(self, kind, namespace, name, merge_patch, status=False):
        where = path(kind, namespace, name, *(["status"] if status else []))
        return self.call("PATCH", where, json=merge_patch, headers={"Content-Type": "application/merge-patch+json"})

    def replace(self, kind, doc, status=False):
        meta = doc["metadata"]
        where = path(kind, meta.get("namespace"), meta["name"], *(["status"] if status else []))
        return self.call("PUT", where, json=doc)

    def delete(self, kind, namespace, name=None, **options):
        """Without a name, all of the kind. What is absent counts as deleted. `options` are DeleteOptions."""
        where = path(kind, namespace, *([name] if name else []))
        self.call("DELETE", where, absent=True, json={"propagationPolicy": "Background"} | options)

    def logs(self, namespace, pod, **query):
        """`query` takes container, previous and tailLines."""
        return _checked(self.http.get(path("Pod", namespace, pod, "log"), params=query)).text

    @contextmanager
    def watch(self, kind, version):
        query = {"watch": True, "resourceVersion": version}
        with self.http.stream("GET", path(kind), params=query, timeout=None) as reply:
            yield map(json.loads, _lines(_checked(reply)))

    def call(self, method, where, absent=False, **options):
        reply = self.http.request(method, where, **options)
        return None if absent and reply.status_code == 404 else _checked(reply).json()


def _lines(reply):
    """httpx's own also end at separators that JSON allows within a text."""
    rest = b""
    for chunk in reply.iter_bytes():
        *whole, rest = (rest + chunk).split(b"\n")
        yield from whole


def _checked(reply):
    if reply.is_error:
        reply.read()
        is_json = reply.headers.get("Content-Type") == "application/json"
        raise ApiError(reply.status_code, reply.json().get("message") if is_json else reply.text)
    return reply
