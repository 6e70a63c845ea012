"""Pure functions that inspect a manifest or a live object."""

from contextlib import suppress
from typing import Any

from reconciler.backends.kubernetes.labels import dig
from reconciler.core.types.plans import Document

_WHOLE = ("selector", "nodeSelector")


def containers(pod: Document | None) -> list[Document]:
    """The containers of a pod's spec or of a predictor, which may have a `model` in place of containers."""
    listed = dig(pod, "containers")
    found = [*(listed if isinstance(listed, list) else ()), dig(pod, "model")]
    return [container for container in found if isinstance(container, dict)]


def pod_gpus(pod: Document | None) -> int:
    """Counts a pod's GPUs: the limits of every vendor-prefixed resource that names a GPU or a slice of one."""
    total = 0
    for container in containers(pod):
        limits = dig(container, "resources", "limits")
        for name, count in limits.items() if isinstance(limits, dict) else ():
            with suppress(TypeError, ValueError):
                total += int(count) if "/" in name and ("gpu" in name or name.startswith("nvidia.com/")) else 0
    return total


def holds(wanted: Any, live: Any) -> bool:
    """Whether `live` has everything that `wanted` sets.

    Fields added by the server or another controller are ignored.
    """
    if isinstance(wanted, dict):
        return isinstance(live := live or {}, dict) and all(
            (value or {}) == (live.get(key) or {}) if key in _WHOLE else holds(value, live.get(key))
            for key, value in wanted.items()
        )
    if isinstance(wanted, list):
        return isinstance(live := live or [], list) and len(wanted) == len(live) and all(map(holds, wanted, live))
    return bool(wanted == live) or wanted is None


def shape(value: Any) -> Any:
    """A document's nested keys, with every other value replaced by None."""
    return {key: shape(item) for key, item in value.items()} if isinstance(value, dict) else None
