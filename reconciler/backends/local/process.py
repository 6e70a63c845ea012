"""A supervised process that outlives its starter, and that the next run of the controller adopts from its folder.

The whole process group holds a lock on a file. A process id may be reused, but a group's id is not while a member
lives. So the lock alone says whether the process runs, and the group is signalled only while the lock is held. The log
writer holds it a moment longer, so the log of a process that has ended is complete.
"""

import fcntl
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from reconciler.backends.local import files
from reconciler.faults import Outage
from reconciler.store.space import disk_full, is_disk_full

GRACE_SECONDS = 10
MAX_LOG_BYTES = 16 * 2**20
KEPT_LOG_BYTES = 4 * 2**20
# With less free space than this, a process cannot count on writing its log, its report and its exit status.
MIN_FREE_BYTES = 256 * 2**10
# The shell gets the lock as stdin and the log writer's lifeline as stderr, and leaves two subshells behind. The first
# kills the group once the folder is deleted, since nobody could find the process again. The second runs the command,
# frees its scratch space, records its exit status and then kills any child that is left. Nothing runs if the group
# cannot be noted, as on a full disk, since it could not be signalled.
_SUPERVISOR = """\
exec 9<&0 8>&2 </dev/null 2>&1
echo $$ > group || exit 0
(trap '' TERM; while [ -e group ]; do sleep 1; done; kill -s KILL 0) 9<&- 8>&- &
(trap : TERM; "$@"; code=$?; rm -rf tmp; echo $code > exit; kill -s KILL 0) &
"""
_LOG_WRITER = (sys.executable, "-I", "-S", str(Path(__file__).with_name("log_writer.py")))


@dataclass(frozen=True)
class Process:
    """A handle on a supervised process. All its state is in `folder`, so any run of the controller can make one."""

    folder: Path

    def renew(self, name: str, spec: object, staging: Path) -> bool:
        """Stops the last try, and replaces its folder with one that holds only `spec`, in the file `name`.

        Call it until it returns True. The spec counts the tries, so the new one is written in `staging` before the old
        one goes. Raises `Outage` on a full disk, and then the old spec stays.
        """
        if self.alive:
            self._ask_to_stop()
            return False
        for bulky in files.folders(self.folder):  # scratch files or downloaded weights may be what fills the disk
            shutil.rmtree(bulky)
        try:
            self.folder.parent.mkdir(parents=True, exist_ok=True)
            if not self.disk_is_full:
                files.write(staging / name, spec)
                self.stop()
                staging.rename(self.folder)
                return True
        except OSError as error:
            if not is_disk_full(error):
                raise
        full = disk_full(self.folder.parent)
        raise Outage(full.reason, full.message)

    def start(self, command: Sequence[str], env: Mapping[str, str], log: Path) -> None:
        """Starts `command`, which inherits no variable that is not in `env`."""
        scratch = self.folder / "tmp"
        scratch.mkdir(exist_ok=True)
        log.parent.mkdir(parents=True, exist_ok=True)
        log.touch()
        with (self.folder / "alive").open("w") as lock, ExitStack() as pipes:
            fcntl.flock(lock, fcntl.LOCK_EX)
            (written, output), (lifeline, held) = os.pipe(), os.pipe()
            for end in (written, output, lifeline, held):
                pipes.callback(os.close, end)
            subprocess.run(
                [*_LOG_WRITER, *map(str, (log.absolute(), MAX_LOG_BYTES, KEPT_LOG_BYTES, lifeline))],
                cwd=self.folder,
                env=env,
                stdin=written,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=(lifeline, lock.fileno()),
                start_new_session=True,
                check=True,
            )
            subprocess.run(
                ["/bin/sh", "-c", _SUPERVISOR, "reconciler-supervisor", *command],
                cwd=self.folder,
                env={**env, "PYTHONUNBUFFERED": "1"},
                stdin=lock,
                stdout=output,
                stderr=held,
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
    def disk_is_full(self) -> bool:
        disk = shutil.disk_usage(self.folder.parent)
        return disk.total > 0 and disk.free < MIN_FREE_BYTES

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
        self._ask_to_stop()
        return False

    def _ask_to_stop(self) -> None:
        if (asked := self.marked("stopping")) is None:
            self.mark("stopping")
            self._signal(signal.SIGTERM)
            self._signal(signal.SIGCONT)  # a suspended process would otherwise sit out the grace
        elif time.time() - asked > GRACE_SECONDS:
            self._signal(signal.SIGKILL)

    def _signal(self, number: int) -> None:
        if group := self._number("group"):
            with suppress(ProcessLookupError):
                os.killpg(group, number)

    def _number(self, name: str) -> int | None:
        try:
            return int((self.folder / name).read_text())
        except (FileNotFoundError, ValueError):
            return None
