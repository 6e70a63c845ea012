"""Matches a checkpoint's tensors against the table of families."""

import re
from dataclasses import dataclass
from typing import Any

from reconciler.faults import Terminal
from reconciler.hub import Checkpoint
from reconciler.hub.contents import CONFIG
from reconciler.packing.streaming.decoder import Slot, decoder_slots, expert_count, size_of
from reconciler.sizing.families import ALIASES, DECODERS, MULTIMODAL, Decoder, Multimodal
from reconciler.sizing.layers import Tensor

# Old checkpoints hold these tensors, which loaders now compute themselves.
_OBSOLETE = re.compile(r"model\.layers\.\d+\.self_attn\.rotary_emb\.inv_freq")
# Qwen3.5's layers for multi-token prediction. transformers does not load them, and llmcompressor carries them over.
_DRAFT = re.compile(
    r"mtp\.(fc|norm|pre_fc_norm_(embedding|hidden)|layers\.\d+\."
    r"(self_attn\.([qkvo]_proj|[qk]_norm)|mlp\.(gate|up|down)_proj|(input|post_attention)_layernorm))\.weight"
)
_VISION_BLOCK = re.compile(r"(.*\.(?:layers|blocks))\.\d+\.(.*)")
_MOST_BLOCKS = 200_000


@dataclass(frozen=True)
class Survey:
    """The names of a checkpoint's tensors, sorted by what the conversion does with them."""

    quantized: frozenset[str]
    dropped: frozenset[str]
    verbatim: frozenset[str]
    """The tensors that are copied without even a cast to the config's type."""
    ignore: list[str]
    """The linear layers that are left as they are."""


def survey(checkpoint: Checkpoint, tensors: dict[str, Tensor]) -> Survey | None:
    """Sorts a checkpoint's tensors by treatment, and raises if they do not fit its config.

    Returns None if the architecture, or any tensor, is not in the table of families.
    """
    config = checkpoint.contents.config
    if (found := _family(config, checkpoint.contents.architecture)) is None:
        return None
    family, text, multimodal = found
    prefix, head = "model.", "lm_head"
    if multimodal and "language_model.model.embed_tokens.weight" in tensors:
        prefix, head = "language_model.model.", "language_model.lm_head"
    elif multimodal and "model.language_model.embed_tokens.weight" in tensors:
        prefix = "model.language_model."
    slots = {prefix + name: slot for name, slot in decoder_slots(family, text)}
    if multimodal:
        slots |= _vision_slots(multimodal, config.get("vision_config"), tensors)

    if checkpoint.contents.architecture == f"{family.name}ForSequenceClassification":
        labels = len(names) if isinstance(names := config.get("id2label"), dict) else size_of(config, "num_labels")
        slots["score.weight"] = Slot((labels, size_of(text, "hidden_size")), "spared")
        tied = []
    else:
        is_tied = config.get("tie_word_embeddings", text.get("tie_word_embeddings") or (multimodal or family).tied)
        tied = ["lm_head"] if is_tied and f"{head}.weight" not in tensors else []
        if not tied:
            slots[f"{head}.weight"] = Slot(slots[f"{prefix}embed_tokens.weight"].shape, "spared")

    draft = sorted(filter(_DRAFT.fullmatch, tensors)) if family.hybrid and text.get("mtp_num_hidden_layers") else []
    slots |= {name: Slot(tensors[name].shape, "spared") for name in draft}
    dropped = frozenset(filter(_OBSOLETE.fullmatch, tensors))
    if tensors.keys() - slots.keys() - dropped:
        return None
    if wrong := sorted(
        name for name, slot in slots.items() if name not in tensors or not slot.fits(tensors[name].shape)
    ):
        raise Terminal(
            "WeightsMismatch",
            f"The weights of {checkpoint.model.repo} do not fit its {CONFIG}: {len(wrong)} are missing or of another "
            f"shape, such as {wrong[0]}. Save the model again.",
        )
    spared = [name.removesuffix(".weight") for name, slot in slots.items() if slot.role == "spared"]
    quantized = frozenset(name for name, slot in slots.items() if slot.role == "quantized")
    return Survey(quantized, dropped, frozenset(draft), spared + tied)


def _family(
    config: dict[str, Any], architecture: str | None
) -> tuple[Decoder, dict[str, Any], Multimodal | None] | None:
    multimodal = MULTIMODAL.get(str(config.get("model_type")))
    text = config.get("text_config", config) if multimodal else config
    if not isinstance(text, dict):
        return None
    kind = str(text.get("model_type"))
    if multimodal:
        kind = ALIASES.get(kind, kind)
    if (family := DECODERS.get(kind)) is None:
        return None
    if multimodal:
        known = architecture == multimodal.architecture and kind in multimodal.decoders
    else:
        known = architecture in (f"{family.name}ForCausalLM", f"{family.name}ForSequenceClassification")
    return (family, text, multimodal) if known and _states_its_layers(family, text) else None


def _states_its_layers(family: Decoder, text: dict[str, Any]) -> bool:
    layers, experts = size_of(text, "num_hidden_layers"), expert_count(text) if family.experts else 1
    if layers is None or not experts or max(layers, 1) * experts > _MOST_BLOCKS:
        return False
    return not family.hybrid or (isinstance(kinds := text.get("layer_types"), list) and len(kinds) == layers)


def _vision_slots(family: Multimodal, config: object, tensors: dict[str, Tensor]) -> dict[str, Slot]:
    """The slots of the vision part.

    Shapes are taken from the checkpoint, but every block that the config counts must have the same tensors as the
    others.
    """
    linear = re.compile(rf"(model\.)?({family.linear})\.weight")
    known = re.compile(rf"(model\.)?({family.linear}|{family.other})(\.weight|\.bias)?")
    slots = {
        name: Slot(tensor.shape, "spared" if linear.fullmatch(name) else "other")
        for name, tensor in sorted(tensors.items())
        if known.fullmatch(name)
    }
    depth = (size_of(config, "depth") or size_of(config, "num_hidden_layers")) if isinstance(config, dict) else None
    parts = {match.groups() for name in slots if (match := _VISION_BLOCK.fullmatch(name))}
    for stem, part in parts:
        for block in range(min(depth or 0, len(tensors))):
            slots.setdefault(f"{stem}.{block}.{part}", Slot(()))
    return slots if parts else slots | {"the vision tower": Slot(())}
