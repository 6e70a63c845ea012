"""A thin client for the Kubernetes API server, which uses plain documents and turns errors into faults."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import urllib3
import yaml
from kubernetes import client, config

from reconciler.backends.kubernetes.client.kinds import INFERENCE_SERVICES, PODS, SCALED_OBJECTS, Kind
from reconciler.core.types.plans import Document
from reconciler.faults import Outage, Terminal

CONNECT_SECONDS = 3
READ_SECONDS = 30
# The server ends a watch after this long, which is how a quiet watch is told from a dead connection.
WATCH_SECONDS = 10
SILENCE_SECONDS = WATCH_SECONDS + 5
PAGE_SIZE = 200
_BAD_OBJECT = ("failed to create typed patch object", "field not declared in schema")


class Conflict(Outage):
    """HTTP 409: someone else wrote the object first."""


class NotFound(Outage):
    """HTTP 404: the object, its namespace or its resource type does not exist."""


class CrdMissing(NotFound):
    """The cluster does not have the resource type, and so has no object of it."""


class Api:
    """A connection to the API server, for one namespace.

    It uses the kubeconfig in KUBECONFIG if that is set. Otherwise it uses the pod's ServiceAccount in a pod, and
    ~/.kube/config elsewhere.
    """

    def __init__(self, namespace: str) -> None:
        self.namespace = namespace
        self._client = client.ApiClient(_configuration())
        self.host: str = self._client.configuration.host

    def close(self) -> None:
        self._client.close()

    def list(self, kind: Kind, *, labels: str = "", fields: str = "") -> list[Document]:
        return [item for page in self.pages(kind, labels=labels, fields=fields) for item in page.get("items") or ()]

    def pages(
        self, kind: Kind, *, labels: str = "", fields: str = "", seconds: float = READ_SECONDS
    ) -> Iterator[Document]:
        query = {"labelSelector": labels, "fieldSelector": fields, "limit": PAGE_SIZE}
        yield (page := self.request("GET", kind, query=query, seconds=seconds))
        while rest := page["metadata"].get("continue"):
            yield (page := self.request("GET", kind, query=query | {"continue": rest}, seconds=seconds))

    def get(self, kind: Kind, name: str, seconds: float = READ_SECONDS) -> Document | None:
        try:
            return self.request("GET", kind, name, seconds=seconds)
        except NotFound:
            return None

    def serves(self, kind: Kind) -> bool:
        group = self.get(Kind(kind.group, kind.version, "", namespaced=False), "") or {}
        return any(resource["name"] == kind.plural for resource in group.get("resources", ()))

    def apply(self, kind: Kind, document: Document, manager: str, *, dry_run: bool = False) -> Document:
        """Applies a manifest with server-side apply, forcing conflicts in favour of `manager`."""
        query = {"fieldManager": manager, "force": "true", "dryRun": "All" if dry_run else ""}
        name, media = document["metadata"]["name"], "application/apply-patch+yaml"
        # The server reads the body as YAML, which accepts JSON except for its surrogate pairs.
        body = re.sub("[^ -~]", lambda found: f"\\U{ord(found[0]):08x}", json.dumps(document, ensure_ascii=False))
        return self.request("PATCH", kind, name, query=query, body=body.encode(), media=media)

    def delete(self, kind: Kind, live: Document, propagation: str = "Background") -> None:
        """Deletes exactly this object, by its UID. A newer object with the same name is left alone."""
        body = {"propagationPolicy": propagation, "preconditions": {"uid": live["metadata"]["uid"]}}
        try:
            self.request("DELETE", kind, live["metadata"]["name"], body=body)
        except (NotFound, Conflict):
            return

    def log(
        self,
        pod: str,
        container: str,
        lines: int | None,
        *,
        previous: bool = False,
        timestamps: bool = False,
        since: str = "",
    ) -> str:
        query = {"container": container, "tailLines": lines or "", "sinceTime": since, "limitBytes": 2**22}
        query |= {"previous": str(previous).lower(), "timestamps": str(timestamps).lower()}
        with self._response("GET", PODS, f"{pod}/log", query, seconds=5) as response:
            return response.data.decode(errors="replace")

    def watch(self, kind: Kind, labels: str, since: int) -> Iterator[tuple[str, Document]]:
        """Yields each change after the resource version `since`.

        It returns only if the server ends the watch cleanly, and otherwise raises.
        """
        query = {"labelSelector": labels, "watch": "true", "resourceVersion": since, "allowWatchBookmarks": "true"}
        query["timeoutSeconds"] = WATCH_SECONDS
        with self._response("GET", kind, "", query, seconds=SILENCE_SECONDS) as response, closing(response):
            rest = b""
            for chunk in response.stream():
                *lines, rest = (rest + chunk).split(b"\n")
                for event in map(self._parsed, lines):
                    if event["type"] == "ERROR":
                        raise self._unreachable(f"it ended a watch: {event['object'].get('message')}")
                    yield event["type"], event["object"]
            if rest:
                raise self._unreachable("a watch broke off")

    def request(
        self,
        method: str,
        kind: Kind,
        name: str = "",
        *,
        query: Mapping[str, object] | None = None,
        body: Document | bytes | None = None,
        media: str = "application/json",
        seconds: float = READ_SECONDS,
    ) -> Document:
        with self._response(method, kind, name, query or {}, body, media, seconds) as response:
            return self._parsed(response.data)

    def _parsed(self, data: bytes) -> Document:
        try:
            return msgspec.json.decode(data, type=Document)
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise self._unreachable("its answer is not JSON") from None

    @contextmanager
    def _response(
        self,
        method: str,
        kind: Kind,
        name: str,
        query: Mapping[str, object],
        body: Document | bytes | None = None,
        media: str = "application/json",
        seconds: float = READ_SECONDS,
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        root = f"apis/{kind.group}" if kind.group else "api"
        scope = f"namespaces/{self.namespace}" if kind.namespaced else ""
        path = "/" + "/".join(filter(None, (root, kind.version, scope, kind.plural, name)))
        pairs = [(key, value) for key, value in query.items() if value != ""]
        headers = {"Accept": "application/json, */*", "Content-Type": media}
        try:
            _, url, headers, *_ = self._client.param_serialize(
                method, path, query_params=pairs, header_params=headers, auth_settings=["BearerToken"]
            )
            timeout = (min(CONNECT_SECONDS, seconds), seconds)
            response = self._client.call_api(method, url, headers, body, _request_timeout=timeout).response
            if response.status >= 400:
                raise self._refusal(kind, response.status, response.data)
            yield response
        except (urllib3.exceptions.HTTPError, client.ApiException, OSError) as error:
            cause = " ".join(str(getattr(error, "reason", None) or error).split())
            raise self._unreachable(cause.rpartition(">: ")[2]) from None

    def _unreachable(self, cause: str) -> Outage:
        return Outage("ClusterUnreachable", f"cannot reach the cluster at {self.host}: {cause}")

    def _refusal(self, kind: Kind, status: int, data: bytes) -> Outage | Terminal:
        answer: Any
        try:
            answer = json.loads(data)
            said = answer["message"]
        except (ValueError, KeyError, TypeError):
            answer, said = {}, data.decode(errors="replace").strip()[:300]
        cluster = f"the cluster at {self.host}"
        if status == 401:
            return Outage("ClusterRefused", f"{cluster} does not accept our credentials. Renew the kubeconfig.")
        if status == 403 and "exceeded quota" in said:
            return Outage("OverQuota", f"{said}. Raise the ResourceQuota of the namespace {self.namespace}.")
        if status == 403 and "denied" not in said:
            return Outage("ClusterRefused", f"{cluster} refuses: {said}. `reconciler doctor` says how to mend it.")
        if status == 404 and (answer.get("details") or {}).get("kind") == "namespaces":
            advice = "Create it, or mend kubernetes.namespace."
            return NotFound("NamespaceMissing", f'{cluster} has no namespace "{self.namespace}". {advice}')
        if status == 404 and kind == INFERENCE_SERVICES and not answer.get("details"):
            advice = "Install KServe, or set kubernetes.workload: deployment."
            return CrdMissing("KServeMissing", f"{cluster} has no InferenceService CRD. {advice}")
        if status == 404 and kind == SCALED_OBJECTS and not answer.get("details"):
            advice = "Install KEDA, or set kubernetes.autoscaler: hpa."
            return CrdMissing("KedaMissing", f"{cluster} has no ScaledObject CRD. {advice}")
        if status == 404:
            return NotFound("ClusterRefused", f"{cluster}: {said}")
        if status == 409:
            return Conflict("ClusterConflict", f"{cluster}: {said}")
        # An unknown field comes back as HTTP 500, but is as terminal as a 422.
        if status in (400, 403, 413, 422) or any(words in said for words in _BAD_OBJECT):
            return Terminal("ManifestRefused", f"The cluster refuses it: {said[:1500]}. Mend the settings or template.")
        return Outage("ClusterUnavailable", f"{cluster} answers HTTP {status}: {said}")


@cache
def model_fields(name: str) -> Mapping[str, str] | None:
    """The fields of one of the API's types, such as V1PodSpec, each with the name of its own type."""
    model = getattr(client, name, None) if name[:1].isupper() else None
    if not (types := getattr(model, "openapi_types", None)):
        return None
    return {field: types[attribute] for attribute, field in getattr(model, "attribute_map", {}).items()}


def _configuration() -> client.Configuration:
    configuration = client.Configuration(retries=urllib3.Retry(1, status=0, respect_retry_after_header=False))
    kubeconfig = os.environ.get("KUBECONFIG")
    try:
        if not kubeconfig and "KUBERNETES_SERVICE_HOST" in os.environ:
            config.load_incluster_config(configuration)
        else:
            kubeconfig = kubeconfig or str(Path.home() / ".kube/config")
            config.load_kube_config(kubeconfig, client_configuration=configuration, persist_config=False)
    except (config.ConfigException, yaml.YAMLError, OSError, ValueError, TypeError, AttributeError) as error:
        source = f"the kubeconfig {kubeconfig}" if kubeconfig else "the pod's ServiceAccount"
        cause = str(error).partition("\n")[0].rstrip(".")
        raise Outage("NoCluster", f"{source} gives no cluster: {cause}. Set KUBECONFIG to one that does.") from None
    configuration.connection_pool_maxsize = 16
    return configuration
