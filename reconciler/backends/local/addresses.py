"""Reads the gateway's targets from the local backend's address files."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Any

from reconciler.backends.addresses import Target, read_promotion, read_split
from reconciler.backends.local import files
from reconciler.core.types.routes import Split
from reconciler.core.types.world import Promotion
from reconciler.faults import CannotRun

POLL_SECONDS = 0.25


@dataclass(frozen=True)
class _Listening:
    port: int


def _listening(path: Path) -> _Listening | None:
    return files.read(path, _Listening)


def _promotion(path: Path) -> Promotion | None:
    with suppress(FileNotFoundError, CannotRun):
        return read_promotion(path.stem, path.read_bytes())
    return None


def _split(path: Path) -> Split | None:
    with suppress(FileNotFoundError, CannotRun):
        return read_split(path.stem, path.read_bytes())
    return None


class LocalAddresses:
    """The targets of a fleet on this machine, by polling. A file is decoded again only once it has changed."""

    def __init__(self, live: Path) -> None:
        self.targets: Mapping[str, Target] = {}
        self.splits: Mapping[str, Split] = {}
        self._live = live
        self._reading = Lock()
        self._decoded = lru_cache(maxsize=4096)(lambda path, decode, stamp: decode(path))

    def read(self) -> None:
        with self._reading:
            targets = {}
            for path in files.entries(self._live / "addresses"):
                if path.suffix != ".json":
                    continue
                known = self.targets.get(path.stem)
                # The loop mends a damaged address, and until then the service that it named is still there.
                if promotion := self._file(path, _promotion) or (known and known.promotion):
                    server = self._file(self._live / "services" / promotion.plan.name / "spec.json", _listening)
                    targets[path.stem] = Target(promotion, server and f"http://127.0.0.1:{server.port}")
            routes = (path for path in files.entries(self._live / "routes") if path.suffix == ".json")
            splits = {path.stem: self._file(path, _split) or self.splits.get(path.stem) for path in routes}
            self.targets, self.splits = targets, {name: split for name, split in splits.items() if split}

    def recheck(self, id: str) -> None:
        self.read()

    def follow(self) -> None:
        time.sleep(POLL_SECONDS)
        self.read()

    def close(self) -> None:
        pass

    def _file(self, path: Path, decode: Callable[[Path], object]) -> Any:
        try:
            stat = path.stat()
        except FileNotFoundError:
            return None
        return self._decoded(path, decode, (stat.st_ino, stat.st_mtime_ns, stat.st_size))
