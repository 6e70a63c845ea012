"""The settings that say where a fleet's things are. Changing one while anything is live would orphan it."""

from collections.abc import Mapping
from dataclasses import dataclass

from reconciler.core.subjects import live_ids
from reconciler.core.types.state import Damage, StoredStatus
from reconciler.core.types.world import World
from reconciler.faults import Terminal
from reconciler.spec.settings import Settings


@dataclass(frozen=True)
class Placement:
    """The fleet's name, backend, store and namespace."""

    name: str | None
    backend: str
    store_url: str | None
    namespace: str | None = None

    @staticmethod
    def of(settings: Settings) -> "Placement":
        url = settings.store.url and settings.store.url.rstrip("/")
        namespace = settings.cluster.namespace if settings.cluster else None
        return Placement(settings.name, settings.backend, url, namespace)

    def changes_from(self, old: "Placement") -> list[str]:
        fields = {
            "name": (old.name, self.name),
            "backend": (old.backend, self.backend),
            "store.url": (old.store_url, self.store_url),
            "kubernetes.namespace": (old.namespace, self.namespace),
        }
        return [
            f"{name} from {was or 'unset'} to {now or 'unset'}" for name, (was, now) in fields.items() if was != now
        ]


def refuse_to_orphan(
    settings: Settings, recorded: Placement | Damage | None, entries: Mapping[str, StoredStatus]
) -> None:
    """Raises `Terminal` if the settings name other places than the `recorded` ones, and something is live there."""
    if isinstance(recorded, Damage):
        raise Terminal("StatusUnreadable", recorded.message)
    changes = Placement.of(settings).changes_from(recorded) if recorded else []
    if changes and (live := sorted(live_ids(World(), entries))):
        raise Terminal(
            "PlacementChanged",
            f"reconciler.yaml changes {' and '.join(changes)}, which would orphan what is live "
            f"({', '.join(live[:5])}{', ...' * (len(live) > 5)}). Change it back, or tear every submission down first.",
        )
