"""Checks that the caller and the controller have the RBAC permissions that the backend needs."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from reconciler.backends.kubernetes.client import kinds
from reconciler.backends.kubernetes.client.api import Api
from reconciler.backends.kubernetes.client.kinds import Kind
from reconciler.backends.preflight import Verdict
from reconciler.core.types.plans import Document

CONTROLLER = "reconciler"
SERVICE_ACCOUNTS = Kind("", "v1", "serviceaccounts")
_OWN_REVIEWS = Kind("authorization.k8s.io", "v1", "selfsubjectaccessreviews", namespaced=False)
_REVIEWS = Kind("authorization.k8s.io", "v1", "localsubjectaccessreviews")
_OWNING = ("get", "list", "watch", "create", "patch", "delete")

# A test keeps this equal to manifests/install/role.yaml.
NEEDED = {
    kinds.INFERENCE_SERVICES: _OWNING,
    kinds.JOBS: _OWNING,
    kinds.SERVICES: _OWNING,
    kinds.DEPLOYMENTS: _OWNING,
    kinds.DISRUPTION_BUDGETS: _OWNING,
    kinds.AUTOSCALERS: _OWNING,
    kinds.SCALED_OBJECTS: _OWNING,
    kinds.PODS: ("list", "watch"),
    replace(kinds.PODS, plural="pods/log"): ("get",),
    kinds.EVENTS: ("list", "create"),
    kinds.LEASES: ("get", "create", "update"),
}


def may(cluster: Api, verb: str, kind: Kind, name: str = "", *, subject: Document | None = None) -> bool:
    """Whether the caller, or `subject` if one is given, is allowed to do `verb` on the resource."""
    resource, _, subresource = kind.plural.partition("/")
    attributes = {"verb": verb, "group": kind.group, "resource": resource, "subresource": subresource, "name": name}
    # A request for one Namespace counts as made inside it.
    attributes["namespace"] = cluster.namespace if kind.namespaced or resource == "namespaces" else ""
    review = {"spec": {"resourceAttributes": attributes} | (subject or {})}
    return bool(cluster.request("POST", _REVIEWS if subject else _OWN_REVIEWS, body=review)["status"]["allowed"])


def unreadable(command: str) -> Verdict:
    """The verdict for a check that the caller may not make, with the command that an admin can run instead."""
    return "skipped", f"not ours to read. An admin can run: {command}"


def of_caller(cluster: Api) -> Verdict:
    """Checks the permissions of the current credentials."""
    bind = f"kubectl -n {cluster.namespace} create rolebinding NAME --role {CONTROLLER} --user USER"
    advice = f"{_apply_role(cluster)}. Unless the caller is the controller, also: {bind}"
    return _verdict(cluster, "the caller", partial(may, cluster), advice)


def of_controller(cluster: Api) -> Verdict:
    """Checks the permissions of the controller's ServiceAccount."""
    namespace = cluster.namespace
    user = f"system:serviceaccount:{namespace}:{CONTROLLER}"
    if not (may(cluster, "create", _REVIEWS) and may(cluster, "get", SERVICE_ACCOUNTS, CONTROLLER)):
        return unreadable(f"kubectl -n {namespace} auth can-i --list --as {user}")
    if cluster.get(SERVICE_ACCOUNTS, CONTROLLER) is None:
        return "skipped", f"there is no ServiceAccount {CONTROLLER} yet. The chart makes it."
    groups = ["system:authenticated", "system:serviceaccounts", f"system:serviceaccounts:{namespace}"]
    allowed = partial(may, cluster, subject={"user": user, "groups": groups})
    return _verdict(cluster, f"the ServiceAccount {CONTROLLER}", allowed, _apply_role(cluster))


def _apply_role(cluster: Api) -> str:
    return f"An admin can run: kubectl -n {cluster.namespace} apply -f manifests/install/role.yaml"


def _verdict(cluster: Api, who: str, allowed: Callable[[str, Kind], bool], advice: str) -> Verdict:
    denied = {kind: [verb for verb in verbs if not allowed(verb, kind)] for kind, verbs in NEEDED.items()}
    if lacking := "; ".join(f"{', '.join(verbs)} {kind.plural}" for kind, verbs in denied.items() if verbs):
        return "fail", f"in {cluster.namespace}, {who} may not {lacking}. {advice}"
    return "ok", f"{who} may do all that the loop does in {cluster.namespace}"
