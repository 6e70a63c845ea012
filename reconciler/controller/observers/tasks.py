"""Work that runs in threads of the controller, so that no pass waits for the Hub or for a gate."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

import msgspec

from reconciler import hub
from reconciler.core.types.plans import ResolvePlan, TaskPlan
from reconciler.core.types.refs import OperationRef
from reconciler.core.types.world import Attempt, Operation, Run
from reconciler.faults import Failure, Fault

MAX_RESOLVING = 4
# Whatever loop.max_rollouts allows. Beyond this, gates would time each other more than their servers.
MAX_GATING = 8
log = logging.getLogger(__name__)


class Tasks(Protocol):
    """Runs the operations that are not jobs. They end with the controller, and the next one starts them again."""

    def observe(self) -> Mapping[OperationRef, Operation]: ...

    def start(self, plan: TaskPlan, owner: str, attempt: Attempt, folders: Sequence[Path | str]) -> None:
        """Starts a task in place of any earlier try. `folders` are where models are looked up before the Hub."""

    def drop(self, ref: OperationRef) -> None: ...


@dataclass
class _Worker:
    task: Operation
    cancel: threading.Event = field(default_factory=threading.Event)

    def report(self, progress: str) -> None:
        self.task = replace(self.task, run=replace(self.task.run, progress=progress))


class _Queue:
    """Runs calls in order of arrival, on at most `size` threads. One that waits has no thread."""

    def __init__(self, name: str, size: int) -> None:
        self._name, self._free = name, size
        self._waiting: deque[Callable[[], None]] = deque()
        self._lock = threading.Lock()

    def add(self, call: Callable[[], None]) -> None:
        with self._lock:
            self._waiting.append(call)
            if self._free:
                # Daemons, because a shutdown must not wait for a Hub that hangs.
                threading.Thread(target=self._drain, name=self._name, daemon=True).start()
                self._free -= 1

    def _drain(self) -> None:
        while True:
            with self._lock:
                if not self._waiting:
                    self._free += 1
                    return
                call = self._waiting.popleft()
            call()


class ThreadTasks:
    """Runs tasks on a few threads, and calls `finished` whenever one ends."""

    def __init__(self, finished: Callable[[], None]) -> None:
        self._finished = finished
        self._workers: dict[OperationRef, _Worker] = {}
        self._queues = {"resolve": _Queue("resolve", MAX_RESOLVING), "gate": _Queue("gate", MAX_GATING)}

    def observe(self) -> Mapping[OperationRef, Operation]:
        return {ref: worker.task for ref, worker in self._workers.items()}

    def start(self, plan: TaskPlan, owner: str, attempt: Attempt, folders: Sequence[Path | str]) -> None:
        self.drop(plan.ref)
        worker = self._workers[plan.ref] = _Worker(Operation(Run("running", None, attempt=attempt), owner))
        self._queues[plan.ref.kind].add(lambda: self._run(worker, plan, folders))

    def drop(self, ref: OperationRef) -> None:
        if worker := self._workers.pop(ref, None):
            worker.cancel.set()

    def _run(self, worker: _Worker, plan: TaskPlan, folders: Sequence[Path | str]) -> None:
        if worker.cancel.is_set():
            return
        run = replace(worker.task.run, started=time.time())
        worker.task = replace(worker.task, run=run)
        try:
            result, failure = _work(worker, plan, folders)
        except Fault as fault:
            result, failure = None, fault.failure
        except Exception as error:
            log.debug("task failed", exc_info=True)
            message = f"reconciler failed: {type(error).__name__}: {error}. Please report this."
            result, failure = None, Failure("retry", "InternalError", message)
        ended = replace(run, phase="failed" if failure else "done", ended=time.time(), failure=failure)
        worker.task = replace(worker.task, run=ended, result=result)
        self._finished()


def _work(worker: _Worker, plan: TaskPlan, folders: Sequence[Path | str]) -> tuple[object, Failure | None]:
    if isinstance(plan, ResolvePlan):
        return hub.resolve(plan.repo, plan.revision, folders, plan.base_repo, plan.base_revision), None
    verdict = plan.run(plan.candidate, worker.report, worker.cancel)
    # As the figures will read back from the status branch.
    return msgspec.json.decode(msgspec.json.encode(verdict.figures)), verdict.failure
