"""Reads values from a model's config.json, which is untrusted input."""

from collections.abc import Mapping
from typing import Any

from reconciler.sizing.catalog import catalog
from reconciler.sizing.families import ALIASES

Config = Mapping[str, Any]


def text_config(config: Config) -> Config:
    """The part of a config that describes the language model."""
    return next((config[key] for key in ("text_config", "llm_config") if isinstance(config.get(key), dict)), config)


def with_defaults(text: Config) -> Config:
    """A language model's config with what transformers fills in, for the families whose defaults are known."""
    fields = catalog().transformers.fields.get(str(text.get("model_type")), {})
    filled = {name: field.default for name, field in fields.items()} | dict(text)
    is_known = bool(fields) or str(text.get("model_type")) in ALIASES
    if is_known and filled.get("num_key_value_heads", 0) is None:
        filled["num_key_value_heads"] = filled.get("num_attention_heads")
    return filled


def count_of(config: Config, *names: str) -> int | None:
    """The first of the fields `names` that holds a positive whole number of a sane size."""
    return next((value for name in names if type(value := config.get(name)) is int and 0 < value < 2**31), None)


def layer_count(text: Config) -> int | None:
    return count_of(text, "num_hidden_layers", "n_layer", "n_layers")


def quantization_config(config: Config) -> dict[str, Any]:
    match config:
        case {"quantization_config": dict(found)} | {"text_config": {"quantization_config": dict(found)}}:
            return found
    return {}


def without_quantization(config: Config) -> dict[str, Any]:
    kept = {key: value for key, value in config.items() if key != "quantization_config"}
    return kept | (
        {"text_config": without_quantization(text)} if isinstance(text := kept.get("text_config"), dict) else {}
    )
