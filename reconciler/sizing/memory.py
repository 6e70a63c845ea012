"""How vLLM spends a GPU's memory on a model. `docs/validation.md` gives the sources of the figures.

An estimate decides where a model runs, so it may change only for pins that hold something which older pins lack. That
way an upgrade moves no running model.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from reconciler.sizing.limits import falls_back_to_float32
from reconciler.sizing.lora import slot_bytes
from reconciler.sizing.shape import Details, ModelShape
from reconciler.spec.settings import GpuKind
from reconciler.spec.submission import Submission

GIB = 2**30
GPU_MEMORY_UTILIZATION = 0.9
# CUDA sees this much less than nvidia-smi shows.
_RESERVED = 0.45 * GIB
_CUDA_CONTEXT, _CUDA_GRAPHS, _NCCL, _ENCODER, _MARGIN = 0.5 * GIB, 0.6 * GIB, 1.75 * GIB, GIB, 0.5 * GIB
# The sampler holds several float32 copies of each sequence's logits.
_BYTES_PER_LOGIT = 16
_OVERHEAD_WITHOUT_DETAILS = 2 * GIB
# A fit is tight if less than this share of the memory is spare.
_TIGHT = 0.03


@dataclass(frozen=True)
class Batch:
    """The values of `max-num-seqs` and `max-num-batched-tokens`."""

    sequences: int
    tokens: int


_SMALL_BATCH = Batch(256, 2048)


@dataclass(frozen=True)
class Capacity:
    """One replica's cache holds `requests` of `tokens` each at once."""

    requests: int
    tokens: int

    def __str__(self) -> str:
        return f"{self.requests:,} request{'s' * (self.requests != 1)} of {self.tokens:,} tokens at once"


@dataclass(frozen=True)
class Memory:
    """The bytes of one GPU, for a server that is started with `flags`.

    `cache` and `state` are the least that it must have, and `room` is all that it may use.
    """

    weights: float
    cache: float
    state: float
    overhead: float
    room: float
    capacity: Capacity
    flags: dict[str, int]
    adapters: float = 0

    @property
    def spare(self) -> float:
        return self.room - self.weights - self.adapters - self.cache - self.state - self.overhead

    @property
    def is_tight(self) -> bool:
        return self.spare < _TIGHT * self.room

    def describe(self) -> str:
        parts = {
            "weights": self.weights,
            "LoRA slots": self.adapters,
            "KV cache": self.cache,
            "recurrent state": self.state,
            "overhead": self.overhead,
        }
        listed = ", ".join(f"{size / GIB:.1f} of {name}" for name, size in parts.items() if size)
        return f"{sum(parts.values()) / GIB:.1f} GiB ({listed})"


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


def best_memory(submission: Submission, shape: ModelShape, kind: GpuKind, count: int) -> Memory:
    """The memory with the largest batch that leaves some to spare, or else with the smallest."""
    for batch in _batches(submission, shape, kind):
        memory = _memory(submission, shape, kind, count, batch)
        if not memory.is_tight:
            break
    return memory


def _default_batch(kind: GpuKind) -> Batch:
    gib = kind.memory_gib or 0
    if gib < 70 or "a100" in kind.name.lower():
        return _SMALL_BATCH
    return Batch(1024, 16384 if gib >= 160 else 8192)


def _batches(submission: Submission, shape: ModelShape, kind: GpuKind) -> Iterator[Batch]:
    """vLLM's default for the card, then that of smaller cards, and for a hybrid model ever fewer sequences."""
    default, args, batches = _default_batch(kind), submission.serving.args, []
    if shape.details:
        batches = [Batch(default.sequences // 2, default.tokens)] * bool(shape.details.state_bytes) + [_SMALL_BATCH]
        batches += [Batch(2**power, _SMALL_BATCH.tokens) for power in range(7, -1, -1) if shape.details.state_bytes]
    for batch in (default, *batches):
        # Without chunked prefill a prompt is one step.
        tokens = batch.tokens if args.get("enable-chunked-prefill", True) else max(default.tokens, submission.context)
        sequences = int(args.get("max-num-seqs", 0))
        tokens = int(args.get("max-num-batched-tokens", max(tokens, sequences)))
        yield Batch(sequences or min(batch.sequences, tokens), tokens)


def _memory(submission: Submission, shape: ModelShape, kind: GpuKind, count: int, batch: Batch) -> Memory:
    args, details, best_of = submission.serving.args, shape.details, submission.generation_params.best_of
    # vLLM loads 32-bit weights in 16 unless it is told not to.
    is_wide = args.get("dtype") == "float32" or falls_back_to_float32(submission, shape, kind.compute_capability)
    width = 4 if is_wide else 2
    value_bytes = (1 if str(args.get("kv-cache-dtype")).startswith("fp8") else width) / min(
        count, shape.kv_heads or count
    )

    def cache(tokens: int, in_flight: int) -> float:
        windowed, window = (details.window_values, details.window) if details else (0, 0)
        return ((shape.kv_values - windowed) * tokens + windowed * min(tokens, window + in_flight)) * value_bytes

    # A windowed layer frees a token only once its step has ended, and two steps are in flight.
    least = max(cache(submission.context, 2 * batch.tokens), best_of * cache(submission.tokens, 0))
    weights, state, flags = packed_bytes(shape, submission.quantization, width) / count, 0.0, {}
    total, overhead = (kind.memory_gib or 0) * GIB, float(_OVERHEAD_WITHOUT_DETAILS)
    if details:
        total, overhead = total - _RESERVED, _overhead(submission, details, count, batch, width)
        state, flags = _state(submission, details, batch) / count, _flags(submission, details, kind, batch)
    overhead += _ENCODER * shape.multimodal
    room = float(args.get("gpu-memory-utilization", GPU_MEMORY_UTILIZATION)) * total
    each = cache(submission.context, 0) + (details.state_bytes / count if details else 0)
    adapters = slot_bytes(submission.serving, shape, count, width)
    requests = min(batch.sequences, int(max(room - weights - adapters - overhead, 0) // max(each, 1)))
    return Memory(weights, least, state, overhead, room, Capacity(requests, submission.context), flags, adapters)


def _overhead(submission: Submission, details: Details, count: int, batch: Batch, width: int) -> float:
    """What vLLM takes before it sizes the cache, and our margin. A step peaks in an MLP or in the sampler."""
    forward = batch.tokens * (3 * details.feed_forward / count + 6 * details.hidden) * width
    sampler = batch.sequences * details.vocabulary * _BYTES_PER_LOGIT * (submission.task == "generate")
    graphs = 0 if submission.serving.args.get("enforce-eager") else _CUDA_GRAPHS
    return max(forward, sampler) + graphs + _CUDA_CONTEXT + _NCCL * (count > 1) + _MARGIN


def _state(submission: Submission, details: Details, batch: Batch) -> int:
    """The state of every sequence. A submission that sets their number is held only to what vLLM demands."""
    args = submission.serving.args
    if "max-num-seqs" not in args:
        return batch.sequences * details.state_bytes
    return max(details.state_bytes, 0 if args.get("enforce-eager") else batch.sequences * details.state_block_bytes)


def _flags(submission: Submission, details: Details, kind: GpuKind, batch: Batch) -> dict[str, int]:
    default, flags = _default_batch(kind), {}
    if details.state_bytes or batch.sequences < default.sequences:
        flags["max-num-seqs"] = batch.sequences
    if batch.tokens < default.tokens:
        flags["max-num-batched-tokens"] = batch.tokens
    return {name: value for name, value in flags.items() if name not in submission.serving.args}
