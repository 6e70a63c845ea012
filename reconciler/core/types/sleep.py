"""Whether a workload that may sleep does, and how much the gateways have used it."""

from dataclasses import dataclass
from typing import Literal

SleepState = Literal["asleep", "waking", "no room"]
# The one cause of `no room` that ends by itself.
REPLACED = "It is being replaced, and serving.rollout: replace gives its GPUs to the new revision."


@dataclass(frozen=True)
class Sleep:
    """The note that the backend holds for a promoted workload from when it goes to sleep until it is ready again.

    The gateway holds requests while there is one. With `no room`, it refuses them, and `message` is the cause. While
    the workload is `waking`, `message` says what it waits for, if anything. `since` is when the state began.
    """

    workload: str
    state: SleepState
    since: float
    message: str = ""


@dataclass(frozen=True)
class Usage:
    """The requests for one workload at all gateways: those that are `open`, and those `waiting` for it to wake.

    `last` is when one last began, ended or left. If there has been none, it is when the gateways began to count.
    """

    last: float
    open: int = 0
    waiting: int = 0
