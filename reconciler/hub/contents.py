"""Which of a model's files are shipped, and whether they make a model that can be served safely."""

import json
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

from reconciler.faults import Terminal
from reconciler.hub.source import LFS_POINTER, Source, lfs_pointer
from reconciler.sizing.catalog import catalog
from reconciler.sizing.pooling import MODULES, Pooling, read_pooling

CONFIG = "config.json"
INDEX = "model.safetensors.index.json"
ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
_SINGLE = "model.safetensors"
_TOKENIZER_CONFIG = "tokenizer_config.json"
# Mistral's own tokenizer has its template built in.
_CHAT_TEMPLATE = re.compile(r"chat_template\.(jinja|json)|additional_chat_templates/default\.jinja|tekken\.json")
_MAX_JSON_BYTES = 64 * 2**20

_VOCABULARY = re.compile(r"tokenizer\.json|tekken\.json|vocab\.(json|txt)|[\w.-]+\.(model(\.v\d+)?|tiktoken)")
_COMPANION = re.compile(
    r"(generation|tokenizer|\w*processor|quant|quantize|hf_quant)_config\.json"
    r"|special_tokens_map\.json|added_tokens\.json|merges\.txt"
    r"|chat_template\.(json|jinja)|additional_chat_templates/[\w.-]+\.jinja"
    r"|(LICEN[CS]E|NOTICE)[\w-]*(\.txt|\.md)?"
)
_SHARD = re.compile(r"(\w[\w.-]*/)*\w[\w.-]*\.safetensors")

_PICKLED = (".bin", ".pt", ".pth", ".ckpt", ".pkl")
_LICENCE = ("LICEN", "NOTICE")
_NUMBERED_SHARD = re.compile(r"model-\d+-of-\d+\.safetensors")


@dataclass(frozen=True)
class Contents:
    """A model's config, and the names of the files that go into its artifact."""

    config: dict[str, Any]
    companions: tuple[str, ...]
    """Tokenizer, processor, chat-template, pooling and licence files."""
    shards: tuple[str, ...]
    indexed: bool
    has_chat_template: bool
    warnings: tuple[str, ...] = ()
    """What is odd about the model, but does not stop it from being packed."""
    pooling: Pooling | None = None
    config_name: str = CONFIG

    @property
    def files(self) -> tuple[str, ...]:
        """Every file to ship. Weights come last, so a cache that holds them all holds the small files too."""
        return (self.config_name, *self.companions, *([INDEX] if self.indexed else []), *self.shards)

    @property
    def architecture(self) -> str | None:
        return _architecture(self.config)


def examine(source: Source) -> Contents:
    """Selects the files to ship. Raises `Terminal` if the model is incomplete, pickled or needs its own code."""
    if INDEX not in source.names and _SINGLE not in source.names:
        if ADAPTER_CONFIG in source.names and ADAPTER_WEIGHTS in source.names:
            config = read_object(source, ADAPTER_CONFIG)
            return Contents(config, (), (ADAPTER_WEIGHTS,), False, False, config_name=ADAPTER_CONFIG)
        raise _no_weights(source)
    if CONFIG not in source.names:
        raise Terminal("NoConfig", f"{source.repo} has no {CONFIG}. Save the model with save_pretrained().")
    config = read_object(source, CONFIG)
    tokenizer = read_object(source, _TOKENIZER_CONFIG) if _TOKENIZER_CONFIG in source.names else {}
    _refuse_remote_code(source, config, tokenizer)
    if not any(map(_VOCABULARY.fullmatch, source.names)):
        raise Terminal(
            "NoTokenizer",
            f"{source.repo} has no tokenizer. Add tokenizer.json and {_TOKENIZER_CONFIG}, "
            "from the base model or with the tokenizer's save_pretrained().",
        )
    try:
        pooling = read_pooling(source.names, partial(_read_json, source))
    except ValueError as error:
        raise invalid(source, MODULES, str(error)) from None
    usual = (name for name in source.names if _VOCABULARY.fullmatch(name) or _COMPANION.fullmatch(name))
    companions = sorted({*usual, *(pooling.files if pooling else ())})
    _refuse_pointers(
        source, [name for name in companions if name != _TOKENIZER_CONFIG and not name.startswith(_LICENCE)]
    )
    shards = _indexed_shards(source)
    has_chat_template = bool(tokenizer.get("chat_template")) or any(map(_CHAT_TEMPLATE.fullmatch, companions))
    warnings = tuple(_other_weights(source, shards))
    return Contents(config, tuple(companions), shards or (_SINGLE,), bool(shards), has_chat_template, warnings, pooling)


def _architecture(config: dict[str, Any]) -> str | None:
    match config.get("architectures"):
        case [str(name), *_]:
            return name
    return None


