"""A route: a model name for clients. Defaults and descriptions are in `schemas/route.json`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

Blend = Mapping[str, float]
"""Per cent of the traffic by submission. The shares add up to 100."""


@dataclass(frozen=True)
class CanarySettings:
    """How a change of a route's `to` is tried on live traffic. `steps` are per cent."""

    steps: tuple[int, ...]
    step_seconds: float
    min_requests: int
    max_seconds: float | None
    on_silence: Literal["wait", "promote", "roll_back"]


@dataclass(frozen=True)
class Route:
    """The desired state of one route, from its file in `routes`."""

    name: str
    to: Blend
    canary: CanarySettings | None


def blend_of(weights: Mapping[str, float]) -> Blend:
    """Relative weights as per cent, without the submissions that get nothing."""
    total = sum(weights.values())
    return {id: max(round(100 * weight / total, 6), 1e-6) for id, weight in sorted(weights.items()) if weight > 0}


def in_words(blend: Blend) -> str:
    if len(blend) == 1:
        return next(iter(blend))
    return ", ".join(f"{id} {share:.4g}%" for id, share in blend.items())


def route_id(name: str) -> str:
    """What stands for a route where submissions have their ids, as in `history`."""
    return f"routes/{name}"


def route_of(id: str) -> str | None:
    """The name of the route that `id` stands for, or None if it is a submission's."""
    return id.removeprefix("routes/") if id.startswith("routes/") else None
