"""Reads the gateway's targets from the annotations of a fleet's Services."""

from collections.abc import Mapping
from contextlib import suppress
from threading import Event, Lock

from reconciler.backends.addresses import Target, read_promotion, read_split
from reconciler.backends.kubernetes import labels
from reconciler.backends.kubernetes.client.api import Api
from reconciler.backends.kubernetes.client.informer import Informer
from reconciler.backends.kubernetes.client.kinds import SERVICES
from reconciler.backends.kubernetes.drivers.driver import service_name
from reconciler.backends.kubernetes.routes import route_in
from reconciler.backends.kubernetes.sleeps import note_in, note_name, sleeper_in
from reconciler.core.names import address_name
from reconciler.core.types.plans import Document
from reconciler.core.types.routes import Split
from reconciler.core.types.sleep import Sleep
from reconciler.faults import CannotRun

# Only a read notices that the watch has fallen silent, so there is one this often even if nothing changes.
POLL_SECONDS = 1


class ClusterAddresses:
    """The targets of a fleet on a cluster, which an informer on its Services keeps current."""

    def __init__(self, cluster: Api, fleet: str) -> None:
        self.targets: Mapping[str, Target] = {}
        self.splits: Mapping[str, Split] = {}
        self.sleeps: Mapping[str, Sleep] = {}
        self._api, self._fleet = cluster, fleet
        self._changed, self._updating = Event(), Lock()
        self._decoded: dict[str, tuple[Document, Target | Split | Sleep | None]] = {}
        # Without the Services that KServe makes.
        self._informer = Informer(cluster, SERVICES, f"{labels.FLEET}={fleet},!{labels.PREDICTOR}")
        self._informer.follow(self._changed.set)

    def read(self) -> None:
        self._informer.read()
        self._update()

    def recheck(self, id: str) -> None:
        names = [address_name(self._fleet, id)]
        if (target := self.targets.get(id)) and target.submission.serving.may_sleep:
            names.append(note_name(self._fleet, target.workload))
        if sum(map(self._informer.refresh, names)):
            self._update()

    def follow(self) -> None:
        self._changed.wait(POLL_SECONDS)
        self._changed.clear()
        self.read()

    def close(self) -> None:
        self._informer.close()
        self._api.close()

    def _update(self) -> None:
        """Rebuilds the targets from the informer's cache, decoding only the Services that have changed."""
        with self._updating:
            decoded = {}
            for service in self._informer.last_known():
                known = self._decoded.get(name := labels.name_of(service))
                decoded[name] = known if known and known[0] is service else (service, self._content(service))
            self._decoded = decoded
            self.targets = {each.id: each for _, each in decoded.values() if isinstance(each, Target)}
            self.splits = {each.name: each for _, each in decoded.values() if isinstance(each, Split)}
            self.sleeps = {each.workload: each for _, each in decoded.values() if isinstance(each, Sleep)}

    def _content(self, service: Document) -> Target | Split | Sleep | None:
        if workload := sleeper_in(self._fleet, service):
            return note_in(workload, service)
        return self._split(service) or self._target(service)

    def _split(self, service: Document) -> Split | None:
        if (name := route_in(self._fleet, service)) is None:
            return None
        with suppress(CannotRun):
            if split := read_split(name, labels.annotation(service, labels.SPLIT)):
                return split
        return self.splits.get(name)

    def _target(self, service: Document) -> Target | None:
        id = labels.annotation(service, labels.SUBMISSION)
        # People copy manifests, so a Service is an address only under the name that its annotation leads to.
        if labels.name_of(service) != address_name(self._fleet, id):
            return None
        promotion = None
        with suppress(CannotRun):
            promotion = read_promotion(id, labels.annotation(service, labels.PROMOTION))
        if promotion is None:
            return self.targets.get(id)  # a damaged address keeps its target until the controller mends it
        return Target(promotion, f"http://{service_name(promotion.plan.name)}.{self._api.namespace}.svc.cluster.local")
