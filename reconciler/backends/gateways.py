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


class Counters(Struct):
    """What one gateway process has counted, by `Canary.step_id`. `instance` is new at every start."""

    instance: str
    steps: dict[str, StepCounters]
