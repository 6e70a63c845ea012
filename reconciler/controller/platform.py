"""The backend and the store that a fleet's settings ask for."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from reconciler.backends import Backend
from reconciler.backends.local.backend import LocalBackend
from reconciler.backends.local.planner import LocalPlanner
from reconciler.backends.local.servers import usable_gpus
from reconciler.controller.state_directory import StateDirectory
from reconciler.spec.fleet import Fleet
from reconciler.spec.settings import Settings
from reconciler.store import Store, open_store


@dataclass(frozen=True)
class Platform:
    """`busy_seconds` is the rest between passes while something is awaited and nothing wakes the loop.

    `follow` has the backend report its changes to a function. It takes `writers` actions at once.
    """

    backend: Backend
    store: Store
    folders: tuple[Path, ...] = ()
    gpu_budget: int | None = None
    busy_seconds: float = 0.5
    follow: Callable[[Callable[[], None]], None] | None = None
    writers: int = 1


def store_of(state_dir: StateDirectory, settings: Settings) -> Store:
    # Under the fleet's name, so that fleets can share a store and never collect each other's artifacts.
    url = settings.store.url
    root = str(state_dir.path / "store") if url is None else url if "://" in url else str(state_dir.locate(url))
    return open_store(f"{root.rstrip('/')}/{state_dir.fleet_name(settings)}")


def _located(state_dir: StateDirectory, settings: Settings) -> Settings:
    models = replace(
        settings.models, folders=tuple(str(state_dir.locate(folder)) for folder in settings.models.folders)
    )
    calibration, conversations = (
        replace(file, url=str(state_dir.locate(file.url))) if file.url and "://" not in file.url else file
        for file in (settings.packing.calibration, settings.safety.conversations)
    )
    packing, safety = (
        replace(settings.packing, calibration=calibration),
        replace(settings.safety, conversations=conversations),
    )
    return replace(settings, models=models, packing=packing, safety=safety)


def connect(state_dir: StateDirectory, fleet: Fleet) -> Platform:
    settings = fleet.settings
    assert settings is not None
    store, folders = store_of(state_dir, settings), tuple(map(state_dir.locate, settings.models.folders))
    if settings.backend == "local":
        gpus = usable_gpus()
        planner = LocalPlanner(
            state_dir.fleet_name(settings), store.uri, _located(state_dir, settings), gpus[0].kind if gpus else None
        )
        local = LocalBackend(state_dir.live, planner, lambda key: found.size if (found := store.list().get(key)) else 0)
        return Platform(local, store, folders)

    from reconciler.backends.kubernetes.backend import KubernetesBackend
    from reconciler.backends.kubernetes.client.api import Api
    from reconciler.backends.kubernetes.rendering.planner import KubernetesPlanner

    cluster = Api(settings.kubernetes.namespace)
    backend = KubernetesBackend(cluster, KubernetesPlanner(settings, fleet.templates), settings.loop.retries)
    budget = settings.kubernetes.gpu_budget
    return Platform(backend, store, folders, budget, busy_seconds=2, follow=backend.follow, writers=8)
