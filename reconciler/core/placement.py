"""The settings that say where a fleet's things are. Changing one while anything is live would orphan it."""

from dataclasses import dataclass

from reconciler.spec.settings import Settings


@dataclass(frozen=True)
class Placement:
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
