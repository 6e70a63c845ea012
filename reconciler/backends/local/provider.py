"""The provider for fleets that run as processes on this machine."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from reconciler.backends.addresses import Addresses, read_sleep
from reconciler.backends.local.addresses import LocalAddresses
from reconciler.backends.local.backend import LocalBackend, clear_leftovers, is_running
from reconciler.backends.local.files import CachedFolder
from reconciler.backends.local.gateways import on_this_machine
from reconciler.backends.local.planner import LocalPlanner
from reconciler.backends.local.preflight import examine_machine
from reconciler.backends.local.servers import usable_gpus
from reconciler.backends.preflight import Check
from reconciler.backends.provider import FleetDirectory, LeaderLock, Platform, Provider
from reconciler.core.types.artifact import Manifest
from reconciler.core.types.record import Record
from reconciler.core.types.sleep import Sleep
from reconciler.hub import locate_folders
from reconciler.spec.fleet import Fleet
from reconciler.spec.settings import Settings
from reconciler.store import Store


class LocalProvider(Provider):
    """Runs jobs and servers from the state directory, and keeps a second controller out with a file lock."""

    location = "locally"
    shares_disk = True
    disk_is_durable = True

    def connect(self, state_dir: FleetDirectory, fleet: Fleet, store: Store) -> Platform:
        settings, gpus = fleet.settings, usable_gpus()
        assert settings is not None
        planner = LocalPlanner(
            state_dir.fleet_name(settings), store.uri, _located(state_dir, settings), gpus[0].kind if gpus else None
        )

        def size_of(key: str) -> int:
            return found.size if isinstance(found := store.list().get(key), Manifest) else 0

        local = LocalBackend(state_dir.live, planner, size_of)
        folders = tuple(locate_folders(state_dir.locate("."), settings.models.folders))
        return Platform(local, store, folders, gateways=partial(on_this_machine, state_dir.path))

    def leader_lock(self, state_dir: FleetDirectory, settings: Settings) -> LeaderLock:
        return _RepositoryLock(state_dir)

    def adopt(self, state_dir: FleetDirectory, records: Iterable[Record], warn: Callable[[str], None]) -> None:
        clear_leftovers(state_dir.live)
        if not state_dir.live.exists() and any(record.serving for record in records):
            warn(
                f"the records say that models are serving, but the state folder {state_dir.path} knows of none, so "
                "they start anew. If the fleet also runs from another state folder, run `reconciler down` with it."
            )

    def preflight(self, fleet: Fleet) -> Iterator[Check]:
        return examine_machine(fleet)

    def event_recorder(self, fleet_name: str, settings: Settings) -> None:
        return None

    def addresses(self, state_dir: FleetDirectory, settings: Settings) -> Addresses:
        return LocalAddresses(state_dir.live)

    def sleeps(self, state_dir: FleetDirectory, settings: Settings) -> Mapping[str, Sleep]:
        return CachedFolder(state_dir.live / "sleeps", read_sleep).read()

    def not_running(self, state_dir: FleetDirectory, workloads: Collection[str]) -> set[str]:
        return {name for name in workloads if not is_running(state_dir.live, name)}

    def counts_gpus(self, records: Iterable[Record]) -> bool:
        return any(record.gpu_counts for record in records)


class _RepositoryLock:
    """A leader lock that is acquired as it is created, and held until it is closed."""

    def __init__(self, state_dir: FleetDirectory) -> None:
        self._stack = ExitStack()
        self._stack.enter_context(state_dir.repository_lock())
        self.held = True

    def claim(self) -> bool:
        return False

    def close(self) -> None:
        self.held = False
        self._stack.close()


def _located(state_dir: FleetDirectory, settings: Settings) -> Settings:
    """The settings with every path made absolute, since jobs run in folders of their own."""

    def located(places: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(map(str, locate_folders(state_dir.locate("."), places)))

    models = replace(settings.models, folders=located(settings.models.folders))
    store = replace(settings.store, reuse_from=located(settings.store.reuse_from))
    calibration, conversations = (
        replace(file, url=str(state_dir.locate(file.url))) if file.url and "://" not in file.url else file
        for file in (settings.packing.calibration, settings.safety.conversations)
    )
    packing, safety = (
        replace(settings.packing, calibration=calibration),
        replace(settings.safety, conversations=conversations),
    )
    return replace(settings, models=models, store=store, packing=packing, safety=safety)
