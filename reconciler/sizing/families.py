"""The architectures that can be quantized as a stream. Each is tested against llmcompressor, tensor by tensor."""

from dataclasses import dataclass
from typing import Literal

_NORMS = ("input_layernorm", "post_attention_layernorm")
_GEMMA_NORMS = (*_NORMS, "pre_feedforward_layernorm", "post_feedforward_layernorm")
_GLM_NORMS = (*_NORMS, "post_self_attn_layernorm", "post_mlp_layernorm")


@dataclass(frozen=True)
class Decoder:
    """The layout of a family of language models.

    Its transformers classes are `name` followed by ForCausalLM or ForSequenceClassification.
    """

    name: str
    norms: tuple[str, ...] = _NORMS
    head_norms: bool | Literal["whole"] = False
    """Whether queries and keys are normalized, head by head or over their whole width."""
    biases: Literal["none", "qkv", "attention", "attention inputs", "attention and mlp"] = "attention"
    """`qkv` biases are always present, and the others only if the config asks for them."""
    experts: Literal["mixtral", "qwen", "qwen with shared"] | None = None
    hybrid: bool = False
    """Some layers have linear attention, and the queries of the others carry a gate."""
    fused: tuple[str, ...] = ()
    """The projections that are stored as one tensor."""
    tied: bool = False
    """Whether the head shares the embeddings' weights, if the config does not say."""


@dataclass(frozen=True)
class Multimodal:
    """The layout of a language model with a vision part, which is never quantized.

    The patterns `linear` and `other` match the names of the vision part's modules.
    """

    architecture: str
    decoders: tuple[str, ...]
    linear: str
    other: str
    tied: bool = False


DECODERS = {
    "llama": Decoder("Llama", biases="attention and mlp"),
    "mistral": Decoder("Mistral", biases="none"),
    "ministral": Decoder("Ministral", biases="none"),
    "ministral3": Decoder("Ministral3", biases="none"),
    "mixtral": Decoder("Mixtral", biases="none", experts="mixtral"),
    "qwen2": Decoder("Qwen2", biases="qkv"),
    "qwen2_moe": Decoder("Qwen2Moe", biases="qkv", experts="qwen with shared"),
    "qwen3": Decoder("Qwen3", head_norms=True),
    "qwen3_moe": Decoder("Qwen3Moe", head_norms=True, experts="qwen"),
    "qwen3_5_text": Decoder("Qwen3_5", head_norms=True, hybrid=True),
    "qwen3_5_moe_text": Decoder("Qwen3_5Moe", head_norms=True, hybrid=True, experts="qwen with shared"),
    "qwen3_next": Decoder("Qwen3Next", head_norms=True, hybrid=True, experts="qwen with shared", fused=("in_proj",)),
    "phi3": Decoder("Phi3", biases="none", fused=("qkv_proj", "gate_up_proj")),
    "granite": Decoder("Granite", biases="attention and mlp"),
    "smollm3": Decoder("SmolLM3", biases="attention and mlp", tied=True),
    "olmo2": Decoder("Olmo2", _GEMMA_NORMS[1::2], head_norms="whole"),
    "olmo3": Decoder("Olmo3", _GEMMA_NORMS[1::2], head_norms="whole"),
    "glm4": Decoder("Glm4", _GLM_NORMS, biases="attention inputs", fused=("gate_up_proj",)),
    "cohere2": Decoder("Cohere2", _NORMS[:1], tied=True),
    "gemma": Decoder("Gemma", tied=True),
    "gemma2": Decoder("Gemma2", _GEMMA_NORMS, tied=True),
    "gemma3_text": Decoder("Gemma3", _GEMMA_NORMS, head_norms=True, tied=True),
}
# Maps the model_type of a multimodal model's text part to the known decoder that it equals.
ALIASES = {"qwen2_5_vl": "qwen2", "qwen2_5_vl_text": "qwen2", "qwen3_vl_text": "qwen3"}

_PIXTRAL = r"vision_tower\.transformer\.layers\.\d+"
_SIGLIP = r"vision_tower(\.vision_model)?"
_MERGER = r"visual\.(merger|deepstack_merger_list\.\d+)"
_QWEN3_LINEAR = rf"visual\.blocks\.\d+\.(attn\.(qkv|proj)|mlp\.linear_fc[12])|{_MERGER}\.linear_fc[12]"
_QWEN3_OTHER = rf"visual\.(blocks\.\d+\.norm[12]|patch_embed\.proj|pos_embed)|{_MERGER}\.norm"

MULTIMODAL = {
    "mistral3": Multimodal(
        "Mistral3ForConditionalGeneration",
        ("mistral", "ministral3"),
        rf"{_PIXTRAL}\.(attention\.[qkvo]|feed_forward\.(gate|up|down))_proj"
        r"|multi_modal_projector\.(linear_[12]|patch_merger\.merging_layer)",
        rf"{_PIXTRAL}\.(attention|ffn)_norm|vision_tower\.(ln_pre|patch_conv)|multi_modal_projector\.norm",
        tied=True,
    ),
    "gemma3": Multimodal(
        "Gemma3ForConditionalGeneration",
        ("gemma3_text",),
        rf"{_SIGLIP}\.(encoder\.layers\.\d+\.(self_attn\.([qkv]|out)_proj|mlp\.fc[12])|head\.mlp\.fc[12])",
        rf"{_SIGLIP}\.(encoder\.layers\.\d+\.layer_norm[12]|embeddings\.(patch|position)_embedding|post_layernorm"
        r"|head\.(probe|layernorm|attention\.(in_proj_(weight|bias)|out_proj)))"
        r"|multi_modal_projector\.(mm_input_projection_weight|mm_soft_emb_norm)",
        tied=True,
    ),
    "qwen2_5_vl": Multimodal(
        "Qwen2_5_VLForConditionalGeneration",
        ("qwen2",),
        r"visual\.(blocks\.\d+\.(attn\.(qkv|proj)|mlp\.(gate|up|down)_proj)|merger\.mlp\.[02])",
        r"visual\.(blocks\.\d+\.norm[12]|merger\.ln_q|patch_embed\.proj)",
    ),
    "qwen3_vl": Multimodal("Qwen3VLForConditionalGeneration", ("qwen3",), _QWEN3_LINEAR, _QWEN3_OTHER),
    "qwen3_5": Multimodal("Qwen3_5ForConditionalGeneration", ("qwen3_5_text",), _QWEN3_LINEAR, _QWEN3_OTHER),
    "qwen3_5_moe": Multimodal("Qwen3_5MoeForConditionalGeneration", ("qwen3_5_moe_text",), _QWEN3_LINEAR, _QWEN3_OTHER),
}

ARCHITECTURES = {
    *(
        f"{decoder.name}{head}"
        for decoder in DECODERS.values()
        for head in ("ForCausalLM", "ForSequenceClassification")
    ),
    *(family.architecture for family in MULTIMODAL.values()),
}
