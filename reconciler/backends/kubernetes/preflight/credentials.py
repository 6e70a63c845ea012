"""Checks the Secrets and the ServiceAccount that the settings name. No value of a Secret goes into a message."""

import base64
from collections.abc import Callable, Iterator
from functools import partial

from reconciler.backends.kubernetes.client.api import Api
from reconciler.backends.kubernetes.client.kinds import Kind
from reconciler.backends.kubernetes.labels import annotation, name_of
from reconciler.backends.kubernetes.preflight.access import SERVICE_ACCOUNTS, may, unreadable
from reconciler.backends.preflight import Check, Verdict, checked
from reconciler.core.types.plans import Document
from reconciler.spec.settings import KubernetesSettings

SECRETS = Kind("", "v1", "secrets")
_ENDPOINT, _HTTPS = "serving.kserve.io/s3-endpoint", "serving.kserve.io/s3-usehttps"


def examine(cluster: Api, settings: KubernetesSettings) -> Iterator[Check]:
    s3, hub, account = settings.secrets.s3, settings.secrets.hub, settings.service_account
    for_kserve = settings.workload == "inferenceservice"
    if s3:
        yield checked(
            "s3 secret", lambda: _named(cluster, SECRETS, s3, "secrets.s3", partial(_s3, for_kserve=for_kserve))
        )
    elif not account:
        advice = "Unless their nodes' identity will do, set kubernetes.secrets.s3 or kubernetes.service_account."
        yield Check("s3 secret", "warn", f"the settings give pods no credentials for the store. {advice}")
    if hub:
        yield checked("hub secret", lambda: _named(cluster, SECRETS, hub, "secrets.hub", _hub))
    if account:
        yield checked("service account", lambda: _named(cluster, SERVICE_ACCOUNTS, account, "service_account", _exists))


def _named(cluster: Api, kind: Kind, name: str, setting: str, judge: Callable[[Document], Verdict]) -> Verdict:
    noun = kind.plural.removesuffix("s")
    if not may(cluster, "get", kind, name):
        return unreadable(f"kubectl -n {cluster.namespace} describe {noun} {name}")
    if (found := cluster.get(kind, name)) is None:
        return "fail", f'there is no {noun} "{name}" in {cluster.namespace}. Create it, or mend kubernetes.{setting}.'
    return judge(found)


def _exists(account: Document) -> Verdict:
    return "ok", f"{name_of(account)} exists"


def _hub(secret: Document) -> Verdict:
    return _holds(secret, "HF_TOKEN")


def _s3(secret: Document, for_kserve: bool) -> Verdict:
    """Checks the S3 Secret's keys, and that its two endpoints agree.

    A pack job reads the endpoint from a key, and KServe reads it from the annotations.
    """
    name, url, noted = name_of(secret), _value(secret, "AWS_ENDPOINT_URL"), annotation(secret, _ENDPOINT)
    keys = _holds(secret, "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", *["AWS_ENDPOINT_URL"] * bool(url or noted))
    if keys[0] != "ok" or not url:
        return keys
    scheme, _, host = url.rstrip("/").partition("://")
    if scheme not in ("http", "https"):
        return "fail", f"AWS_ENDPOINT_URL in {name} has no scheme. Start it with https:// or http://."
    if not for_kserve:
        return keys
    mend = f"kubectl -n {secret['metadata']['namespace']} annotate --overwrite secret {name} "
    mend += f"{_ENDPOINT}=HOST:PORT {_HTTPS}={int(scheme == 'https')}"
    if not noted:
        return "fail", f"{name} sets AWS_ENDPOINT_URL, which KServe does not read. Run: {mend}"
    if "://" in noted:
        return "fail", f"the annotation {_ENDPOINT} of {name} must have no scheme. Run: {mend}"
    if (annotation(secret, _HTTPS) == "0") != (scheme == "http"):
        return "fail", f"{name} gives KServe and the pack jobs different schemes. Run: {mend}"
    if noted.rstrip("/") != host:
        return "warn", f"{name} gives KServe and the pack jobs different endpoints. Unless they are one store: {mend}"
    return "ok", f"{keys[1]}, and KServe's annotations agree"


def _holds(secret: Document, *keys: str) -> Verdict:
    name = name_of(secret)
    if missing := [key for key in keys if not _value(secret, key)]:
        return "fail", f"{name} lacks {', '.join(missing)}. Create it again with that."
    if padded := [key for key in keys if _value(secret, key) != _value(secret, key).strip()]:
        return "fail", f"{name} has a space or line break around {', '.join(padded)}. Create it again without."
    return "ok", f"{name} has {', '.join(keys)}"


def _value(secret: Document, key: str) -> str:
    return base64.b64decode(secret.get("data", {}).get(key) or "").decode(errors="replace")
