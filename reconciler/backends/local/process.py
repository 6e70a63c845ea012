"""A supervised process that outlives its starter, and that the next run of the controller adopts from its folder.

The whole process group holds a lock on a file. A process id may be reused, but a group's id is not while a member
lives. So the lock alone says whether the process runs, and the group is signalled only while the lock is held.
"""

import fcntl
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

GRACE_SECONDS = 10
MAX_LOG_BYTES = 16 * 2**20
KEPT_LOG_BYTES = 4 * 2**20
# The shell gets the lock as stdin, and leaves two subshells behind. The first kills the group once the folder is
# deleted, since nobody could find the process again. It also trims the log, since no controller need be running, and
# does so in place, since the process holds the file open. The second runs the command, records its exit status and then
# kills any child that is left.
_SUPERVISOR = """\
exec 9<&0 </dev/null
echo $$ > group
cut_log() {
  [ $(wc -c < "$1") -gt "$2" ] || return
  tail -c "$3" "$1" | tail -n +2 > cut
  true > "$1"
  cat cut
  true > cut
}
(trap '' TERM; while [ -e group ]; do sleep 1; cut_log "$@" 2>/dev/null; done; kill -s KILL 0) 9<&- &
shift 3
(trap : TERM; "$@"; echo $? > exit; kill -s KILL 0) &
"""


@dataclass(frozen=True)
class Process:
    """A handle on a supervised process. All its state is in `folder`, so any run of the controller can make one."""

    folder: Path

    def start(self, command: Sequence[str], env: Mapping[str, str], log: Path) -> None:
        scratch = self.folder / "tmp"
        scratch.mkdir(exist_ok=True)
        log.parent.mkdir(parents=True, exist_ok=True)
        limits = [str(log.absolute()), str(MAX_LOG_BYTES), str(KEPT_LOG_BYTES)]
        with (self.folder / "alive").open("w") as lock, log.open("ab") as output:
            fcntl.flock(lock, fcntl.LOCK_EX)
            subprocess.run(
                ["/bin/sh", "-c", _SUPERVISOR, "reconciler-supervisor", *limits, *command],
                cwd=self.folder,
                env={**os.environ, "PYTHONUNBUFFERED": "1", **env},
                stdin=lock,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                check=True,
            )

    @property
    def alive(self) -> bool:
        try:
            with (self.folder / "alive").open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    @property
    def began(self) -> bool:
        return self.alive or self._number("group") is not None

    @property
    def log_was_cut(self) -> bool:
        return self.marked("cut") is not None

    @property
    def exit_status(self) -> int | None:
        """The process's exit status. None while it runs, or if the supervisor died with it, as in a reboot."""
        return self._number("exit")

    def mark(self, event: str) -> float:
        """Records that `event` happened, and returns the time at which it was first recorded."""
        if (marked := self.marked(event)) is not None:
            return marked
        (self.folder / event).touch()
        return (self.folder / event).stat().st_mtime

    def marked(self, event: str) -> float | None:
        """The time at which `event` was first recorded, or None if it never was."""
        try:
            return (self.folder / event).stat().st_mtime
        except FileNotFoundError:
            return None

    def listens_on(self, port: int) -> bool:
        """Whether this process group listens on `port`, and not another that took the port while the model loaded."""
        return self._has_socket(port, psutil.CONN_LISTEN)

    def has_clients(self, port: int) -> bool:
        return self._has_socket(port, psutil.CONN_ESTABLISHED)

    def _has_socket(self, port: int, status: str) -> bool:
        group = self._number("group")
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                if os.getpgid(pid) == group and any(
                    socket.status == status and socket.laddr[1] == port
                    for socket in psutil.Process(pid).net_connections("tcp")
                ):
                    return True
        return False

    def stop(self) -> bool:
        """Asks the process to stop, and kills it after the grace period, without waiting.

        Call it until it returns True, which means that the process and its folder are gone.
        """
        if not self.alive:
            with suppress(FileNotFoundError):
                shutil.rmtree(self.folder)
            return True
        if (asked := self.marked("stopping")) is None:
            self.mark("stopping")
            self._signal(signal.SIGTERM)
            self._signal(signal.SIGCONT)  # a suspended process would otherwise sit out the grace
        elif time.time() - asked > GRACE_SECONDS:
            self._signal(signal.SIGKILL)
        return False

    def _signal(self, number: int) -> None:
        if group := self._number("group"):
            with suppress(ProcessLookupError):
                os.killpg(group, number)

    def _number(self, name: str) -> int | None:
        try:
            return int((self.folder / name).read_text())
        except (FileNotFoundError, ValueError):
            return None
