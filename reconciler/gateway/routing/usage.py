"""Counts the requests for each workload, from which the loop tells when it may sleep and when it must wake."""

import time
from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager

from reconciler.backends.gateways import WorkloadUsage


class UsageCounters:
    """The usage of the workloads that this process has had a request for. `promoted` names those worth remembering."""

    def __init__(self, promoted: Callable[[], Set[str]]) -> None:
        self.by_workload: dict[str, WorkloadUsage] = {}
        self._promoted, self._began = promoted, time.monotonic()

    @property
    def age(self) -> float:
        return time.monotonic() - self._began

    @contextmanager
    def counting(self, workload: str, *, open: int = 0, waiting: int = 0) -> Iterator[None]:
        """Counts a request for as long as it is open at the workload, or waits for it."""
        usage = self.by_workload.get(workload) or self._add(workload)
        usage.age_at_last, usage.open, usage.waiting = self.age, usage.open + open, usage.waiting + waiting
        try:
            yield
        finally:
            usage.age_at_last, usage.open, usage.waiting = self.age, usage.open - open, usage.waiting - waiting

    def _add(self, workload: str) -> WorkloadUsage:
        promoted, added = self._promoted(), WorkloadUsage(self.age)
        kept = {name: each for name, each in self.by_workload.items() if name in promoted or each.open or each.waiting}
        self.by_workload = kept | {workload: added}
        return added
