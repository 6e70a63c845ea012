"""The settings that say where a fleet's things are. Changing one while anything is live would orphan it."""

from collections.abc import Iterable, Mapping
from dataclasses import astuple, dataclass

from reconciler.core.subjects import live_ids
from reconciler.core.types.state import Damage, StoredStatus
from reconciler.core.types.world import World
from reconciler.faults import Terminal
from reconciler.spec.fleet import Fleet
from reconciler.spec.settings import Settings

PLACEMENT_FIELDS = ("name", "backend", "store.url", "kubernetes.namespace")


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
        fields = zip(PLACEMENT_FIELDS, astuple(old), astuple(self), strict=True)
        return [f"{name} from {was or 'unset'} to {now or 'unset'}" for name, was, now in fields if was != now]


def refuse_to_orphan(
    settings: Settings,
    recorded: Placement | Damage | None,
    entries: Mapping[str, StoredStatus],
    expected: Iterable[str] = (),
) -> None:
    """Raises `Terminal` if the settings name other places than the `recorded` ones, and something is live there.

    `expected` are submissions that count as live whatever `entries` say.
    """
    if isinstance(recorded, Damage):
        raise Terminal("StatusUnreadable", recorded.message)
    changes = Placement.of(settings).changes_from(recorded) if recorded else []
    if changes and (live := sorted(live_ids(World(), entries).union(expected))):
        raise Terminal(
            "PlacementChanged",
            f"reconciler.yaml changes {' and '.join(changes)}, which would orphan what is live "
            f"({', '.join(live[:5])}{', ...' * (len(live) > 5)}). Change it back, or tear every submission down first.",
        )


def refuse_merge_that_orphans(
    settings: Settings, base: Fleet, recorded: Placement | Damage | None, entries: Mapping[str, StoredStatus]
) -> None:
    """`refuse_to_orphan` for a change to the branch `base`, whose active submissions count as live.

    What the loop has recorded comes before the base's settings, so that a change which undoes a refused one passes.
    """
    if not isinstance(recorded, Placement):
        recorded = Placement.of(base.settings) if base.settings else None
    refuse_to_orphan(
        settings, recorded, entries, (id for id, each in base.submissions.items() if each.state == "active")
    )
