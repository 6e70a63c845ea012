"""The `--report` file of a measuring job, with its result, or with why it failed and how far it had got."""

from dataclasses import replace
from pathlib import Path
from types import TracebackType
from typing import Self

import msgspec

from reconciler.faults import CannotRun, Failure, Fault

# The kubelet keeps 4,096 bytes of a termination log.
MAX_BYTES = 4000


class Report:
    """Writes a job's checkpoints and result to `path`. As a context manager, it also writes an expected failure."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._progress: dict[str, object] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if isinstance(error, Fault | CannotRun):
            failure = error.failure if isinstance(error, Fault) else Failure("terminal", "CannotRun", str(error))
            said = msgspec.to_builtins(replace(failure, message=failure.message.encode()[:800].decode(errors="ignore")))
            self._write(said | self._progress, said)

    def checkpoint(self, value: object) -> None:
        """Saves a checkpoint. If it is too large for the report, the previous checkpoint stays."""
        if self._write({"checkpoint": value}):
            self._progress = {"checkpoint": value}

    def result(self, value: object) -> None:
        if not self._write({"result": value}):
            raise CannotRun(f"the result does not fit a report of {MAX_BYTES} bytes; measure less")

    def _write(self, *choices: object) -> bool:
        """Writes the first of `choices` that fits, and returns whether one did.

        It writes in place, since a container's termination log is a mounted file.
        """
        if self._path is None:
            return True
        data = next((data for data in map(msgspec.json.encode, choices) if len(data) <= MAX_BYTES), None)
        return data is not None and self._path.write_bytes(data) > 0
