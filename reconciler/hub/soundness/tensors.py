"""Compares a checkpoint's tensors with its config, by name and by shape.

A family in `sizing.families` is compared tensor by tensor. Any other gets the checks that hold for every decoder.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from reconciler.faults import Terminal
from reconciler.hub.contents import CONFIG, Contents
from reconciler.sizing.catalog import catalog
from reconciler.sizing.config import count_of, layer_count, quantization_config, text_config, without_quantization
from reconciler.sizing.families import DECODERS
from reconciler.sizing.layers import FLOAT_BYTES, FUSED_EXPERTS, Tensor, is_quantized, layer_of
from reconciler.sizing.layout import Layout, layout_of
from reconciler.sizing.slots import Slot

Tensors = Mapping[str, Tensor]

_UNWRAP = "Unwrap the model before saving it, or take that part out of the names."
_MERGE = "Merge the adapter with merge_and_unload(), and save the result."
# What trainers leave in the names of tensors, and the way out.
_LEFTOVERS = {
    r"(^|\.)(_checkpoint_wrapped_module|_fsdp_wrapped_module|_orig_mod|_forward_module)\.": _UNWRAP,
    r"^(module|pretrained_model|model\.model)\.|language_model\.language_model\.": _UNWRAP,
    r"(^|\.)_flat_param": "FSDP's shards are still flat. Save a full state dict.",
    r"^base_model\.model\.|\.(base_layer|modules_to_save|lora_[AB]\.default)\.": _MERGE,
    r"^v_head\.": "That is the value head of a reinforcement-learning run. Save the language model alone.",
}
_EMBEDDINGS = re.compile(r"((model|language_model|transformer|backbone)\.){1,2}(embed_tokens|wte|embeddings)\.weight")
_HEAD = re.compile(r"(^|\.)(lm_head|embed_out|output|output_layer|head)\.")
_EXPERT = re.compile(r"\.(experts|block_sparse_moe)\.")
# Beside the config, these say how a model is quantized.
_QUANTIZATION_FILES = {"hf_quant_config.json", "quantize_config.json", "quant_config.json"}


def without_stale_quantization(repo: str, contents: Contents, tensors: Tensors) -> Contents:
    """Drops a `quantization_config` that no tensor bears out. Merging a QLoRA adapter leaves one behind."""
    stated = quantization_config(contents.config)
    if not stated or any(is_quantized(name, tensor) for name, tensor in tensors.items()) or not _has_layers(tensors):
        return contents
    warning = (
        f"{CONFIG} of {repo} has a quantization_config ({str(stated.get('quant_method'))[:40]}), but no tensor is "
        "quantized, so the key is dropped when the model is packed. Remove it."
    )
    return replace(contents, config=without_quantization(contents.config), warnings=(*contents.warnings, warning))


def check_tensors(repo: str, contents: Contents, tensors: Tensors) -> list[str]:
    """Raises `Terminal` if a loader would fail or would make up weights. Returns warnings."""
    if not (_has_layers(tensors) or layer_count(text_config(contents.config))):
        return []  # neither side names a layer, so there is nothing to compare
    architecture = contents.architecture or _usual_architecture(contents)
    # An embedding model is saved without its head, whatever architecture its config names.
    layout = None if contents.pooling else layout_of(contents.config, architecture, tensors)
    specific = _against_layout(layout, tensors) if layout else _against_any_decoder(contents, tensors)
    for problems in (_of_trainers(contents, tensors), _of_layer_count(contents, tensors, layout), specific):
        if problem := next(problems, None):
            raise Terminal("WeightsMismatch", f"The weights of {repo} do not fit its {CONFIG}: {problem}")
    if layout and (extra := sorted(name for name in layout.unexpected if _is_plainly_extra(name, layout, tensors))):
        return [f"{repo} has {_some(extra)} that its {CONFIG} has no place for, and vLLM may refuse."]
    return []


def _usual_architecture(contents: Contents) -> str | None:
    """What transformers loads from a config that names no architecture."""
    family = DECODERS.get(contents.config["model_type"])
    return f"{family.name}ForCausalLM" if family else None


def _has_layers(tensors: Tensors) -> bool:
    return any(layer_of(name) is not None for name in tensors)


def _of_trainers(contents: Contents, tensors: Tensors) -> Iterator[str]:
    for pattern, advice in _LEFTOVERS.items():
        if found := next(filter(None, map(re.compile(pattern).search, tensors)), None):
            yield f"a trainer left {found[0].strip('.')} in their names, as in {found.string[:200]}. {advice}"
    if empty := sorted(name for name, tensor in tensors.items() if tensor.shape == (0,) and name.endswith(".weight")):
        yield f"there is nothing in {_some(empty)}, as ZeRO-3 and FSDP leave them. Gather the weights before saving."
    is_declared = quantization_config(contents.config) or _QUANTIZATION_FILES.intersection(contents.companions)
    if not is_declared and (quantized := sorted(name for name, each in tensors.items() if is_quantized(name, each))):
        yield f"it has no quantization_config for {_some(quantized)}. Save the model in 16 bits, or restore that key."


def _of_layer_count(contents: Contents, tensors: Tensors, layout: Layout | None) -> Iterator[str]:
    text, layers = text_config(contents.config), {layer for name in tensors if (layer := layer_of(name)) is not None}
    if not layers or not (stated := layer_count(text)) or contents.config.get("is_encoder_decoder"):
        return
    # Families outside the table may keep draft layers after the last one.
    if max(layers) + 1 < stated or (layout and max(layers) >= stated):
        yield f"they have {max(layers) + 1} layers, and it says {stated}. Save the config and the weights together."


def _against_layout(layout: Layout, tensors: Tensors) -> Iterator[str]:
    # A quantizer gives a layer's weights other names and shapes, and experts may be stored as one tensor.
    quantized = {name.rpartition(".")[0] for name, tensor in tensors.items() if is_quantized(name, tensor)}
    is_fused = any(map(FUSED_EXPERTS.search, tensors))
    # The vision part is known only if none of its names is new to us.
    slots = layout.language if layout.unexpected else layout.slots
    slots = {name: slot for name, slot in slots.items() if not (is_fused and _EXPERT.search(name))}
    if missing := sorted(name for name in slots if name not in tensors and name.rpartition(".")[0] not in quantized):
        yield _lacking(missing)
    plain = {
        name: tensors[name]
        for name in slots
        if name in tensors and (not quantized or tensors[name].dtype in (*FLOAT_BYTES, "F8_E4M3"))
    }
    if wrong := sorted(name for name, tensor in plain.items() if not slots[name].fits(tensor.shape)):
        yield _misshapen(wrong, slots[wrong[0]], tensors)


def _against_any_decoder(contents: Contents, tensors: Tensors) -> Iterator[str]:
    config, text = contents.config, text_config(contents.config)
    if contents.pooling or not (contents.architecture or "").endswith(("ForCausalLM", "LMHeadModel")):
        yield from _odd_layer(tensors)
        return
    is_tied = config.get("tie_word_embeddings", config["model_type"] not in catalog().transformers.untied)
    if not is_tied and not any(_HEAD.search(name) and layer_of(name) is None for name in tensors):
        yield _lacking(["lm_head.weight"])
    vocabulary = count_of(text, "vocab_size")
    for name, tensor in tensors.items():
        is_table = _EMBEDDINGS.fullmatch(name) or name == "lm_head.weight"
        slot = Slot((vocabulary, None))
        is_known = config["model_type"] in catalog().transformers.model_types
        if is_table and is_known and tensor.dtype in FLOAT_BYTES and not slot.fits(tensor.shape):
            yield _misshapen([name], slot, tensors)
    yield from _odd_layer(tensors)


def _odd_layer(tensors: Tensors) -> Iterator[str]:
    """Finds an inner layer that lacks a tensor which all the others, being alike, have."""
    parts: defaultdict[int, set[str]] = defaultdict(set)
    for name in tensors:
        if (layer := layer_of(name)) is not None:
            parts[layer].add(name.replace(f".{layer}.", ".N.", 1))
    match Counter(map(frozenset, parts.values())).most_common():
        case [(usual, count), (odd, 1)] if count > 1 and (odd < usual or len(usual - odd) == len(odd - usual) == 1):
            if min(parts) < (layer := next(layer for layer, each in parts.items() if each == odd)) < max(parts):
                yield _lacking(sorted(name.replace(".N.", f".{layer}.") for name in usual - odd))


def _is_plainly_extra(name: str, layout: Layout, tensors: Tensors) -> bool:
    """Whether a tensor belongs to the language model, and is not another form of one that the layout has."""
    is_of_language = layer_of(name) is not None or not (layout.vision or name.startswith(("mtp.", "model.visual.")))
    is_other_form = is_quantized(name, tensors[name]) or _EXPERT.search(name) or ".mlp.gate." in name
    return (
        is_of_language
        and not is_other_form
        and name.endswith((".weight", ".bias"))
        and f"{name.rpartition('.')[0]}.qweight" not in tensors
    )


def _lacking(names: list[str]) -> str:
    if names[0].endswith("lm_head.weight") and len(names) == 1:
        return (
            f"{names[0]} is missing, and the head is not tied to the embeddings. "
            "If it was in training, set tie_word_embeddings to true; otherwise save the model again."
        )
    return f"they lack {_some(names)}. Save the whole model again with save_pretrained()."


def _misshapen(names: list[str], slot: Slot, tensors: Tensors) -> str:
    wanted = ", ".join(str(size or "any") for size in slot.shape)
    others = f" ({len(names) - 1} more differ too)" * (len(names) > 1)
    is_vocabulary = all(_EMBEDDINGS.fullmatch(name) or _HEAD.search(name) for name in names)
    advice = (
        "If tokens were added, correct vocab_size." if is_vocabulary else "Save the config and the weights together."
    )
    return f"{names[0]} has the shape {list(tensors[names[0]].shape[:8])} and should have [{wanted}]{others}. {advice}"


def _some(names: list[str]) -> str:
    return names[0][:200] + f" and {len(names) - 1} more" * (len(names) > 1)
