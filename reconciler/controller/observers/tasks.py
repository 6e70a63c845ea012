"""Work that runs in threads of the controller, so that no pass waits for the Hub or for a gate."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from reconciler import hub
from reconciler.checks.gates.fidelity import run_fidelity
from reconciler.checks.gates.stress.rounds import run_stress
from reconciler.core.types.actions import StartGate, StartResolve
from reconciler.core.types.artifact import Model
from reconciler.core.types.measures import Fidelity
from reconciler.core.types.stress import Stress
from reconciler.core.types.world import Attempt, Run, Task
from reconciler.faults import Failure, Fault

MAX_RESOLVING = 4
# Whatever loop.max_rollouts allows. Beyond this, gates would time each other more than their servers.
MAX_GATING = 8
log = logging.getLogger(__name__)


class Tasks(Protocol):
    def observe(self) -> Mapping[str, Task]: ...

    def resolve(self, action: StartResolve, folders: Sequence[Path]) -> None: ...

    def gate(self, action: StartGate) -> None: ...

    def drop(self, key: str) -> None: ...


@dataclass
class _Worker:
    task: Task
    cancel: threading.Event = field(default_factory=threading.Event)
    fidelity: Fidelity | None = None

    def report(self, progress: str) -> None:
        self.task = Task(replace(self.task.run, progress=progress))


_Work = Callable[[_Worker], tuple[Model | Stress | None, Failure | None]]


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
    def __init__(self, finished: Callable[[], None]) -> None:
        self._finished = finished
        self._workers: dict[str, _Worker] = {}
        self._resolving = _Queue("resolve", MAX_RESOLVING)
        self._gating = _Queue("gate", MAX_GATING)

    def observe(self) -> Mapping[str, Task]:
        return {key: worker.task for key, worker in self._workers.items()}

    def resolve(self, action: StartResolve, folders: Sequence[Path]) -> None:
        def work(worker: _Worker) -> tuple[Model, None]:
            return hub.resolve(action.repo, action.revision, folders), None

        self._start(action.subject, action.attempt, work, self._resolving)

    def gate(self, action: StartGate) -> None:
        def work(worker: _Worker) -> tuple[Stress | None, Failure | None]:
            url, submission, limits = action.url, action.submission, action.submission.gates.fidelity
            baseline = (action.baseline.url, action.baseline.submission) if action.baseline else None
            # It is the cheaper gate, so it goes first.
            if submission.task == "generate" and (limits.max_perplexity or baseline):
                worker.fidelity, failure = run_fidelity(
                    url, submission, baseline, progress=worker.report, cancel=worker.cancel
                )
                if failure:
                    return None, failure
            verdict = run_stress(url, submission, progress=worker.report, cancel=worker.cancel)
            return verdict.stress, verdict.failure

        self._start(action.subject, action.attempt, work, self._gating)

    def drop(self, key: str) -> None:
        if worker := self._workers.pop(key, None):
            worker.cancel.set()

    def _start(self, key: str, attempt: Attempt, work: _Work, queue: _Queue) -> None:
        self.drop(key)
        worker = self._workers[key] = _Worker(Task(Run("running", None, attempt=attempt)))
        queue.add(lambda: self._run(worker, work))

    def _run(self, worker: _Worker, work: _Work) -> None:
        if worker.cancel.is_set():
            return
        run = replace(worker.task.run, started=time.time())
        worker.task = Task(run)
        try:
            result, failure = work(worker)
        except Fault as fault:
            result, failure = None, fault.failure
        except Exception as error:
            log.debug("task failed", exc_info=True)
            message = f"reconciler failed: {type(error).__name__}: {error}. Please report this."
            result, failure = None, Failure("retry", "InternalError", message)
        worker.task = Task(
            replace(run, phase="failed" if failure else "done", ended=time.time(), failure=failure),
            result,
            worker.fidelity,
        )
        self._finished()
