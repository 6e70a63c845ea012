"""Derives a model's shape from its config and its tensor headers, both of which are untrusted input."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from reconciler.sizing.cache import Cache, cache_of
from reconciler.sizing.config import Config, count_of, quantization_config, text_config, with_defaults
from reconciler.sizing.layers import FLOAT_BYTES, Tensor, is_linear
from reconciler.sizing.pooling import Pooling

GROUP_SIZES = (128, 64, 32)
_CONTEXT = (
    *("max_position_embeddings", "n_positions", "max_seq_len", "seq_length"),
    *("max_target_positions", "max_sequence_length", "max_seq_length", "seq_len"),
)
# With these kinds of RoPE, the config's length is the scaled one already.
_PRESCALED = ("su", "longrope", "llama3", "yarn", "deepseek_yarn", "deepseek_llama_scaling")
_CLASSIFIER = re.compile(r"ForSequenceClassification$|RewardModel$")
_GENERATOR = re.compile(r"(ForCausalLM|ForConditionalGeneration|LMHeadModel|^ChatGLMModel)$")
_EMBEDDER = re.compile(r"Model$")


@dataclass(frozen=True)
class Details:
    """What the estimate of GPU fit needs beyond a model's weights and its keys and values.

    Tensor parallelism cuts `dense_width` and `expert_width`, which divide the widths of the layers that it cuts.
    `quant_group` is the number of values that share a scale in a model that was published quantized, or 0.
    """

    model_type: str
    vocabulary: int
    hidden: int
    feed_forward: int
    dense_width: int
    expert_width: int
    window: int
    window_values: int
    state_bytes: int
    state_block_bytes: int
    quant_method: str
    quant_group: int
    quantized_activations: bool


@dataclass(frozen=True)
class ModelShape:
    """The sizes and capabilities of a model that matter for serving. A field is None if the model's files do not say.

    The layers that may be quantized hold `linear_values` values in `linear_rows` rows, and `group_size` divides every
    row. `kv_values` is the number of values cached for each token, over all layers. `quantized` is the scheme that the
    model was published in, or "none". A pin that was stored without `details` keeps the estimate that it was placed by.
    """

    stored_bytes: int
    value_bytes: int
    linear_values: int
    linear_rows: int
    group_size: int | None
    quantized: str
    attention_heads: int | None
    kv_heads: int | None
    kv_values: int
    context: int | None
    task: Literal["generate", "classify", "embed", "other"] | None
    has_chat_template: bool
    multimodal: bool
    details: Details | None = None


def shape_of(
    config: Config, tensors: Mapping[str, Tensor], *, has_chat_template: bool, pooling: Pooling | None = None
) -> ModelShape:
    """Derives a model's shape from its `config.json` and its safetensors headers."""
    text = with_defaults(text_config(config))
    linear = [tensor for name, tensor in tensors.items() if is_linear(name, tensor)]
    widths: Counter[int] = Counter()
    for tensor in tensors.values():
        widths[FLOAT_BYTES.get(tensor.dtype, 2)] += tensor.size
    cache = cache_of(text, tensors)
    return ModelShape(
        stored_bytes=widths.total(),
        value_bytes=max(widths, key=widths.__getitem__, default=2),
        linear_values=sum(tensor.values for tensor in linear),
        linear_rows=sum(tensor.values // tensor.shape[-1] for tensor in linear),
        group_size=next((size for size in GROUP_SIZES if not any(t.shape[-1] % size for t in linear)), None),
        quantized=quantization_of(config),
        attention_heads=count_of(text, "num_attention_heads", "n_head", "n_heads"),
        kv_heads=cache.heads,
        kv_values=cache.values,
        context=(pooling and pooling.max_tokens) or _context(text),
        task="embed" if pooling and not config.get("is_encoder_decoder") else _task(config),
        has_chat_template=has_chat_template,
        multimodal=any(key in config for key in ("vision_config", "audio_config")),
        details=_details(config, text, cache),
    )


def _details(config: Config, text: Config, cache: Cache) -> Details:
    hidden, heads = count_of(text, "hidden_size", "n_embd", "d_model") or 0, count_of(text, "num_attention_heads")
    attention = heads * head if heads and (head := count_of(text, "v_head_dim", "head_dim")) else hidden
    wide = count_of(text, "intermediate_size", "n_inner", "ffn_dim") or 0
    has_experts = count_of(text, "num_local_experts", "num_experts", "n_routed_experts")
    expert = (count_of(text, "moe_intermediate_size") or wide) if has_experts else 0
    has_dense_layers = not has_experts or text.get("first_k_dense_replace") or text.get("mlp_only_layers")
    quantization = quantization_config(config)
    groups = found.values() if isinstance(found := quantization.get("config_groups"), dict) else ()
    schemes = [group for group in groups if isinstance(group, dict)]
    return Details(
        model_type=str(config.get("model_type"))[:100],
        vocabulary=count_of(text, "vocab_size") or 0,
        hidden=hidden,
        feed_forward=max(wide * bool(has_dense_layers), expert * (count_of(text, "num_experts_per_tok") or 1)),
        dense_width=math.gcd(attention, wide * bool(has_dense_layers)),
        expert_width=expert,
        window=cache.window,
        window_values=cache.window_values,
        state_bytes=cache.state_bytes,
        state_block_bytes=cache.state_block_bytes,
        quant_method=str(quantization.get("quant_method", "")).lower()[:40],
        quant_group=max(map(_group, [quantization, *(scheme.get("weights") for scheme in schemes)])),
        quantized_activations=any(scheme.get("input_activations") for scheme in schemes),
    )


def _group(scheme: object) -> int:
    match scheme:
        case {"weight_block_size": [_, int(size)]} | {"block_structure": [_, int(size)]} | {"group_size": int(size)}:
            return size if 0 < size < 2**31 else 0
    return 0


def _context(text: Config) -> int | None:
    """The model's maximum context length, derived as vLLM derives it."""
    length = count_of(text, "model_max_length") or min(
        filter(None, (count_of(text, n) for n in _CONTEXT)), default=None
    )
    rope = text.get("rope_parameters") or text.get("rope_scaling")
    if length is None or not isinstance(rope, dict) or "gemma3" in str(text.get("model_type")):
        return length
    kind, factor = rope.get("rope_type", rope.get("type")), rope.get("factor")
    if kind in _PRESCALED or not isinstance(factor, int | float) or not 1 <= factor < 2**20:
        return length
    return int(length * factor)


def _task(config: Config) -> Literal["generate", "classify", "embed", "other"] | None:
    match config.get("architectures"):
        case [str(name), *_] if _CLASSIFIER.search(name):
            return "classify"
        case [str(), *_] if config.get("is_encoder_decoder"):
            return "other"
        case [str(name), *_]:
            return "generate" if _GENERATOR.search(name) else "embed" if _EMBEDDER.search(name) else "other"
    return None


def quantization_of(config: Config) -> str:
    """The scheme that a model's config says it is quantized in: `none`, `fp8`, or the name of another scheme."""
    return _scheme(found) if (found := quantization_config(config)) else "none"


def _scheme(quantization: dict[str, Any]) -> str:
    match quantization:
        case {"quant_method": "fp8" | "fbgemm_fp8"} | {"quant_algo": "FP8"}:
            return "fp8"
        case {"config_groups": dict(groups)} if groups:
            return " and ".join(sorted(set(map(_weight_type, groups.values()))))[:40]
    return str(quantization.get("quant_method", "an unknown method"))[:40]


def _weight_type(group: Any) -> str:
    match group:
        case {"weights": {"type": kind, "num_bits": bits}}:
            return f"{'fp' if kind == 'float' else kind}{bits}"
    return "activations only"
