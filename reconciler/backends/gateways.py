"""The one channel from the gateways to the loop: where each replica is, and the counters that it serves."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from msgspec import Struct, field

from reconciler.backends.local import files

COUNTERS_PATH = "/counters"


@dataclass(frozen=True)
class Gateway:
    """A replica, and the `port` of its counters, if it serves any. One that is not `ready` gets no traffic."""

    name: str
    host: str
    port: int | None
    ready: bool = True


class Sessions(Struct):
    """The sessions that met something: their `hashes`, so that replicas do not count one twice, and any `others`."""

    hashes: set[int] = field(default_factory=set)
    others: int = 0


class SideCounters(Struct):
    requests: int = 0
    errors: int = 0
    slow: int = 0
    error_sessions: Sessions = field(default_factory=Sessions)
    slow_sessions: Sessions = field(default_factory=Sessions)


class StepCounters(Struct):
    percent: int
    canary: SideCounters = field(default_factory=SideCounters)
    stable: SideCounters = field(default_factory=SideCounters)


class Counters(Struct):
    """What one gateway process has counted, by `Canary.step_id`. `instance` is new at every start."""

    instance: str
    steps: dict[str, StepCounters]


@dataclass(frozen=True)
class _Announcement:
    pid: int
    started: float
    port: int


@contextmanager
def announced(state_dir: Path, port: int) -> Iterator[None]:
    """Tells a loop on this machine that this process serves counters on a port of loopback."""
    path = state_dir / "gateways" / f"{secrets.token_hex(8)}.json"
    files.write(path, _Announcement(os.getpid(), _start_of(os.getpid()), port))
    try:
        yield
    finally:
        path.unlink(missing_ok=True)


def on_this_machine(state_dir: Path) -> list[Gateway]:
    """The gateways that have announced themselves and still run. What a killed one has left is removed."""
    found = []
    for path in files.entries(state_dir / "gateways"):
        if path.suffix == ".json" and (said := files.read(path, _Announcement)):
            if _start_of(said.pid) == said.started:
                found.append(Gateway(f"process {said.pid}", "127.0.0.1", said.port))
            else:
                path.unlink(missing_ok=True)
    return found


def _start_of(pid: int) -> float:
    """When a process began, counted from the boot so that setting the clock changes nothing. 0 if it has ended."""
    with suppress(psutil.NoSuchProcess):
        if (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
            return round(process.create_time() - psutil.boot_time(), 2)
    return 0
