"""The one channel from the gateways to the loop: where each replica is, and the counters that it serves."""

from dataclasses import dataclass

from msgspec import Struct, field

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


class WorkloadUsage(Struct):
    """The requests for one workload. `age_at_last` is the process's age when one last began, ended or left."""

    age_at_last: float = 0
    open: int = 0
    waiting: int = 0


class Counters(Struct):
    """What one gateway process has counted: `steps` by `Canary.step_id`, and `usage` by workload.

    `instance` is new at every start, and `age` is the seconds since. Ages need no clock that machines agree on. A
    gateway of an older version reports no usage.
    """

    instance: str
    steps: dict[str, StepCounters]
    age: float = 0
    usage: dict[str, WorkloadUsage] | None = None