def _refuse_pointers(source: Source, names: list[str]) -> None:
    with ThreadPoolExecutor(8) as pool:
        for name, start in zip(names, pool.map(lambda name: source.read(name, len(LFS_POINTER)), names), strict=True):
            if start == LFS_POINTER:
                raise lfs_pointer("InvalidModelFile", source.repo, name)


def _other_weights(source: Source, shards: tuple[str, ...]) -> Iterator[str]:
    """Warns of weights that are not packed, since they may be the newer ones."""
    packed = f"the {len(shards)} shards that {INDEX} names are packed" if shards else f"{_SINGLE} is packed"
    if shards and _SINGLE in source.names and _SINGLE not in shards:
        yield (
            f"{source.repo} has two sets of weights: {packed}, as vLLM would choose, and transformers takes "
            f"{_SINGLE}. Delete the older set."
        )
    elif strays := sorted(name for name in source.names if _NUMBERED_SHARD.fullmatch(name) and name not in shards):
        yield f"{source.repo} has two sets of weights: {packed}, and not {strays[0]}. Delete the older set."
    if ADAPTER_CONFIG in source.names:
        yield (
            f"{source.repo} has an adapter beside whole weights: {packed}, without the adapter. "
            "If it is not merged into them, merge it with merge_and_unload(); otherwise delete it."
        )


def _no_weights(source: Source) -> Terminal:
    def has(*endings: str) -> bool:
        return any(name.endswith(endings) and name != "training_args.bin" for name in source.names)

    if ADAPTER_WEIGHTS in source.names:
        return Terminal("NoConfig", f"{source.repo} has no {ADAPTER_CONFIG}. Save the adapter with save_pretrained().")
    if ADAPTER_CONFIG in source.names and not has(*_PICKLED):
        return Terminal(
            "NoWeights", f"{source.repo} has no {ADAPTER_WEIGHTS}. Save the adapter with save_pretrained()."
        )
    if has(".safetensors") and ADAPTER_CONFIG not in source.names:
        return Terminal(
            "NoWeights",
            f"{source.repo} has safetensors files, but neither {_SINGLE} nor {INDEX} at its top. "
            "Save the model there with save_pretrained().",
        )
    if has(*_PICKLED):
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
    """An `auto_map` is a mere leftover where vLLM or transformers has the class built in."""
    known, architecture = catalog(), _architecture(config)
    is_built_in = {
        CONFIG: known.has_model_type(config.get("model_type")) and known.has_architecture(architecture or ""),
        _TOKENIZER_CONFIG: str(tokenizer.get("tokenizer_class")).removesuffix("Fast")
        in known.transformers.tokenizer_classes,
    }
    for name, content in ((CONFIG, config), (_TOKENIZER_CONFIG, tokenizer)):
        if content.get("auto_map") and not is_built_in[name]:
            raise Terminal(
                "RemoteCode",
                f"{source.repo} asks to run its own code (auto_map in {name}), which is never allowed. "
                "Neither vLLM nor transformers has that class built in. If the model runs without it, remove auto_map.",
            )


def _indexed_shards(source: Source) -> tuple[str, ...]:
    if INDEX not in source.names:
        return ()
    weight_map = read_object(source, INDEX).get("weight_map")
    if not isinstance(weight_map, dict) or not weight_map:
        raise invalid(source, INDEX, "has no weight_map")
    shards = sorted(set(map(str, weight_map.values())))
    for shard in shards:
        if not _SHARD.fullmatch(shard):
            raise invalid(source, INDEX, f"names {shard[:100]!r}, which is not a safetensors file inside the model")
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


def read_object(source: Source, name: str) -> dict[str, Any]:
    """The content of one of a model's JSON files."""
    if not isinstance(content := _read_json(source, name), dict):
        raise invalid(source, name, "is not a JSON object")
    return content


def _read_json(source: Source, name: str) -> Any:
    data = source.read(name, _MAX_JSON_BYTES + 1)
    if data.startswith(LFS_POINTER):
        raise lfs_pointer("InvalidModelFile", source.repo, name)
    if len(data) > _MAX_JSON_BYTES:
        raise invalid(source, name, f"is larger than {_MAX_JSON_BYTES >> 20} MiB")
    try:
        # As transformers reads it: Infinity is allowed, and a byte order mark is not.
        return json.loads(data.decode())
    except (ValueError, RecursionError) as error:
        raise invalid(source, name, f"is not JSON in plain UTF-8 ({error})") from error


def invalid(source: Source, name: str, problem: str) -> Terminal:
    return Terminal("InvalidModelFile", f"{name} of {source.repo} {problem}. Mend it, or save the model again.")
