"""An informer: a cache of a fleet's objects of one kind, which a watch keeps current.

A read returns what a list call would have returned a moment ago, including all our own writes. Whenever that is in
doubt, the read makes a list call, and fails if that call does.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

from reconciler.backends.kubernetes.client import api, kinds
from reconciler.backends.kubernetes.client.slimming import slimmed
from reconciler.backends.kubernetes.diagnosis.runs import is_going
from reconciler.backends.kubernetes.labels import name_of
from reconciler.core.types.plans import Document
from reconciler.faults import Fault

# How long a read waits for the watch to deliver our own writes.
CATCH_UP_SECONDS = 5
# So that a watch that is always refused does not make the loop spin.
RECONNECT_SECONDS = 1
# The least time between two refreshes of one object, so that callers cannot flood the API server. Also their timeout.
REFRESH_SECONDS = 1


@dataclass
class _Cache:
    """The objects from one list call, updated with the watch events since.

    `refreshed` has the resource version as of which an object was read ahead of the watch.
    """

    objects: dict[str, Document]
    version: int
    heard_at: float = field(default_factory=time.monotonic)
    refreshed: dict[str, int] = field(default_factory=dict)

    def put(self, name: str, live: Document | None, version: int) -> None:
        """Stores an object as of `version`, or its absence, unless a refresh has seen a later state."""
        if version <= self.refreshed.get(name, 0):
            return
        if live:
            self.objects[name] = live
        else:
            self.objects.pop(name, None)


class Informer:
    """Reads and writes objects of one kind. Until `follow` is called, every read is a list call.

    `kept` names the fields to keep, if they are not the usual ones of the kind.
    """

    def __init__(self, cluster: api.Api, kind: kinds.Kind, labels: str, kept: Document | None = None) -> None:
        self._api, self._kind, self._labels = cluster, kind, labels
        self._slimmed = partial(slimmed, kind.plural, kept=kept)
        self._changed = threading.Condition()
        self._wake: Callable[[], None] | None = None
        self._cache: _Cache | None = None
        self._last_cache: _Cache | None = None  # kept when `_cache` is no longer trusted
        self._refreshed_at: dict[str, float] = {}
        self._written = 0
        self._deleted: dict[str, str] = {}

    def follow(self, wake: Callable[[], None]) -> None:
        """Keeps a watch open from the next read on, and calls `wake` on every change."""
        self._wake = wake

    def close(self) -> None:
        self._wake = None
        self._invalidate()

    def read(self) -> list[Document]:
        """The current objects. An object that has not changed is the same Python object as in the last read."""
        with self._changed:
            current = self._changed.wait_for(self._has_our_writes, CATCH_UP_SECONDS)
            cache, self._written, self._deleted = self._cache, 0, {}
            if cache and current and time.monotonic() - cache.heard_at < api.SILENCE_SECONDS:
                return list(cache.objects.values())
            self._cache = None
        found, version = [], ""
        for page in self._api.pages(self._kind, labels=self._labels):
            found += [self._slimmed(item) for item in page.get("items") or ()]
            version = page["metadata"]["resourceVersion"]
        if self._wake:
            cache = self._cache = self._last_cache = _Cache({name_of(item): item for item in found}, int(version))
            threading.Thread(target=self._watch, args=(cache,), name=f"watch {self._kind.plural}", daemon=True).start()
        return found

    def last_known(self) -> list[Document]:
        """The objects as they were last seen since `follow`, however long ago. It never waits or fails."""
        with self._changed:
            return list(self._last_cache.objects.values()) if self._last_cache else []

    def refresh(self, name: str) -> bool:
        """Reads one object into the cache ahead of the watch, which may have fallen silent. Any thread may call this.

        Returns whether it asked the server, which it does at most once in `REFRESH_SECONDS` for each object.
        """
        with self._changed:
            now, last = time.monotonic(), self._refreshed_at.get(name)
            if last is not None and now - last < REFRESH_SECONDS:
                return False
            self._refreshed_at[name] = now
        # Unlike a get, a list applies our labels, and has a resource version even if the object is gone.
        page = next(
            self._api.pages(self._kind, labels=self._labels, fields=f"metadata.name={name}", seconds=REFRESH_SECONDS)
        )
        live = next((self._slimmed(item) for item in page.get("items") or ()), None)
        version = int(page["metadata"]["resourceVersion"])
        with self._changed:
            if (cache := self._last_cache) and version > max(cache.version, cache.refreshed.get(name, 0)):
                cache.put(name, live, version)
                cache.refreshed[name] = version
        return True

    def apply(self, write: Callable[[], Document]) -> Document:
        """Runs `write`, which returns the written object, and makes the next read wait until it sees that write."""
        with self._writing():
            written = write()
        with self._changed:
            self._written = max(self._written, int(written["metadata"]["resourceVersion"]))
        return written

    def delete(self, live: Document, propagation: str) -> None:
        with self._writing():
            self._api.delete(self._kind, live, propagation)
        with self._changed:
            self._deleted[name_of(live)] = live["metadata"]["uid"]

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._invalidate()  # the write may have gone through, and only its reply be lost
            raise

    def _invalidate(self, only: _Cache | None = None) -> None:
        with self._changed:
            if only is None or only is self._cache:
                self._cache = None
                self._changed.notify_all()

    def _has_our_writes(self) -> bool:
        if (cache := self._cache) is None:
            return True
        there = ((cache.objects.get(name), uid) for name, uid in self._deleted.items())
        stays = (live and live["metadata"]["uid"] == uid and not is_going(live) for live, uid in there)
        return cache.version >= self._written and not any(stays)

    def _watch(self, cache: _Cache) -> None:
        try:
            with suppress(Fault):  # the next read lists, and reports the fault if it lasts
                while self._cache is cache and self._watch_once(cache):
                    cache.heard_at = time.monotonic()
        finally:
            was_in_use = self._cache is cache
            self._invalidate(cache)
        if was_in_use:
            time.sleep(RECONNECT_SECONDS)
            self._notify()

    def _watch_once(self, cache: _Cache) -> bool:
        """Runs one watch. Returns whether it lasted long enough for the next to resume where it ended."""
        began = time.monotonic()
        for change, item in self._api.watch(self._kind, self._labels, cache.version):
            if self._cache is not cache:
                return False
            kept = self._slimmed(item) if change in ("ADDED", "MODIFIED") else None
            version = int(item["metadata"]["resourceVersion"])
            with self._changed:
                if change != "BOOKMARK":
                    cache.put(name_of(item), kept, version)
                cache.version, cache.heard_at = version, time.monotonic()
                self._changed.notify_all()
            if change != "BOOKMARK":
                self._notify()
        return time.monotonic() - began > api.WATCH_SECONDS / 2

    def _notify(self) -> None:
        if wake := self._wake:
            wake()
