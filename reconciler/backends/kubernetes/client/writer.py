"""Applies a fleet's manifests, never over a stranger's object, and never in a fight with the server."""

from reconciler.backends.kubernetes import labels
from reconciler.backends.kubernetes.client.api import Api, Kind
from reconciler.backends.kubernetes.labels import dig, name_of
from reconciler.core.digests import digest
from reconciler.core.types.plans import Document
from reconciler.faults import Terminal


class Writer:
    def __init__(self, api: Api, fleet: str) -> None:
        self._api = api
        self._fleet = fleet
        self._manager = f"reconciler-{fleet}"
        self._accepted: dict[str, tuple[str, Document]] = {}

    def apply(self, kind: Kind, manifest: Document, notes: dict[str, object], live: Document | None) -> Document:
        """`notes` are further annotations. `live` is the object if it is known to be ours."""
        name = name_of(manifest)
        if live is None and (live := self._api.get(kind, name)) and not self._was_ours(live):
            raise Terminal(
                "NameTaken",
                f"The {manifest['kind']} {name} exists in {self._api.namespace} and is not this fleet's. "
                "Delete it and raise redeploy, or rename the submission.",
            )
        document = labels.annotated(manifest, notes)
        try:
            accepted = self._api.apply(kind, document, self._manager)
        except Terminal:
            if live is None:
                raise
            # Applying merges some lists with a person's edit, into something invalid. This patch replaces them.
            query, media = {"fieldManager": f"{self._manager}-repair"}, "application/merge-patch+json"
            self._api.request("PATCH", kind, name, query=query, body=document, media=media)
            accepted = self._api.apply(kind, document, self._manager)
        self._accepted[accepted["metadata"]["uid"]] = _content(accepted), manifest
        return accepted

    def as_applied(self, live: Document) -> Document:
        """The manifest, if the object is still what the server made of it: a webhook's rewriting is no drift."""
        content, manifest = self._accepted.get(live["metadata"]["uid"], ("", live))
        if manifest is not live and content == _content(live):
            return manifest
        metadata = {key: live["metadata"].get(key) for key in ("name", "namespace", "labels", "annotations")}
        return {"metadata": metadata, "spec": live.get("spec")}

    def forget(self, live: Document) -> None:
        self._accepted.pop(live["metadata"]["uid"], None)

    def _was_ours(self, live: Document) -> bool:
        """Even if someone has taken our label or our annotations off it."""
        managers = {entry.get("manager") for entry in live["metadata"].get("managedFields", ())}
        return self._manager in managers or dig(live, "metadata", "labels", labels.FLEET) == self._fleet


def _content(live: Document) -> str:
    return digest(live.get("spec"), dig(live, "metadata", "labels"), dig(live, "metadata", "annotations"))
