"""Well-known kinds of GPU, so that a fleet need only name them."""

import re
from dataclasses import replace
from functools import cache

from reconciler.spec.settings import GpuKind

# Maps the words of a GPU's name to its memory in MiB, as nvidia-smi shows it, and its compute capability. The first
# match wins.
_KNOWN = {
    "T4": (15360, 7.5),
    "A10": (23028, 8.6),
    "A10G": (23028, 8.6),
    "A30": (24576, 8.0),
    "A40": (46068, 8.6),
    "A100 80GB": (81920, 8.0),
    "A100": (40960, 8.0),
    "L4": (23034, 8.9),
    "L40": (46068, 8.9),
    "L40S": (46068, 8.9),
    "H100 NVL": (95830, 9.0),
    "H100": (81559, 9.0),
    "H200": (143771, 9.0),
    "B200": (183359, 10.0),
    "RTX A5000": (24564, 8.6),
    "RTX A6000": (49140, 8.6),
    "RTX 6000 ADA": (49140, 8.9),
    "RTX 3090": (24576, 8.6),
    "RTX 4090": (24564, 8.9),
}


def specified(kind: GpuKind) -> GpuKind:
    """Fills in the memory and compute capability that the settings leave out, if the GPU's name is well known."""
    memory, capability = _known(kind.name)
    return replace(kind, memory_gib=kind.memory_gib or memory, compute_capability=kind.compute_capability or capability)


@cache
def _known(name: str) -> tuple[float | None, float | None]:
    words = set(re.split(r"[ _-]+", name.upper()))
    for known, (memory, capability) in _KNOWN.items():
        if words >= set(known.split()):
            # A slice or a share of a GPU has only a part of its memory.
            return None if words & {"MIG", "SHARED"} else memory / 1024, capability
    return None, None
