"""A sleeping workload's note in format 1."""

from typing import Literal

from msgspec import UNSET, Struct, UnsetType

from reconciler.core.types.sleep import Sleep
from reconciler.stored.v1.codec import FORMAT, copy_as, from_json


class StoredSleep(Struct, frozen=True):
    """`port` is the one that a local server had, and gets again when it wakes."""

    workload: str
    state: Literal["asleep", "waking", "no room"]
    since: float
    message: str
    port: int | UnsetType = UNSET
    format: int = FORMAT


def store_sleep(sleep: Sleep, port: int | None = None) -> StoredSleep:
    return StoredSleep(sleep.workload, sleep.state, sleep.since, sleep.message, port or UNSET)


def decode_sleep(data: bytes | str) -> Sleep:
    """Raises `Unreadable`."""
    return copy_as(Sleep, from_json(data, StoredSleep))
