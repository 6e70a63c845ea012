"""Derives a model's shape from its config and its tensor headers, both of which are untrusted input."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from reconciler.sizing.layers import FLOAT_BYTES, Tensor, is_linear

GROUP_SIZES = (128, 64, 32)
_CONTEXT = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length", "max_sequence_length")
_CLASSIFIER = re.compile(r"ForSequenceClassification$|RewardModel$")
_GENERATOR = re.compile(r"(ForCausalLM|ForConditionalGeneration|LMHeadModel)$")
_KEY_OR_VALUE = re.compile(r"(?!.*(vision|visual|audio)).*\.[kv]_proj\.weight(_packed)?")

Config = Mapping[str, Any]


@dataclass(frozen=True)
class ModelShape:
    """The sizes and capabilities of a model that matter for serving. A field is None if the model's files do not say.

    The layers that may be quantized hold `linear_values` values in `linear_rows` rows, and `group_size` divides every
    row. `kv_values` is the number of values cached for each token, over all layers. `quantized` is the scheme that the
    model was published in, or "none".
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
    task: Literal["generate", "classify", "other"] | None
    has_chat_template: bool
    multimodal: bool


def shape_of(config: Config, tensors: Mapping[str, Tensor], *, has_chat_template: bool) -> ModelShape:
    """Derives a model's shape from its `config.json` and its safetensors headers."""
    text = next((config[key] for key in ("text_config", "llm_config") if isinstance(config.get(key), dict)), config)
    linear = [tensor for name, tensor in tensors.items() if is_linear(name, tensor)]
    widths: Counter[int] = Counter()
    for tensor in tensors.values():
        widths[FLOAT_BYTES.get(tensor.dtype, 2)] += tensor.size
    heads = _count(text, "num_attention_heads", "n_head", "n_heads")
    kv_heads, kv_values = _kv_cache(text, heads, tensors)
    return ModelShape(
        stored_bytes=widths.total(),
        value_bytes=max(widths, key=widths.__getitem__, default=2),
        linear_values=sum(tensor.values for tensor in linear),
        linear_rows=sum(tensor.values // tensor.shape[-1] for tensor in linear),
        group_size=next((size for size in GROUP_SIZES if not any(t.shape[-1] % size for t in linear)), None),
        quantized=quantization_of(config),
        attention_heads=heads,
        kv_heads=kv_heads,
        kv_values=kv_values,
        context=_context(text),
        task=_task(config),
        has_chat_template=has_chat_template,
        multimodal=any(key in config for key in ("vision_config", "audio_config")),
    )


def _count(config: Config, *names: str) -> int | None:
    return next((value for name in names if type(value := config.get(name)) is int and 0 < value < 2**31), None)


def _kv_cache(text: Config, heads: int | None, tensors: Mapping[str, Tensor]) -> tuple[int | None, int]:
    """The number of heads that the KV cache can be split among, and the number of values cached for each token."""
    layers = _count(text, "num_hidden_layers", "n_layer", "n_layers")
    if isinstance(kinds := text.get("layer_types"), list):
        layers = sum(
            kind in ("attention", "full_attention", "sliding_attention", "chunked_attention") for kind in kinds
        )
    elif layers:
        layers //= _count(text, "full_attention_interval") or 1
    if layers and (latent := _count(text, "kv_lora_rank")):
        return 1, layers * (latent + (_count(text, "qk_rope_head_dim") or 0))
    kv_heads = _count(text, "num_key_value_heads") or (1 if text.get("multi_query") else heads)
    # A multimodal model's text_config may leave out whatever has its class's default, so the tensors come first.
    if rows := sum(t.shape[0] for name, t in tensors.items() if t.shape and _KEY_OR_VALUE.fullmatch(name)):
        return kv_heads, rows
    head = _count(text, "head_dim") or (_count(text, "hidden_size", "n_embd") or 0) // (heads or 1)
    return kv_heads, 2 * (layers or 0) * (kv_heads or 1) * head


def _context(text: Config) -> int | None:
    """The model's maximum context length, derived as vLLM derives it."""
    length, rope = _count(text, *_CONTEXT), text.get("rope_parameters") or text.get("rope_scaling")
    if length is None or not isinstance(rope, dict) or "gemma3" in str(text.get("model_type")):
        return length
    kind, factor = rope.get("rope_type", rope.get("type")), rope.get("factor")
    if kind in ("su", "longrope", "llama3") or not isinstance(factor, int | float) or not 1 <= factor < 2**20:
        return length
    original = _count(rope, "original_max_position_embeddings") if kind == "yarn" else None
    return int((original or length) * factor)


def _task(config: Config) -> Literal["generate", "classify", "other"] | None:
    match config.get("architectures"):
        case [str(name), *_] if _CLASSIFIER.search(name):
            return "classify"
        case [str(name), *_]:
            return "generate" if _GENERATOR.search(name) and not config.get("is_encoder_decoder") else "other"
    return None


def quantization_of(config: Config) -> str:
    """The scheme that a model's config says it is quantized in: `none`, `fp8`, or the name of another scheme."""
    match config:
        case {"quantization_config": dict(found)} | {"text_config": {"quantization_config": dict(found)}} if found:
            return _scheme(found)
    return "none"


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
