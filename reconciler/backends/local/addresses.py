"""Reads the gateway's targets from the local backend's address files."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from threading import Lock
from typing import TypeVar

from reconciler.backends.addresses import Target, read_promotion, read_sleep, read_split
from reconciler.backends.local import files
from reconciler.core.types.routes import Split
from reconciler.core.types.sleep import Sleep
from reconciler.faults import CannotRun

POLL_SECONDS = 0.25
T = TypeVar("T")


@dataclass(frozen=True)
class _Listening:
    port: int


class LocalAddresses:
    """The targets of a fleet on this machine, by polling. A file is decoded again only once it has changed."""

    def __init__(self, live: Path) -> None:
        self.targets: Mapping[str, Target] = {}
        self.splits: Mapping[str, Split] = {}
        self.sleeps: Mapping[str, Sleep] = {}
        self._reading = Lock()
        self._promotions = files.CachedFolder(live / "addresses", partial(_unless_newer, read_promotion))
        self._splits = files.CachedFolder(live / "routes", partial(_unless_newer, read_split))
        self._sleeps = files.CachedFolder(live / "sleeps", read_sleep)
        self._urls = files.CachedFolder(live / "services", _url, ending="/spec.json")

    def read(self) -> None:
        with self._reading:
            # A note is written before its server goes, so in this order no sleeper is taken for a dead server.
            promotions, urls, sleeps = self._promotions.read(), self._urls.read(), self._sleeps.read()
            targets = {}
            for id, found in promotions.items():
                known = self.targets.get(id)
                # The loop mends a damaged address, and until then the service that it named is still there.
                if promotion := found or (known and known.promotion):
                    url = urls.get(promotion.plan.name)
                    is_same = known and known.promotion is promotion and known.url == url
                    targets[id] = known if known and is_same else Target(promotion, url)
            splits = {name: split or self.splits.get(name) for name, split in self._splits.read().items()}
            self.targets, self.sleeps = targets, sleeps
            self.splits = {name: split for name, split in splits.items() if split}

    def recheck(self, id: str) -> None:
        self.read()

    def follow(self) -> None:
        time.sleep(POLL_SECONDS)
        self.read()

    def close(self) -> None:
        pass


def _url(workload: str, spec: bytes) -> str | None:
    server = files.decoded(spec, _Listening)
    return f"http://127.0.0.1:{server.port}" if server else None


def _unless_newer(read: Callable[[str, bytes], T], name: str, data: bytes) -> T | None:
    with suppress(CannotRun):
        return read(name, data)
    return None
