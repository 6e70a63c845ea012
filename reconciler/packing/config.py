"""Cleans a model's config.json: drops what must not be shipped, and adds what loaders need for quantization."""

import re
from typing import Any

_DROPPED = (
    # Older vLLM refuses a quantization config that has these.
    "scale_dtype",
    "zp_dtype",
    # These send the loader to files that are not shipped.
    "auto_map",
    "configuration_files",
    "transformers_weights",
)
# The multimodal models whose modules transformers renames as it loads them, and how.
_RENAMED_TYPES = ("gemma3", "mistral3", "qwen2_5_vl")
_RENAMES = (
    (r"^(model\.)?vision_tower\.(vision_model\.)?", "model.vision_tower."),
    (r"^(multi_modal_projector|visual)\.", r"model.\1."),
    (r"^language_model\.lm_head$", "lm_head"),
    # llmcompressor spares this subclass of Linear but does not list it.
    (r"^.*vision_tower\..*head\.mlp\.fc1$", "model.vision_tower.head.attention.out_proj"),
)


def cleaned(config: Any) -> Any:
    """Drops unsafe keys from a config, and adds transformers' names for the layers that are not quantized.

    llmcompressor lists those layers as the files name them, which suits vLLM, but transformers looks for its own names.
    """
    config = _pruned(config)
    match config:
        case {"model_type": kind, "quantization_config": {"ignore": list(names)} as section} if kind in _RENAMED_TYPES:
            renamed = {re.sub(old, new, name) for name in names if isinstance(name, str) for old, new in _RENAMES}
            section["ignore"] = names + sorted(name for name in renamed if name not in names)
    return config


def _pruned(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {key: _pruned(item) for key, item in value.items() if key not in _DROPPED and not _names_kernel(key, item)}


def _names_kernel(key: str, value: Any) -> bool:
    """Whether a setting names an attention or experts implementation as owner/name.

    That is code which transformers would download.
    """
    return "_implementation" in key and "/" in str(value)
