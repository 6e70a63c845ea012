"""GPU fit: the memory that a model needs, and the cheapest GPUs that have it.

A change of these figures can move running models to other GPUs, so golden tests hold them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import get_args

from reconciler.sizing.shape import ModelShape
from reconciler.spec.gpus import specified
from reconciler.spec.settings import GpuKind, Settings
from reconciler.spec.submission import Quantization, Submission

GIB = 2**30
GPU_MEMORY_UTILIZATION = 0.9
# Memory reserved on each GPU: for activations, CUDA graphs and buffers, and for running a multimodal model's encoder.
OVERHEAD_BYTES, ENCODER_BYTES = 2 * GIB, GIB
MIN_CAPABILITY, BFLOAT16_CAPABILITY, FP8_CAPABILITY = 7.5, 8.0, 8.9
COUNTS = (1, 2, 4, 8, 16, 32, 64)


@dataclass(frozen=True)
class Fit:
    """The kind and number of GPUs chosen for one replica.

    `kind` is None if any GPU will do. If `problem` is set, nothing fits and this is the nearest miss.
    """

    kind: str | None
    count: int
    problem: str | None = None
    capability: float | None = None


def packed_bytes(shape: ModelShape, quantization: str, value_bytes: int | None = None) -> int:
    """Estimates the size of a model's weights in the artifact.

    With `value_bytes`, the estimate is for unquantized values held at that width, as when vLLM loads them.
    """
    if shape.quantized != "none":
        return shape.stored_bytes
    width, values = value_bytes or shape.value_bytes, shape.stored_bytes // shape.value_bytes
    if quantization == "none":
        return values * width
    bits, scales = 8, shape.linear_rows
    if quantization.startswith("int4"):
        bits, scales = 4, shape.linear_values // (shape.group_size or 32)
    return (values - shape.linear_values + scales) * width + shape.linear_values * bits // 8


def choose_gpus(submission: Submission, shape: ModelShape | None, settings: Settings) -> Fit:
    """Chooses the cheapest allowed GPUs that fit the model, or the nearest miss if none does."""
    options = candidates(submission, settings)
    if not options:
        count = submission.serving.gpu_count or 1
        return Fit(submission.serving.gpu, count, _indivisible(shape, count))
    fits = (_fit(submission, shape, kind, count) for kind, count in options)
    if found := next((fit for fit in fits if not fit.problem), None):
        return found
    divisible = [option for option in options if not _indivisible(shape, option[1])]
    return _fit(submission, shape, *max(divisible or options, key=_memory))


def candidates(submission: Submission, settings: Settings) -> list[tuple[GpuKind, int]]:
    """The GPU kinds and counts that the submission and the fleet allow, cheapest first.

    A kind whose memory is unknown is left out; `choose_gpus` uses it only if the submission names it.
    """
    serving, cluster = submission.serving, settings.kubernetes
    named = serving.gpu and (cluster.gpu_named(serving.gpu) or GpuKind(serving.gpu, {}, "", None, None, 8, None))
    kinds = [kind for kind in map(specified, [named] if named else cluster.gpus) if kind.memory_gib]
    most = (settings.limits.max_gpus or 2**31) // serving.max_replicas
    options = [
        (kind, count)
        for kind in kinds
        for count in ([serving.gpu_count] if serving.gpu_count else COUNTS)
        if serving.gpu_count or count == 1 or count <= min(kind.max_count, most)
    ]
    if all(kind.price_per_hour is not None for kind in kinds):
        return sorted(options, key=lambda option: ((option[0].price_per_hour or 0) * option[1], option[1]))
    # With no prices, one large GPU is taken to be cheaper than several small ones.
    return sorted(options, key=lambda option: (option[1], _memory(option)))


def what_would_fit(submission: Submission, shape: ModelShape, settings: Settings) -> Iterator[str]:
    """Suggests changes that would make the model fit. Each change is enough by itself."""

    def attempt(changed: Submission, fleet: Settings = settings) -> Fit | None:
        fit = choose_gpus(changed, shape, fleet)
        return None if fit.problem else fit

    serving, params = submission.serving, submission.generation_params
    for quantization in get_args(Quantization):
        if quantization.startswith("int4") and shape.group_size is None:
            continue
        if packed_bytes(shape, quantization) < packed_bytes(shape, submission.quantization) and attempt(
            replace(submission, quantization=quantization)
        ):
            yield f"in {quantization}"
            break
    if serving.gpu_count and (fit := attempt(replace(submission, serving=replace(serving, gpu_count=None)))):
        yield f"on {fit.count} GPU{'s' * (fit.count > 1)}" + f" ({fit.kind})" * (len(settings.kubernetes.gpus) > 1)
    elif settings.limits.max_gpus and (
        fit := attempt(
            replace(submission, serving=replace(serving, gpu_count=None)),
            replace(settings, limits=replace(settings.limits, max_gpus=None)),
        )
    ):
        yield f"on {fit.count} GPUs, if the fleet's limits.max_gpus is raised"
    # A fit without a kind only means that the fleet lists no GPU to check the model against.
    if serving.gpu and (fit := attempt(replace(submission, serving=replace(serving, gpu=None)))) and fit.kind:
        yield f"on {fit.count} {fit.kind}"
    if params.best_of > 1 and attempt(replace(submission, generation_params=replace(params, best_of=1))):
        yield "with best_of: 1"
    short = replace(serving, args={name: value for name, value in serving.args.items() if name != "max-model-len"})
    for tokens in (2**power for power in range(submission.context.bit_length() - 1, 8, -1)):
        lower = replace(params, max_input_tokens=min(tokens, params.max_input_tokens))
        if attempt(replace(submission, serving=short, generation_params=lower)):
            yield f"with max_input_tokens: {lower.max_input_tokens}" + " and no max-model-len" * (short != serving)
            break


def _memory(option: tuple[GpuKind, int]) -> float:
    return (option[0].memory_gib or 0) * option[1]


def _fit(submission: Submission, shape: ModelShape | None, kind: GpuKind, count: int) -> Fit:
    problem = (_indivisible(shape, count) or _too_small(submission, shape, kind, count)) if shape else None
    return Fit(kind.name, count, _unusable(submission, kind, count) or problem, kind.compute_capability)


def _unusable(submission: Submission, kind: GpuKind, count: int) -> str | None:
    if count > kind.max_count:
        return f"a replica can have at most {kind.max_count} {kind.name}"
    bfloat16 = submission.serving.args.get("dtype") == "bfloat16"
    who, needed = ("bfloat16", BFLOAT16_CAPABILITY) if bfloat16 else ("vLLM", MIN_CAPABILITY)
    if (has := kind.compute_capability) and has < needed:
        return f"{who} needs compute capability {needed}, and the {kind.name} has {has}"
    return None


def _indivisible(shape: ModelShape | None, count: int) -> str | None:
    if shape is None:
        return None
    if (heads := shape.attention_heads) and heads % count:
        return f"its {heads} attention heads cannot be split over {count} GPUs"
    if (heads := shape.kv_heads) and heads % count and count % heads:
        return f"its {heads} key-value heads cannot be split over {count} GPUs"
    return None


def _too_small(submission: Submission, shape: ModelShape, kind: GpuKind, count: int) -> str | None:
    args = submission.serving.args
    width = 4 if args.get("dtype") == "float32" else 2  # vLLM loads 32-bit weights in 16 unless it is told not to
    weights = packed_bytes(shape, submission.quantization, width) / count
    tokens = max(submission.context, submission.generation_params.best_of * submission.tokens)
    cache_width = 1 if str(args.get("kv-cache-dtype")).startswith("fp8") else width
    cache = tokens * shape.kv_values * cache_width / min(count, shape.kv_heads or count)
    overhead = OVERHEAD_BYTES + ENCODER_BYTES * shape.multimodal
    share = float(args.get("gpu-memory-utilization", GPU_MEMORY_UTILIZATION))
    needed, room = weights + cache + overhead, share * (kind.memory_gib or 0) * GIB
    if needed <= room:
        return None
    where = f"on each of {count} {kind.name}" if count > 1 else f"on one {kind.name}"
    parts = f"{weights / GIB:.1f} of weights, {cache / GIB:.1f} of KV cache, {overhead / GIB:.1f} of overhead"
    return f"{where} it needs {needed / GIB:.1f} GiB ({parts}), and vLLM may use {room / GIB:.1f}"
