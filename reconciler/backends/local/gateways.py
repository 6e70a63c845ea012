"""How the gateways on one machine tell the loop where their counters are: by a file each in the state folder."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from reconciler.backends.gateways import Gateway
from reconciler.backends.local import files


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
