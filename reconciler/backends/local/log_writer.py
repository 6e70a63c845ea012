"""`LOG MAX_BYTES KEPT_BYTES LIFELINE`: appends stdin to a log, stamps each line with the time, and trims the log.

It is to a local process what the container runtime is to a pod. It runs outside the process group, so the last lines
outlast a kill of the group. It ends when every holder of the pipe `LIFELINE` has gone. It imports only the standard
library, since one runs beside each job and server.
"""

import os
import re
import select
import sys
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

# More than a pipe holds, so one read empties it.
_READ_BYTES = 2**20


def copy(log: Path, max_bytes: int, kept_bytes: int, lifeline: int) -> None:
    """A write that fails, as on a full disk, loses its lines and nothing else."""
    mid_line, last = False, False
    while not last:
        ready, _, _ = select.select([0, lifeline], [], [])
        chunk = os.read(0, _READ_BYTES) if 0 in ready else b""
        last = lifeline in ready or not chunk
        # A progress bar ends its lines with a carriage return.
        text = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        stamp = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ ").encode()
        text = re.sub(rb"(?<=\n)(?=.)" if mid_line else rb"(?m)^(?=.)", stamp, text)
        mid_line = not text.endswith(b"\n") if text else mid_line
        with suppress(OSError):
            with log.open("ab") as file:
                file.write(text + b"\n" * (last and mid_line))
            if log.stat().st_size > max_bytes:
                _trim(log, kept_bytes)


def _trim(log: Path, kept_bytes: int) -> None:
    """Replaces the log with its last whole lines in one step, and leaves the file `cut` to say so."""
    with log.open("rb") as file:
        file.seek(-kept_bytes, os.SEEK_END)
        first, _, rest = file.read().partition(b"\n")
    Path("cut").write_bytes(rest or first)
    Path("cut").replace(log)
    Path("cut").touch()


if __name__ == "__main__" and os.fork() == 0:  # the starter waits only for the parent
    copy(Path(sys.argv[1]), *map(int, sys.argv[2:]))
