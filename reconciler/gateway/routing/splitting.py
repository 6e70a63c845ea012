"""Chooses the target of a route for one request. Every replica chooses alike for the same session."""

import math
import random
from collections.abc import Container
from hashlib import blake2b

from reconciler.core.types.routes import Split
from reconciler.spec.route import Blend

_RANGE = 2**53


def session_of(name: str | None) -> int | None:
    """A hash of the name that a client gives its user or its session. Only the hash is kept."""
    return _hash(name) if name else None


def choose(split: Split, session: int | None, serving: Container[str]) -> tuple[str, bool]:
    """The target, and whether the request is on the canary's side. Without a session, chance decides.

    Each canary draws its own sessions, and keeps them as its share grows.
    """
    key = random.getrandbits(53) if session is None else session
    if (canary := split.canary) and _hash(f"{canary.id} {key}") < canary.percent / 100 * _RANGE:
        return _within(canary.to, split.name, key, serving), True
    return _within(split.stable, split.name, key, serving), False


def _within(blend: Blend, route: str, key: int, serving: Container[str]) -> str:
    """Weighted rendezvous hashing, by which a change of weights moves no session to a target whose share has fallen."""
    if len(blend) == 1:
        return next(iter(blend))
    return max(blend, key=lambda id: (id in serving, math.log((_hash(f"{route} {id} {key}") + 1) / _RANGE) / blend[id]))


def _hash(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(errors="replace"), digest_size=8).digest()) >> 11
