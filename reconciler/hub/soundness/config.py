"""Values in config.json that transformers refuses, and so vLLM too."""

from collections.abc import Iterator

from reconciler.hub.contents import CONFIG, invalid
from reconciler.hub.source import Source
from reconciler.sizing.catalog import catalog
from reconciler.sizing.config import Config, count_of, layer_count, text_config, with_defaults

_DTYPES = (None, "auto", "float8_e4m3fn", "bfloat16", "float16", "float32", "float64", "half", "float")
_POSITIVE = ("vocab_size", "hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads", "head_dim")
_ROPE_FIELDS = {
    "linear": ("factor",),
    "dynamic": ("factor",),
    "yarn": ("factor",),
    "longrope": ("short_factor", "long_factor"),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor"),
}
# Other spellings that loaders translate.
_ROPE_ALIASES = ("mrope", "su")


def check_config(source: Source, config: Config) -> None:
    """Raises `Terminal` for the first fault. Fields are checked only in the families whose fields the catalog has."""
    if problem := next(_problems(config), None):
        raise invalid(source, CONFIG, problem)


def _problems(config: Config) -> Iterator[str]:
    if not isinstance(config.get("model_type"), str):
        yield "has no model_type"
    if (dtype := config.get("dtype", config.get("torch_dtype"))) not in _DTYPES:
        yield f"has the unknown dtype {_shown(dtype)}"
    text = text_config(config)
    if isinstance(kinds := text.get("layer_types"), list) and len(kinds) != (layer_count(text) or len(kinds)):
        yield f"has {len(kinds)} layer_types for {layer_count(text)} layers"
    if not (fields := catalog().transformers.fields.get(str(text.get("model_type")))):
        return
    for name, field in fields.items():
        if name in text and type(text[name]).__name__ not in field.types:
            yield f"has {name}: {_shown(text[name])}, which must be {' or '.join(sorted(field.types - {'NoneType'}))}"
    text = with_defaults(text)
    yield from (
        f"has {name}: {text[name]}" for name in _POSITIVE if text.get(name) is not None and not count_of(text, name)
    )
    for name in {"hidden_act", "hidden_activation"} & fields.keys():
        if text[name] not in (None, *catalog().transformers.activations):
            yield f"has the unknown {name} {_shown(text[name])}"
    heads, kv_heads, vocabulary = (text[name] for name in ("num_attention_heads", "num_key_value_heads", "vocab_size"))
    if heads % kv_heads:
        yield f"has {heads} attention heads, which its {kv_heads} num_key_value_heads do not divide"
    if text["model_type"] in ("llama", "gemma2", "gemma3_text") and text["hidden_size"] % heads:
        yield f"has a hidden_size of {text['hidden_size']}, which its {heads} attention heads do not divide"
    if type(pad := text.get("pad_token_id")) is int and not -vocabulary <= pad < vocabulary:
        yield f"has pad_token_id {pad}, outside its vocab_size of {vocabulary}"
    for name in ("rope_scaling", "rope_parameters"):
        yield from _rope_problems(name, text.get(name) or {})


def _rope_problems(name: str, rope: object) -> Iterator[str]:
    if not isinstance(rope, dict):
        yield f"has {name}: {_shown(rope)}, which must be an object"
        return
    kind = str(rope.get("rope_type") or rope.get("type") or "default")
    if kind not in (*catalog().transformers.rope_types, *_ROPE_ALIASES):
        yield f"has the unknown rope_type {_shown(kind)} in {name}"
    yield from (f"lacks {field} in {name}" for field in _ROPE_FIELDS.get(kind, ()) if field not in rope)


def _shown(value: object) -> str:
    return "null" if value is None else repr(value)[:60]
