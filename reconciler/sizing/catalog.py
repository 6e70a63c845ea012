"""What vLLM and transformers have built in. `make catalog` generates `catalog.json` from their source."""

import re
from functools import cache
from pathlib import Path
from typing import Any

import msgspec


class Vllm(msgspec.Struct, frozen=True):
    """Releases are minor versions: 35 is 0.35. All but `architectures` describes the newest of `releases`."""

    releases: tuple[int, int]
    architectures: dict[str, tuple[int, int]]
    """The first and the last of `releases` that has each architecture."""
    model_types: frozenset[str]
    without_float16: frozenset[str]
    quantization_methods: dict[str, float]
    """The compute capability that each `quant_method` needs."""
    tool_parsers: tuple[str, ...]
    reasoning_parsers: tuple[str, ...]
    without_lora: frozenset[str]


class ConfigField(msgspec.Struct, frozen=True):
    """A field of config.json: what it is when left out, and the names of the Python types that it may have."""

    default: Any
    types: frozenset[str]


class Transformers(msgspec.Struct, frozen=True):
    version: str
    model_types: frozenset[str]
    architectures: frozenset[str]
    run_by_vllm: frozenset[str]
    """The architectures that vLLM can run through transformers when it has no code of its own for them."""
    untied: frozenset[str]
    """The model types whose head has weights of its own unless the config says otherwise."""
    layer_patterns: dict[str, tuple[str, ...]]
    """By model type, the `layer_types` that repeat if the config gives none."""
    tokenizer_classes: frozenset[str]
    activations: frozenset[str]
    rope_types: frozenset[str]
    fields: dict[str, dict[str, ConfigField]]
    """By model type, for the families in `families.DECODERS`."""


class Catalog(msgspec.Struct, frozen=True):
    vllm: Vllm
    transformers: Transformers

    def has_model_type(self, model_type: object) -> bool:
        return str(model_type) in self.transformers.model_types or str(model_type) in self.vllm.model_types

    def has_architecture(self, name: str) -> bool:
        return name in self.transformers.architectures or self.releases_with(name) is not None

    def releases_with(self, architecture: str) -> tuple[int, int] | None:
        """The vLLM releases with code for an architecture. It makes a classifier of any decoder that it has."""
        decoders = (architecture.replace("ForSequenceClassification", end) for end in ("ForCausalLM", "LMHeadModel"))
        return next(filter(None, map(self.vllm.architectures.get, (architecture, *decoders))), None)


@cache
def catalog() -> Catalog:
    return msgspec.json.decode(Path(__file__).with_name("catalog.json").read_bytes(), type=Catalog)


def vllm_release(image: str) -> int | None:
    """The minor version in the tag of a vLLM image, or None if the tag names none."""
    found = re.search(r":v?0\.(\d{1,4})\.\d+[^/]*$", image)
    return int(found[1]) if found else None
