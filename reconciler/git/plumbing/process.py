"""Runs git so that it never prompts, leaves no process behind, and works on the repository that we name."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, NamedTuple

from git import Git

# A hook inherits most of these, and they would point every command at the hook's repository or author.
_INHERITED = (
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_AUTHOR_DATE",
    "GIT_AUTHOR_EMAIL",
    "GIT_AUTHOR_NAME",
    "GIT_COMMITTER_DATE",
    "GIT_COMMITTER_EMAIL",
    "GIT_COMMITTER_NAME",
    "GIT_COMMON_DIR",
    "GIT_CONFIG",
    "GIT_DIR",
    "GIT_GRAFT_FILE",
    "GIT_IMPLICIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_NAMESPACE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_QUARANTINE_PATH",
    "GIT_SHALLOW_FILE",
    "GIT_WORK_TREE",
    "SSH_ASKPASS",  # a dialog, which git also opens for HTTP
)
_NEVER_PROMPT = {"GIT_TERMINAL_PROMPT": "0", "GCM_INTERACTIVE": "never", "SSH_ASKPASS_REQUIRE": "never"}
# How often a caller gets to do other work while git has not answered.
MEANWHILE_SECONDS = 2.0


class Result(NamedTuple):
    """The exit status, stdout and stderr of a git command."""

    status: int
    output: str
    errors: str


@contextmanager
def start_git(*arguments: str, stdin: IO[bytes] | int | None = None) -> Iterator["subprocess.Popen[bytes]"]:
    """Starts git, and kills it if it outlives the block.

    Git runs in a session of its own, so it has no terminal to prompt on, and Ctrl-C cannot stop it halfway.
    """
    # GitPython can set a variable but not remove one.
    command = ["env", *(f"-u{name}" for name in _INHERITED), "git", *arguments]
    execute: Any = Git().execute
    started = execute(command, as_process=True, istream=stdin, env=_NEVER_PROMPT, start_new_session=True)
    with suppress(BrokenPipeError), started.proc as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def run_git(
    *arguments: str,
    stdin: IO[bytes] | None = None,
    timeout: float | None = None,
    meanwhile: Callable[[], None] | None = None,
) -> Result:
    """Runs git to completion. A failure or a timeout gives a non-zero status, not an exception.

    Until the `timeout`, `meanwhile` is called again and again while git has not ended.
    """
    with start_git(*arguments, stdin=stdin) as process:
        try:
            output, errors = _communicate(process, timeout, meanwhile)
        except subprocess.TimeoutExpired:
            return Result(1, "", f"no answer in {timeout:g} s")
    return Result(process.returncode, os.fsdecode(output).removesuffix("\n"), errors.decode(errors="replace").strip())


def _communicate(
    process: "subprocess.Popen[bytes]", timeout: float | None, meanwhile: Callable[[], None] | None
) -> tuple[bytes, bytes]:
    if timeout is None or meanwhile is None:
        return process.communicate(timeout=timeout)
    end = time.monotonic() + timeout
    while time.monotonic() + MEANWHILE_SECONDS < end:
        with suppress(subprocess.TimeoutExpired):
            return process.communicate(timeout=MEANWHILE_SECONDS)
        meanwhile()
    return process.communicate(timeout=MEANWHILE_SECONDS)
