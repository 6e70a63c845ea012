"""Applies a fleet's manifests, without overwriting anyone else's object or fighting the server's own changes."""

from collections import Counter
from threading import Lock

from reconciler.backends.kubernetes import labels
from reconciler.backends.kubernetes.client.api import Api
from reconciler.backends.kubernetes.client.kinds import Kind
from reconciler.backends.kubernetes.labels import dig, name_of
from reconciler.core.digests import digest
from reconciler.core.types.plans import Document
from reconciler.faults import Terminal

# After so many new objects of a kind in one pass, one list of others' names is cheaper than a get for each.
MAX_GETS = 20


class Writer:
    """Applies manifests as the fleet's field manager, and remembers what the server made of each."""

    def __init__(self, api: Api, fleet: str) -> None:
        self._api = api
        self._fleet = fleet
        self._manager = f"reconciler-{fleet}"
        self._accepted: dict[str, tuple[str, Document]] = {}
        self._gets, self._taken, self._listing = Counter[Kind](), dict[Kind, set[str]](), Lock()

    def begin_pass(self) -> None:
        self._gets, self._taken = Counter(), {}

    def apply(self, kind: Kind, manifest: Document, notes: dict[str, object], live: Document | None) -> Document:
        """Applies a manifest, and returns the object as the server accepted it.

        `notes` are extra annotations. `live` is the existing object, if it is known to be ours.
        """
        name = name_of(manifest)
        if live is None and (live := self._existing(kind, name)) and not self._was_ours(live):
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
            # Server-side apply can merge a list with someone's manual edit into something invalid. A merge patch
            # replaces the list.
            query, media = {"fieldManager": f"{self._manager}-repair"}, "application/merge-patch+json"
            self._api.request("PATCH", kind, name, query=query, body=document, media=media)
            accepted = self._api.apply(kind, document, self._manager)
        self._accepted[accepted["metadata"]["uid"]] = _content(accepted), manifest
        return accepted

    def as_applied(self, live: Document) -> Document:
        """The document to compare with the desired manifest when looking for drift.

        If the object is still what the server made of the applied manifest, that manifest is returned, so that a
        webhook's changes do not count as drift.
        """
        content, manifest = self._accepted.get(live["metadata"]["uid"], ("", live))
        if manifest is not live and content == _content(live):
            return manifest
        metadata = {key: live["metadata"].get(key) for key in ("name", "namespace", "labels", "annotations")}
        return {"metadata": metadata, "spec": live.get("spec")}

    def forget(self, live: Document) -> None:
        self._accepted.pop(live["metadata"]["uid"], None)

    def _existing(self, kind: Kind, name: str) -> Document | None:
        """The object that has the name of a new one. Past `MAX_GETS`, one with the fleet's label is not found."""
        with self._listing:
            self._gets[kind] += 1
            if self._gets[kind] > MAX_GETS and kind not in self._taken:
                pages = self._api.pages(kind, labels=f"{labels.FLEET}!={self._fleet}")
                self._taken[kind] = {name_of(item) for page in pages for item in page.get("items") or ()}
        return self._api.get(kind, name) if name in self._taken.get(kind, {name}) else None

    def _was_ours(self, live: Document) -> bool:
        """Whether this fleet made the object, even if someone has since removed our label or annotations."""
        managers = {entry.get("manager") for entry in live["metadata"].get("managedFields", ())}
        return self._manager in managers or dig(live, "metadata", "labels", labels.FLEET) == self._fleet


def _content(live: Document) -> str:
    return digest(live.get("spec"), dig(live, "metadata", "labels"), dig(live, "metadata", "annotations"))
