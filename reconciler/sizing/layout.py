"""The tensors that a whole checkpoint must have, for the families in `families`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from reconciler.sizing.cache import layer_kinds
from reconciler.sizing.config import with_defaults
from reconciler.sizing.families import ALIASES, DECODERS, MULTIMODAL, Decoder, Multimodal
from reconciler.sizing.layers import Tensor
from reconciler.sizing.slots import Slot, decoder_slots, expert_count, size_of

# Old checkpoints hold these tensors, which loaders now compute themselves.
_OBSOLETE = re.compile(r"model\.layers\.\d+\.self_attn\.rotary_emb\.inv_freq")
# Qwen3.5's layers for multi-token prediction. transformers does not load them, and llmcompressor carries them over.
_DRAFT = re.compile(
    r"mtp\.(fc|norm|pre_fc_norm_(embedding|hidden)|layers\.\d+\."
    r"(self_attn\.([qkvo]_proj|[qk]_norm)|(input|post_attention)_layernorm"
    r"|mlp\.(((experts\.\d+|shared_expert)\.)?(gate|up|down)_proj|gate|shared_expert_gate)))\.weight"
)
_VISION_BLOCK = re.compile(r"(.*\.(?:layers|blocks))\.\d+\.(.*)")
_MOST_BLOCKS = 200_000


@dataclass(frozen=True)
class Layout:
    """The slots of a checkpoint's language model, and of its vision part and draft layers if it has them."""

    language: dict[str, Slot]
    vision: dict[str, Slot]
    draft: dict[str, Slot]
    obsolete: frozenset[str]
    unexpected: frozenset[str]
    """The checkpoint's tensors that are none of the above."""
    has_tied_head: bool
    """Whether the head is left out because it shares the embeddings' weights."""

    @property
    def slots(self) -> dict[str, Slot]:
        return self.language | self.vision | self.draft


def layout_of(config: dict[str, Any], architecture: str | None, tensors: Mapping[str, Tensor]) -> Layout | None:
    """Returns None if the architecture is not in the table of families."""
    if (found := _family(config, architecture)) is None:
        return None
    family, text, multimodal = found
    prefix, head = "model.", "lm_head"
    if multimodal and any(name.startswith("language_model.model.") for name in tensors):
        prefix, head = "language_model.model.", "language_model.lm_head"
    elif (multimodal or family.hybrid) and any(name.startswith("model.language_model.") for name in tensors):
        prefix = "model.language_model."
    language = {prefix + name: slot for name, slot in decoder_slots(family, text)}

    has_tied_head = False
    if architecture == f"{family.name}ForSequenceClassification":
        labels = len(names) if isinstance(names := config.get("id2label"), dict) else size_of(config, "num_labels")
        language["score.weight"] = Slot((labels, size_of(text, "hidden_size")), "spared")
    else:
        is_tied = config.get("tie_word_embeddings", text.get("tie_word_embeddings") or (multimodal or family).tied)
        if not (has_tied_head := bool(is_tied) and f"{head}.weight" not in tensors):
            language[f"{head}.weight"] = Slot(language[f"{prefix}embed_tokens.weight"].shape, "spared")

    vision = _vision_slots(multimodal, config.get("vision_config"), tensors) if multimodal else {}
    drafts = sorted(filter(_DRAFT.fullmatch, tensors)) if family.hybrid and text.get("mtp_num_hidden_layers") else []
    draft = {name: Slot(tensors[name].shape, "spared") for name in drafts}
    obsolete = frozenset(filter(_OBSOLETE.fullmatch, tensors))
    unexpected = frozenset(tensors).difference(language, vision, draft, obsolete)
    return Layout(language, vision, draft, obsolete, unexpected, has_tied_head)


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
    text = dict(with_defaults(text))
    if family.hybrid and not text.get("layer_types"):
        text["layer_types"] = layer_kinds(text)
    return (family, text, multimodal) if known and _states_its_layers(family, text) else None


def _states_its_layers(family: Decoder, text: dict[str, Any]) -> bool:
    layers, experts = size_of(text, "num_hidden_layers"), expert_count(text) if family.experts else 1
    if layers is None or not experts or max(layers, 1) * experts > _MOST_BLOCKS:
        return False
    return not family.hybrid or (isinstance(kinds := text.get("layer_types"), list) and len(kinds) == layers)


def _vision_slots(family: Multimodal, config: object, tensors: Mapping[str, Tensor]) -> dict[str, Slot]:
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
