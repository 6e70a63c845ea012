"""The fleet's Services, by list and watch."""

import time
from collections.abc import Mapping
from threading import Lock

from reconciler.backends.addresses import Route
from reconciler.backends.kubernetes import labels
from reconciler.backends.kubernetes.client.api import SERVICES, Api
from reconciler.core.names import address_name
from reconciler.core.types.plans import Document
from reconciler.core.types.world import Promotion

RECHECK_SECONDS = 1


class ClusterAddresses:
    def __init__(self, namespace: str, fleet: str) -> None:
        self.routes: Mapping[str, Route] = {}
        self._api, self._fleet = Api(namespace), fleet
        self._labels = f"{labels.FLEET}={fleet},!{labels.PREDICTOR}"
        self._watched_until: int | None = None
        self._changing = Lock()
        self._versions: dict[str, int] = {}
        self._rechecked: dict[str, float] = {}

    def read(self) -> None:
        pages = list(self._api.pages(SERVICES, labels=self._labels))
        listed = {self._take(service) for page in pages for service in page.get("items") or ()}
        with self._changing:
            self.routes = {id: route for id, route in self.routes.items() if id in listed}
            self._versions = {id: version for id, version in self._versions.items() if id in listed}
        self._watched_until = _version(pages[0])

    def recheck(self, id: str) -> None:
        """A watch can fall silent. This is rationed, so that a model that is down does not flood the API server."""
        if (now := time.monotonic()) >= self._rechecked.get(id, 0) + RECHECK_SECONDS:
            self._rechecked[id] = now
            if service := self._api.get(SERVICES, address_name(self._fleet, id), RECHECK_SECONDS):
                self._take(service)

    def follow(self) -> None:
        if self._watched_until is None:
            self._versions = {}  # a restored etcd counts from an earlier version
            self.read()
        version, self._watched_until = self._watched_until or 0, None
        for change, service in self._api.watch(SERVICES, self._labels, version):
            version = _version(service)
            if change != "BOOKMARK":
                self._take(service, deleted=change == "DELETED")
        self._watched_until = version

    def close(self) -> None:
        self._api.close()

    def _take(self, service: Document, deleted: bool = False) -> str | None:
        """People copy manifests, so a Service is an address only under the name that its annotation leads to."""
        id = labels.annotation(service, labels.SUBMISSION)
        if labels.name_of(service) != address_name(self._fleet, id):
            return None
        promotion = labels.decoded(service, labels.PROMOTION, Promotion)
        with self._changing:
            if _version(service) < self._versions.get(id, 0):
                return id
            self._versions[id] = _version(service)
            if deleted:
                self.routes = {other: route for other, route in self.routes.items() if other != id}
            elif promotion and promotion.submission.id == id:  # a damaged one keeps its route until the loop mends it
                url = f"http://{promotion.plan.name}-predictor.{self._api.namespace}.svc.cluster.local"
                self.routes = {**self.routes, id: Route(promotion, url)}
        return id


def _version(document: Document) -> int:
    return int(document["metadata"]["resourceVersion"])
