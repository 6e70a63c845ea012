"""The memory and the disk that a model's pods ask for. `docs/kubernetes.md` gives the reasons for the figures."""

import math
from dataclasses import dataclass

from reconciler.lanes import DEFAULT_MEMORY_MIB
from reconciler.sizing.families import ARCHITECTURES
from reconciler.sizing.lora import host_bytes
from reconciler.sizing.memory import GIB, packed_bytes
from reconciler.sizing.shape import ModelShape
from reconciler.spec.settings import Settings
from reconciler.spec.submission import STREAMED, Serving

JOB_MEMORY_GIB = 4
JOB_DISK_GIB = 2
# For each GPU: a worker process, and its share of /dev/shm.
SERVER_MEMORY_GIB = 8
# For each GPU, where nothing is known of the model.
UNSIZED_SERVER_MEMORY_GIB = 24
# Compiled kernels and logs.
SERVER_DISK_GIB = 4


@dataclass(frozen=True)
class Resources:
    """What one pod requests."""

    memory_gib: int
    disk_gib: int


def of_server(
    shape: ModelShape | None, quantization: str, gpus: int, settings: Settings, serving: Serving | None = None
) -> Resources:
    weights, chosen = packed_bytes(shape, quantization) if shape else 0, settings.kubernetes.server.memory_gib
    memory = SERVER_MEMORY_GIB * gpus + _gib(weights / 2) if shape else UNSIZED_SERVER_MEMORY_GIB * gpus
    if shape and serving:
        memory += _gib(gpus * host_bytes(serving, shape))
    return Resources(chosen * gpus if chosen else memory, SERVER_DISK_GIB + _gib(1.05 * weights))


def of_pack_job(architecture: str | None, shape: ModelShape | None, quantization: str, settings: Settings) -> Resources:
    """A stream holds a few tensors at a time. llmcompressor downloads the model, loads it, and writes the result."""
    streams = quantization in STREAMED and settings.packing.packer == "auto" and architecture in ARCHITECTURES
    if shape is None or streams or quantization == "none" or shape.quantized != "none":
        return of_job(max(settings.packing.memory_mib - DEFAULT_MEMORY_MIB, 0) * 2**20, 0, settings)
    return of_job(2 * shape.stored_bytes, shape.stored_bytes + packed_bytes(shape, quantization), settings)


def of_job(memory_bytes: int, disk_bytes: int, settings: Settings) -> Resources:
    job = settings.kubernetes.job
    memory = job.memory_gib or min(JOB_MEMORY_GIB + _gib(memory_bytes), job.memory_limit_gib or math.inf)
    return Resources(int(memory), JOB_DISK_GIB + _gib(1.05 * disk_bytes))


def _gib(size: float) -> int:
    return math.ceil(size / GIB)
