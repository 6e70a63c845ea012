"""Which server a local service is: real vLLM on a share of this machine's GPUs, or else the small engine."""

import csv
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from reconciler.backends.local import sidecar
from reconciler.core.types.claims import NO_GPU_MEMORY
from reconciler.core.types.plans import WorkloadPlan
from reconciler.faults import Outage, Terminal
from reconciler.store.mirror.guard import AdapterGuard

MIB = 2**20
MAX_SHARE = 0.9
RUNTIME_BYTES = 4096 * MIB
KV_CACHE_SHARE = 0.1
_SHARE_FLAG = "--gpu-memory-utilization="


@dataclass(frozen=True)
class Gpu:
    uuid: str
    kind: str
    total: int
    free: int


@dataclass(frozen=True)
class Launch:
    """`reserved` is the bytes that it will take on each GPU, by UUID."""

    command: list[str]
    env: dict[str, str]
    reserved: dict[str, int]


def usable_gpus() -> list[Gpu]:
    """None without vLLM, since the engine runs on the CPU."""
    return visible_gpus() if find_spec("vllm") else []


def visible_gpus() -> list[Gpu]:
    query = ["nvidia-smi", "--query-gpu=index,uuid,name,memory.total,memory.free", "--format=csv,noheader,nounits"]
    try:
        # In a session of its own, or Ctrl-C would make it look as if there were no GPU.
        answer = subprocess.run(query, capture_output=True, text=True, check=True, timeout=30, start_new_session=True)
    except subprocess.TimeoutExpired:
        raise Outage("GpuUnreachable", "nvidia-smi does not answer. Check this machine's GPU driver.") from None
    except (OSError, subprocess.CalledProcessError):
        return []
    rows = (row for row in csv.reader(answer.stdout.splitlines(), skipinitialspace=True) if len(row) == 5)
    return [
        Gpu(uuid, kind, int(total) * MIB, int(free) * MIB)
        for index, uuid, kind, total, free in rows
        if total.isdigit() and free.isdigit() and _is_visible(index, uuid)
    ]


def _is_visible(index: str, uuid: str) -> bool:
    """CUDA takes an index, or the start of a UUID."""
    names = [name.strip() for name in os.environ.get("CUDA_VISIBLE_DEVICES", index).split(",")]
    return any(name == index or (name.startswith("GPU-") and uuid.startswith(name)) for name in names)


def launch(
    plan: WorkloadPlan,
    weights: Path,
    port: int,
    gpus: Sequence[Gpu],
    reserved: Mapping[str, int],
    size: int | None = None,
) -> Launch:
    """`reserved` is what other services take, or will once they have loaded. `size` is that of weights yet to come."""
    arguments = [str(weights), "--host=127.0.0.1", f"--port={port}", f"--served-model-name={plan.owner}"]
    arguments += plan.manifest["args"]
    env: dict[str, str] = plan.manifest["env"]
    python = [sys.executable]
    if base := plan.manifest.get("adapters_of"):
        python = [*sidecar.COMMAND, base, str(weights), *python]
        arguments.append(f"--middleware={AdapterGuard.__module__}.{AdapterGuard.__name__}")
    if not gpus:
        if not all(map(find_spec, ("torch", "transformers", "compressed_tensors", "fastapi", "uvicorn"))):
            advice = 'Install reconciler again with the "local" extra, or with "vllm" on a machine with a GPU.'
            raise Outage("EngineMissing", f"nothing here can serve a model. {advice}")
        return Launch([*python, "-m", "reconciler.engine", *arguments], env, {})

    def room(gpu: Gpu) -> int:
        return min(gpu.free, gpu.total - reserved.get(gpu.uuid, 0))

    if len(gpus) < plan.gpus:
        raise Terminal(
            "NotEnoughGpus", f"It needs {plan.gpus} GPUs and this machine has {len(gpus)}. Lower serving.gpu_count."
        )
    chosen = sorted(gpus, key=room, reverse=True)[: plan.gpus]
    share = next((float(flag.removeprefix(_SHARE_FLAG)) for flag in arguments if flag.startswith(_SHARE_FLAG)), None)
    if share is None:
        # Left alone vLLM takes a whole GPU, and no new service could start beside the old.
        each = (size or sum(file.stat().st_size for file in weights.rglob("*.safetensors"))) / plan.gpus
        share = min(round((each + RUNTIME_BYTES) / min(gpu.total for gpu in chosen) + KV_CACHE_SHARE, 2), MAX_SHARE)
        arguments.append(f"{_SHARE_FLAG}{share}")
    if full := next((gpu for gpu in chosen if room(gpu) < share * gpu.total), None):
        raise Terminal(
            NO_GPU_MEMORY,
            f"It needs {share * full.total / 2**30:.1f} GiB of the {full.kind}, which has {room(full) / 2**30:.1f} GiB "
            "free. Deactivate another submission and raise redeploy or, for an update, set serving.rollout: replace.",
        )
    env = env | {"CUDA_VISIBLE_DEVICES": ",".join(gpu.uuid for gpu in chosen), "VLLM_HOST_IP": "127.0.0.1"}
    command = [*python, "-m", "vllm.entrypoints.cli.main", "serve", *arguments]
    return Launch(command, env, {gpu.uuid: int(share * gpu.total) for gpu in chosen})
