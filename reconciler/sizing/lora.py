"""The memory of LoRA adapters: slots on the GPUs, which vLLM sets aside when it starts, and a cache in the pod."""

from reconciler.sizing.shape import Details, ModelShape
from reconciler.spec.submission import Serving

# vLLM's own defaults.
_SLOTS, _RANK = 1, 16


def slot_bytes(serving: Serving, shape: ModelShape, count: int, value_bytes: int) -> float:
    """On each of `count` GPUs. Each slot has two matrices of the highest rank for every linear layer.

    One side of a layer is as wide as the hidden state, and every GPU holds that matrix whole. The other is split.
    """
    if not serving.takes_adapters or not (details := shape.details) or not details.hidden:
        return 0
    return int(serving.args.get("max-loras", _SLOTS)) * _values(serving, shape, details, count) * value_bytes


def host_bytes(serving: Serving, shape: ModelShape) -> float:
    """For each GPU. Its worker keeps the adapters that were used last in the pod's memory, whole and in 16 bits."""
    if not serving.takes_adapters or not (details := shape.details) or not details.hidden:
        return 0
    return int(serving.args.get("max-cpu-loras", _SLOTS)) * _values(serving, shape, details, 1) * 2


def _values(serving: Serving, shape: ModelShape, details: Details, count: int) -> float:
    """Of one adapter of the highest rank, on each of `count` GPUs."""
    values = _linear_values(shape, details)
    widths = values / _mean_width(shape, details) + values / details.hidden / count
    return int(serving.args.get("max-lora-rank", _RANK)) * widths


def _linear_values(shape: ModelShape, details: Details) -> float:
    """For a model that was published quantized, an estimate from all that it stores but one table of embeddings."""
    if shape.quantized == "none":
        return shape.linear_values
    packed = max(shape.stored_bytes - 2 * details.vocabulary * details.hidden, 0)
    return packed if shape.quantized in ("fp8", "int8") else 2 * packed


def _mean_width(shape: ModelShape, details: Details) -> float:
    """The mean of the layers' other sides: an expert's width, or that of a block's seven projections."""
    shared = (shape.kv_heads or 1) / (shape.attention_heads or shape.kv_heads or 1)
    return details.expert_width or (3 * details.feed_forward + 2 * (1 + shared) * details.hidden) / 7
