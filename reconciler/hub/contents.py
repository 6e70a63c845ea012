"""Which of a model's files are shipped, and whether they make a model that can be served safely."""

import json
import re
from dataclasses import dataclass
from typing import Any

from reconciler.faults import Terminal
from reconciler.hub.source import Source

CONFIG = "config.json"
INDEX = "model.safetensors.index.json"
_SINGLE = "model.safetensors"
_TOKENIZER_CONFIG = "tokenizer_config.json"
# Mistral's own tokenizer has its template built in.
_CHAT_TEMPLATES = ("chat_template.jinja", "chat_template.json", "tekken.json")
_MAX_JSON_BYTES = 64 * 2**20

_VOCABULARY = re.compile(r"tokenizer\.json|tekken\.json|vocab\.(json|txt)|[\w.-]+\.(model(\.v\d+)?|tiktoken)")
_COMPANION = re.compile(
    r"(generation|tokenizer|\w*processor|quant|quantize|hf_quant)_config\.json"
    r"|special_tokens_map\.json|added_tokens\.json|merges\.txt"
    r"|chat_template\.(json|jinja)|additional_chat_templates/[\w.-]+\.jinja"
    r"|(LICEN[CS]E|NOTICE)[\w-]*(\.txt|\.md)?"
)
_SHARD = re.compile(r"(\w[\w.-]*/)*\w[\w.-]*\.safetensors")

# These model types still name their own code in `auto_map`, though transformers now supports them itself.
_BUILT_IN = ("deepseek_v2", "deepseek_v3", "falcon", "jamba", "mpt", "phi", "phi3", "phimoe", "stablelm")


@dataclass(frozen=True)
class Contents:
    """A model's config, and the names of the files that go into its artifact."""

    config: dict[str, Any]
    companions: tuple[str, ...]
    """Tokenizer, processor, chat-template and licence files."""
    shards: tuple[str, ...]
    indexed: bool
    has_chat_template: bool

    @property
    def files(self) -> tuple[str, ...]:
        """Every file to ship. Weights come last, so a cache that holds them all holds the small files too."""
        return (CONFIG, *self.companions, *([INDEX] if self.indexed else []), *self.shards)

    @property
    def architecture(self) -> str | None:
        match self.config.get("architectures"):
            case [str(name), *_]:
                return name
        return None


def examine(source: Source) -> Contents:
    """Selects the files to ship. Raises `Terminal` if the model is incomplete, pickled or needs its own code."""
    if INDEX not in source.names and _SINGLE not in source.names:
        raise _no_weights(source)
    if CONFIG not in source.names:
        raise Terminal("NoConfig", f"{source.repo} has no {CONFIG}. Save the model with save_pretrained().")
    config = _read_object(source, CONFIG)
    tokenizer = _read_object(source, _TOKENIZER_CONFIG) if _TOKENIZER_CONFIG in source.names else {}
    _refuse_remote_code(source, config, tokenizer)
    if not any(map(_VOCABULARY.fullmatch, source.names)):
        raise Terminal(
            "NoTokenizer",
            f"{source.repo} has no tokenizer. Add tokenizer.json and {_TOKENIZER_CONFIG}, "
            "from the base model or with the tokenizer's save_pretrained().",
        )
    companions = sorted(name for name in source.names if _VOCABULARY.fullmatch(name) or _COMPANION.fullmatch(name))
    shards = _indexed_shards(source)
    has_chat_template = bool(tokenizer.get("chat_template")) or any(name in source.names for name in _CHAT_TEMPLATES)
    return Contents(config, tuple(companions), shards or (_SINGLE,), bool(shards), has_chat_template)


def _no_weights(source: Source) -> Terminal:
    def has(*endings: str) -> bool:
        return any(name.endswith(endings) and name != "training_args.bin" for name in source.names)

    if "adapter_config.json" in source.names:
        return Terminal(
            "AdapterOnly",
            f"{source.repo} holds an adapter, not a whole model. "
            "Merge it into its base model with merge_and_unload(), and submit the result.",
        )
    if has(".safetensors"):
        return Terminal(
            "NoWeights",
            f"{source.repo} has safetensors files, but neither {_SINGLE} nor {INDEX} at its top. "
            "Save the model there with save_pretrained().",
        )
    if has(".bin", ".pt", ".pth", ".ckpt", ".pkl"):
        return Terminal(
            "PickledWeights",
            f"{source.repo} has only pickled weights, which can run code when loaded. "
            "Convert them to safetensors: load the model and call save_pretrained().",
        )
    if has(".gguf"):
        return Terminal(
            "GgufWeights", f"{source.repo} has only GGUF weights. Submit the safetensors model that they came from."
        )
    return Terminal("NoWeights", f"{source.repo} has no weights. Add {_SINGLE}, or shards with their index.")


def _refuse_remote_code(source: Source, config: dict[str, Any], tokenizer: dict[str, Any]) -> None:
    if config.get("model_type") in _BUILT_IN:
        return
    for name, content in ((CONFIG, config), (_TOKENIZER_CONFIG, tokenizer)):
        if content.get("auto_map"):
            raise Terminal(
                "RemoteCode",
                f"{source.repo} asks to run its own code (auto_map in {name}), which is never allowed. "
                "If transformers supports the model without that code, remove auto_map.",
            )


def _indexed_shards(source: Source) -> tuple[str, ...]:
    if INDEX not in source.names:
        return ()
    weight_map = _read_object(source, INDEX).get("weight_map")
    if not isinstance(weight_map, dict) or not weight_map:
        raise _invalid(source, INDEX, "has no weight_map")
    shards = sorted(set(map(str, weight_map.values())))
    for shard in shards:
        if not _SHARD.fullmatch(shard):
            raise _invalid(source, INDEX, f"names {shard[:100]!r}, which is not a safetensors file inside the model")
    missing = [shard for shard in shards if shard not in source.names]
    if not missing:
        return tuple(shards)
    # Saving a model as one file over a sharded one leaves the old index behind.
    if _SINGLE in source.names:
        return ()
    raise Terminal(
        "MissingShard",
        f"{source.repo} lacks {len(missing)} of the {len(shards)} shards that its index names, "
        f"such as {missing[0]}. Upload or copy the model again.",
    )


def _read_object(source: Source, name: str) -> dict[str, Any]:
    data = source.read(name, _MAX_JSON_BYTES + 1)
    if len(data) > _MAX_JSON_BYTES:
        raise _invalid(source, name, f"is larger than {_MAX_JSON_BYTES >> 20} MiB")
    try:
        # As transformers reads it: Infinity is allowed, and a byte order mark is not.
        content = json.loads(data.decode())
    except (ValueError, RecursionError) as error:
        raise _invalid(source, name, f"is not JSON in plain UTF-8 ({error})") from error
    if not isinstance(content, dict):
        raise _invalid(source, name, "is not a JSON object")
    return content


def _invalid(source: Source, name: str, problem: str) -> Terminal:
    return Terminal("InvalidModelFile", f"{name} of {source.repo} {problem}. Mend it, or save the model again.")
