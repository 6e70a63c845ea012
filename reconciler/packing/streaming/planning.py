"""Plans a checkpoint's conversion from its config and headers alone."""

import json
from typing import Any

from reconciler.faults import Terminal
from reconciler.hub import Checkpoint
from reconciler.hub.contents import CONFIG, INDEX
from reconciler.packing.config import cleaned
from reconciler.packing.streaming.conversion import VALUE_BYTES, Conversion, Step, Treatment, lay_out
from reconciler.packing.streaming.recipes import Recipe
from reconciler.packing.streaming.survey import Survey, survey
from reconciler.sizing.layers import FLOAT_BYTES

_DTYPES = {"bfloat16": "BF16", "float16": "F16", "float32": "F32"}


def plan_conversion(checkpoint: Checkpoint, quantization: str) -> Conversion | None:
    """Plans the streaming conversion.

    Returns None unless every tensor is recognized, and the model is then left to llmcompressor.
    """
    config, repo = checkpoint.contents.config, checkpoint.model.repo
    tensors = {name: tensor for header in checkpoint.headers.values() for name, tensor in header.tensors.items()}
    stored = {tensor.dtype for tensor in tensors.values()}
    has_duplicates = len(tensors) != sum(len(header.tensors) for header in checkpoint.headers.values())
    if config.get("quantization_config") or has_duplicates or not stored <= FLOAT_BYTES.keys():
        return None
    if (dtype := _loaded_dtype(config, stored)) is None or (found := survey(checkpoint, tensors)) is None:
        return None
    if not found.quantized:
        raise Terminal(
            "NothingQuantized",
            f"{repo} ({checkpoint.contents.architecture}) has no linear layer that {quantization} can quantize. "
            "Set quantization to none.",
        )
    shape = checkpoint.model.shape
    recipe = Recipe(quantization, shape.group_size if shape and quantization == "int4" else None)
    if quantization == "int4" and not recipe.group_size:
        return None
    steps = {shard: _steps(checkpoint, shard, found, dtype) for shard in checkpoint.headers}
    layouts = {shard: lay_out(steps[shard], recipe) for shard in steps}
    written = [tensor for layout in layouts.values() for tensor in layout.values()]
    # The format allows no padding, so a matrix of odd size would misalign whatever follows it.
    if any(not tensor.size or tensor.data_offsets[0] % VALUE_BYTES[tensor.dtype] for tensor in written):
        return None

    rewritten = {CONFIG: _json(cleaned(config | {"quantization_config": recipe.quantization_config(found.ignore)}))}
    if checkpoint.contents.indexed:
        weight_map = dict(sorted((name, shard) for shard, layout in layouts.items() for name in layout))
        total = sum(tensor.size for tensor in written)
        rewritten[INDEX] = _json({"metadata": {"total_size": total}, "weight_map": weight_map})
    return Conversion(repo, recipe, steps, rewritten)


def _loaded_dtype(config: dict[str, Any], stored: set[str]) -> str | None:
    """The type that transformers would cast every weight to before llmcompressor sees it, or None if unknown."""
    if asked := config.get("dtype") or config.get("torch_dtype"):
        return _DTYPES.get(str(asked))
    return next(iter(stored)) if len(stored) == 1 else None


def _steps(checkpoint: Checkpoint, shard: str, found: Survey, dtype: str) -> list[Step]:
    steps, end = [], 0
    for name, tensor in sorted(checkpoint.headers[shard].tensors.items(), key=lambda item: item[1].data_offsets):
        size = tensor.values * FLOAT_BYTES[tensor.dtype]
        if tensor.data_offsets != (end, end + size) or min(tensor.shape, default=0) < 0:
            raise Terminal(
                "CorruptWeights",
                f"The header of {shard} of {checkpoint.model.repo} gives {name} a place that does not fit its shape "
                "or its neighbours. Upload or copy it again.",
            )
        end += size
        treatment = Treatment.QUANTIZE if name in found.quantized else Treatment.KEEP
        loaded = tensor.dtype if name in found.verbatim else dtype
        steps.append(Step(name, tensor, Treatment.DROP if name in found.dropped else treatment, loaded))
    return steps


def _json(content: dict[str, Any]) -> bytes:
    return (json.dumps(content, indent=2) + "\n").encode()
