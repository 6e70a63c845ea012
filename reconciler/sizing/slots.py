"""Lists the tensors that a language model must have, given its config."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from reconciler.sizing.families import Decoder

Size = int | None
"""A dimension, or None if the config leaves it to a default of transformers."""


@dataclass(frozen=True)
class Slot:
    """The expected shape of a tensor, and its role in quantization."""

    shape: tuple[Size, ...]
    role: Literal["quantized", "spared", "other"] = "other"
    """A spared tensor is a linear layer's weight, which a loader must be told is not quantized."""

    def fits(self, shape: tuple[int, ...]) -> bool:
        return len(shape) == len(self.shape) and all(a in (None, b) for a, b in zip(self.shape, shape, strict=True))


Slots = Iterator[tuple[str, Slot]]


def size_of(config: dict[str, Any], *keys: str) -> Size:
    """The product of the config's values at `keys`, or None if one of them is missing or invalid."""
    product = 1
    for key in keys:
        if type(value := config.get(key)) is not int or value < 0:
            return None
        product *= value
    return product


def expert_count(config: dict[str, Any]) -> Size:
    return size_of(config, "num_local_experts") or size_of(config, "num_experts")


def decoder_slots(family: Decoder, config: dict[str, Any]) -> Slots:
    """Yields the name and slot of every tensor of the decoder, without its head."""
    hidden = size_of(config, "hidden_size")
    yield "embed_tokens.weight", Slot((size_of(config, "vocab_size"), hidden))
    yield "norm.weight", Slot((hidden,))
    for layer in range(config["num_hidden_layers"]):
        is_linear = family.hybrid and config["layer_types"][layer] == "linear_attention"
        attention = _linear_attention(family, config) if is_linear else _attention(family, config)
        norms = ((f"{norm}.weight", Slot((hidden,))) for norm in family.norms)
        for name, slot in (*attention, *_feed_forward(family, config, layer), *norms):
            yield f"layers.{layer}.{name}", slot


def _sum(*sizes: Size) -> Size:
    return None if None in sizes else sum(filter(None, sizes))


def _projection(name: str, rows: Size, columns: Size, bias: object) -> Slots:
    yield f"{name}.weight", Slot((rows, columns), "quantized")
    if bias:
        yield f"{name}.bias", Slot((rows,))


def _attention(family: Decoder, config: dict[str, Any]) -> Slots:
    hidden, heads = size_of(config, "hidden_size"), size_of(config, "num_attention_heads")
    if config.get("head_dim") is None and hidden and heads:
        config = config | {"head_dim": hidden // heads}
    queries, keys = (size_of(config, count, "head_dim") for count in ("num_attention_heads", "num_key_value_heads"))
    asked = family.biases.startswith("attention") and config.get("attention_bias")
    bias = asked or (family.biases == "qkv" and (not family.experts or config.get("qkv_bias", True)))
    inputs = {"q": queries and queries * (1 + family.hybrid), "k": keys, "v": keys}
    for name, rows in ({"qkv": _sum(*inputs.values())} if "qkv_proj" in family.fused else inputs).items():
        yield from _projection(f"self_attn.{name}_proj", rows, hidden, bias)
    yield from _projection("self_attn.o_proj", hidden, queries, asked and family.biases != "attention inputs")
    for name, width in {"q_norm": queries, "k_norm": keys}.items() if family.head_norms else ():
        yield (
            f"self_attn.{name}.weight",
            Slot((width if family.head_norms == "whole" else size_of(config, "head_dim"),)),
        )


def _linear_attention(family: Decoder, config: dict[str, Any]) -> Slots:
    hidden, heads = size_of(config, "hidden_size"), size_of(config, "linear_num_value_heads")
    keys = size_of(config, "linear_num_key_heads", "linear_key_head_dim")
    values = size_of(config, "linear_num_value_heads", "linear_value_head_dim")
    mixed = keys and values and 2 * keys + values
    yield "linear_attn.out_proj.weight", Slot((hidden, values), "spared")
    apart = {"qkv": mixed, "z": values, "b": heads, "a": heads}
    for name, rows in (
        {"qkvz": _sum(mixed, values), "ba": _sum(heads, heads)} if "in_proj" in family.fused else apart
    ).items():
        yield f"linear_attn.in_proj_{name}.weight", Slot((rows, hidden), "spared")
    yield "linear_attn.conv1d.weight", Slot((mixed, 1, size_of(config, "linear_conv_kernel_dim")))
    yield "linear_attn.norm.weight", Slot((size_of(config, "linear_value_head_dim"),))
    yield "linear_attn.A_log", Slot((heads,))
    yield "linear_attn.dt_bias", Slot((heads,))


def _feed_forward(family: Decoder, config: dict[str, Any], layer: int) -> Slots:
    hidden, experts = size_of(config, "hidden_size"), expert_count(config) or 0

    def mlp(prefix: str, width: str, names: tuple[str, ...] = ("gate_proj", "up_proj", "down_proj")) -> Slots:
        inner, bias = size_of(config, width), family.biases == "attention and mlp" and config.get("mlp_bias")
        shapes = dict(zip(names, ((inner, hidden), (inner, hidden), (hidden, inner)), strict=True))
        if "gate_up_proj" in family.fused:
            shapes = {"gate_up_proj": (_sum(inner, inner), hidden), "down_proj": (hidden, inner)}
        for name, shape in shapes.items():
            yield from _projection(f"{prefix}.{name}", *shape, bias)

    if family.experts == "mixtral":
        yield "block_sparse_moe.gate.weight", Slot((experts, hidden), "spared")
        for expert in range(experts):
            yield from mlp(f"block_sparse_moe.experts.{expert}", "intermediate_size", ("w1", "w3", "w2"))
    elif family.experts and _is_sparse(config, layer):
        yield "mlp.gate.weight", Slot((experts, hidden), "spared")
        for expert in range(experts):
            yield from mlp(f"mlp.experts.{expert}", "moe_intermediate_size")
        if family.experts == "qwen with shared":
            yield from mlp("mlp.shared_expert", "shared_expert_intermediate_size")
            yield "mlp.shared_expert_gate.weight", Slot((1, hidden), "spared")
    else:
        yield from mlp("mlp", "intermediate_size")


def _is_sparse(config: dict[str, Any], layer: int) -> bool:
    dense = config.get("mlp_only_layers")
    step = size_of(config, "decoder_sparse_step") or 1
    return not (isinstance(dense, list) and layer in dense) and (layer + 1) % step == 0
