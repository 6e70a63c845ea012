"""Opens the backend, the store and the battles database that a fleet's settings ask for."""

from reconciler.arena.access import Arena
from reconciler.backends.provider import Platform
from reconciler.backends.registry import provider_for
from reconciler.controller.state_directory import StateDirectory
from reconciler.spec.fleet import Fleet
from reconciler.spec.settings import Settings
from reconciler.store import Store, open_store

__all__ = ["Platform", "arena_of", "connect", "store_of"]


def connect(state_dir: StateDirectory, fleet: Fleet) -> Platform:
    """Connects to the backend and the store of a fleet whose settings are valid."""
    settings = fleet.settings
    assert settings is not None
    return provider_for(settings.backend).connect(state_dir, fleet, store_of(state_dir, settings))


def store_of(state_dir: StateDirectory, settings: Settings) -> Store:
    # Under the fleet's name, so that fleets can share a store and never collect each other's artifacts.
    url = settings.store.url
    root = str(state_dir.path / "store") if url is None else url if "://" in url else str(state_dir.locate(url))
    return open_store(f"{root.rstrip('/')}/{state_dir.fleet_name(settings)}")


def arena_of(state_dir: StateDirectory) -> Arena:
    return Arena(state_dir.path, state_dir.locate, lambda settings: provider_for(settings.backend).disk_is_durable)
