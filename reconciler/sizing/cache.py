"""What a model keeps for each request: the keys and values of its attention layers, and the state of recurrent ones."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import cycle, islice

from reconciler.sizing.catalog import catalog
from reconciler.sizing.config import Config, count_of, layer_count
from reconciler.sizing.layers import Tensor, layer_of

MOST_LAYERS = 10_000
_WINDOWED = ("sliding_attention", "chunked_attention")
_ATTENDING = ("attention", "full_attention", *_WINDOWED)
_RECURRENT = ("linear_attention", "mamba", "conv")
_KEY_OR_VALUE = re.compile(r"\.([kv])_proj\.weight(_packed)?$")
_STATEFUL = re.compile(r"\.(A_log|conv\.conv\.weight)$")


@dataclass(frozen=True)
class Cache:
    """`values` are cached for each token, and `window_values` of them only for the last `window` tokens.

    The cache splits among at most `heads` GPUs. Each request also has `state_bytes` of recurrent state. vLLM hands that
    out in blocks of `state_block_bytes`, and does not start unless it has one block for each of `max-num-seqs`.
    """

    heads: int | None
    values: int
    window: int
    window_values: int
    state_bytes: int
    state_block_bytes: int


def cache_of(text: Config, tensors: Mapping[str, Tensor]) -> Cache:
    kinds = layer_kinds(text)
    heads, values = _values_by_layer(text, kinds, tensors)
    windowed = sum(count for layer, count in values.items() if layer < len(kinds) and kinds[layer] in _WINDOWED)
    window = count_of(text, "sliding_window", "attention_chunk_size") if windowed else None
    recurrent = len({layer_of(name) for name in tensors if _STATEFUL.search(name)} - {None})
    recurrent = recurrent or sum(kind in _RECURRENT for kind in kinds)
    # vLLM groups layers by the size of the smaller kind, unless the two are near.
    fewer, more = sorted((len(values) or recurrent, recurrent))
    state, group = _state_bytes(text), more if more < 1.5 * fewer else fewer
    return Cache(heads, sum(values.values()), window or 0, windowed if window else 0, state * recurrent, state * group)


def layer_kinds(text: Config) -> list[object]:
    """The kind of each layer, in the words of transformers' `layer_types`."""
    if isinstance(kinds := text.get("layer_types") or text.get("layers_block_type"), list):
        return kinds[:MOST_LAYERS]
    if isinstance(letters := text.get("hybrid_override_pattern"), str):
        return [{"M": "mamba", "*": "attention"}.get(letter) for letter in letters[:MOST_LAYERS]]
    if period := count_of(text, "full_attention_interval", "attn_layer_period"):
        pattern = ["linear_attention"] * min(period - 1, MOST_LAYERS) + ["full_attention"]
    elif period := count_of(text, "sliding_window_pattern"):
        pattern = ["sliding_attention"] * min(period - 1, MOST_LAYERS) + ["full_attention"]
    elif usual := catalog().transformers.layer_patterns.get(str(text.get("model_type"))):
        pattern = list(usual)
    else:
        slides = count_of(text, "sliding_window") and text.get("use_sliding_window", True)
        pattern = ["sliding_attention" if slides else "full_attention"]
    return list(islice(cycle(pattern), min(layer_count(text) or 0, MOST_LAYERS)))


def _values_by_layer(
    text: Config, kinds: list[object], tensors: Mapping[str, Tensor]
) -> tuple[int | None, dict[int, int]]:
    """The number of key-value heads, and the values that each attention layer caches for a token."""
    heads = count_of(text, "num_attention_heads", "n_head", "n_heads")
    own = len(kinds) - (count_of(text, "num_kv_shared_layers") or 0)
    attending = [layer for layer, kind in enumerate(kinds) if kind in _ATTENDING and layer < own]
    if latent := count_of(text, "kv_lora_rank"):
        return 1, dict.fromkeys(attending, latent + (count_of(text, "qk_rope_head_dim") or 0))
    kv_heads = count_of(text, "num_key_value_heads") or (1 if text.get("multi_query") else heads)

    # Layers may differ in their heads, and a config may leave sizes to its class, so the tensors come first.
    rows: defaultdict[int, dict[str, int]] = defaultdict(dict)
    for name, tensor in tensors.items():
        layer, found = layer_of(name), _KEY_OR_VALUE.search(name)
        if (
            found
            and layer is not None
            and len(tensor.shape) == 2
            and tensor.shape[1] > 1
            and (layer < own or not kinds)
        ):
            rows[layer][found[1]] = tensor.shape[0]
    if rows:
        is_stateful = {layer_of(name) for name in tensors if name.endswith("self_attn.A_log")}
        both = {layer: each.get("k", 0) + each.get("v", each.get("k", 0)) for layer, each in rows.items()}
        return kv_heads, {layer: count for layer, count in both.items() if layer not in is_stateful}
    head = count_of(text, "head_dim") or (count_of(text, "hidden_size", "n_embd") or 0) // (heads or 1)
    return kv_heads, dict.fromkeys(attending, 2 * (kv_heads or 1) * head)


def _state_bytes(text: Config) -> int:
    """The state of one recurrent layer: a matrix for each head, and the last inputs of a short convolution."""

    def product(*names: str) -> int:
        first, second = (count_of(text, name) or 0 for name in names)
        return first * second

    kimi = found if isinstance(found := text.get("linear_attn_config"), dict) else {}
    inner = (
        product("linear_num_value_heads", "linear_value_head_dim")
        or product("mamba_num_heads", "mamba_head_dim")
        or count_of(text, "mamba_d_ssm")
        or product("mamba_expand", "hidden_size")
        or product("expand", "hidden_size")
        or (count_of(kimi, "num_heads") or 0) * (count_of(kimi, "head_dim") or 0)
    )
    size = count_of(text, "linear_key_head_dim", "ssm_state_size", "mamba_d_state", "state_size")
    size = size or count_of(kimi, "head_dim") or 0
    groups = count_of(text, "linear_num_key_heads", "n_groups", "mamba_n_groups") or 0
    kernel = count_of(text, "linear_conv_kernel_dim", "conv_kernel", "mamba_d_conv", "conv_L_cache") or 4
    dtype = text.get("mamba_ssm_dtype") or text.get("mamba_ssm_cache_dtype")
    is_wide = dtype == "float32" if dtype else bool(kimi) or text.get("model_type") == "nemotron_h"
    convolved = inner + 2 * groups * size or count_of(text, "hidden_size") or 0
    return inner * size * (4 if is_wide else 2) + convolved * (kernel - 1) * 2
