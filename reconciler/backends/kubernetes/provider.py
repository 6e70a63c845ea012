"""The provider for fleets that run on a Kubernetes cluster.

The client is slow to import, and most commands never call the cluster. So each method imports what it uses.
"""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import closing

from reconciler.backends.addresses import Addresses
from reconciler.backends.preflight import Check, checked_all
from reconciler.backends.provider import EventRecorder, FleetDirectory, LeaderLock, Platform, Provider
from reconciler.core.types.record import Record
from reconciler.core.types.sleep import Sleep
from reconciler.hub import locate_folders
from reconciler.spec.fleet import Fleet
from reconciler.spec.settings import Settings
from reconciler.store import Store


class KubernetesProvider(Provider):
    """Runs jobs and servers as pods, and elects a leader with a Lease."""

    location = "on Kubernetes"
    shares_disk = False

    @property
    def disk_is_durable(self) -> bool:
        return "KUBERNETES_SERVICE_HOST" not in os.environ  # which is set in every pod

    def connect(self, state_dir: FleetDirectory, fleet: Fleet, store: Store) -> Platform:
        from reconciler.backends.kubernetes.backend import KubernetesBackend
        from reconciler.backends.kubernetes.client.api import Api
        from reconciler.backends.kubernetes.rendering.planner import KubernetesPlanner

        settings = fleet.settings
        assert settings is not None
        cluster = Api(settings.kubernetes.namespace)
        backend = KubernetesBackend(cluster, KubernetesPlanner(settings, fleet.templates), settings.loop.retries)
        folders = tuple(locate_folders(state_dir.locate("."), settings.models.folders))
        budget, gateways = settings.kubernetes.gpu_budget, backend.gateways
        return Platform(
            backend, store, folders, budget, busy_seconds=2, follow=backend.follow, writers=8, gateways=gateways
        )

    def leader_lock(self, state_dir: FleetDirectory, settings: Settings) -> LeaderLock:
        from reconciler.backends.kubernetes.client.api import Api
        from reconciler.backends.kubernetes.client.lease import Lease

        return Lease(Api(settings.kubernetes.namespace), state_dir.fleet_name(settings))

    def adopt(self, state_dir: FleetDirectory, records: Iterable[Record], warn: Callable[[str], None]) -> None:
        """Does nothing: every pass finds the fleet's objects by their labels."""

    def preflight(self, fleet: Fleet) -> Iterator[Check]:
        from reconciler.backends.kubernetes.preflight import examine_cluster

        settings = fleet.settings
        assert settings is not None
        autoscales = any(each.serving.max_replicas > each.serving.replicas for each in fleet.submissions.values())
        return checked_all("cluster", lambda: examine_cluster(settings, fleet.templates, autoscales))

    def event_recorder(self, fleet_name: str, settings: Settings) -> EventRecorder:
        from reconciler.backends.kubernetes.client.events import Events

        return Events(settings.kubernetes.namespace, fleet_name)

    def addresses(self, state_dir: FleetDirectory, settings: Settings) -> Addresses:
        from reconciler.backends.kubernetes.addresses import ClusterAddresses
        from reconciler.backends.kubernetes.client.api import Api

        return ClusterAddresses(Api(settings.kubernetes.namespace), state_dir.fleet_name(settings))

    def sleeps(self, state_dir: FleetDirectory, settings: Settings) -> Mapping[str, Sleep]:
        from reconciler.backends.kubernetes.client.api import Api
        from reconciler.backends.kubernetes.sleeps import sleeps_in

        with closing(Api(settings.kubernetes.namespace)) as cluster:
            return sleeps_in(cluster, state_dir.fleet_name(settings))

    def not_running(self, state_dir: FleetDirectory, workloads: Collection[str]) -> set[str]:
        """Always empty: the kubelet restarts a server without the controller."""
        return set()

    def counts_gpus(self, records: Iterable[Record]) -> bool:
        return True
