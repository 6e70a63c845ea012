"""Checks an adapter_config.json against what vLLM's `PEFTHelper` takes, and what it would take and then ignore."""

import re
from collections.abc import Iterator
from typing import Any

from reconciler.faults import Terminal
from reconciler.hub.contents import ADAPTER_CONFIG, invalid
from reconciler.hub.source import Source

MAX_RANK = 512
MERGE = "Merge it into its base with merge_and_unload(), and submit the result."
_FEATURES = {
    "use_dora": "DoRA",
    "lora_bias": "a bias of its own",
    "alora_invocation_tokens": "Activated LoRA",
    "layer_replication": "replicated layers",
    "use_bdlora": "block-diagonal LoRA",
    "use_qalora": "QA-LoRA",
    "trainable_token_indices": "trained tokens",
    "arrow_config": "Arrow routing",
    "kasa_config": "KaSA",
}
# The others change the base's weights when peft loads the adapter.
_PLAIN_INITS = ("gaussian", "eva", "orthogonal", "mica", "lora_ga")
# peft lists these whether or not the model has them. If it does, the tensors show it.
_CLASSIFIER_HEADS = ("classifier", "score")


def unsupported(repo: str, problem: str) -> Terminal:
    return Terminal("UnsupportedAdapter", f"The adapter {repo} {problem}")


def check_adapter_config(source: Source, config: dict[str, Any]) -> None:
    """Raises `Terminal` unless the config is that of a plain LoRA adapter of a model that generates."""
    if not isinstance(kind := config.get("peft_type"), str):
        raise invalid(source, ADAPTER_CONFIG, "has no peft_type")
    if kind != "LORA":
        advice = "If peft can merge it with merge_and_unload(), submit the result; otherwise train a LoRA adapter."
        raise unsupported(source.repo, f"has the peft_type {kind[:40]}, and vLLM serves only LORA. {advice}")
    if problem := next(_malformed(config), None):
        raise invalid(source, ADAPTER_CONFIG, problem)
    if problem := next(_unserved(config), None):
        raise unsupported(source.repo, problem)


def ranks_of(config: dict[str, Any]) -> set[int]:
    """Every rank that a checked config gives to some module."""
    return {config["r"], *(config.get("rank_pattern") or {}).values()}


def _malformed(config: dict[str, Any]) -> Iterator[str]:
    yield from (f"has no {key}" for key in ("r", "lora_alpha", "target_modules") if key not in config)
    for key, overrides, types in (("r", "rank_pattern", (int,)), ("lora_alpha", "alpha_pattern", (int, float))):
        if not isinstance(patterns := config.get(overrides) or {}, dict):
            yield f"has a {overrides} that is not an object"
        if not all(type(each) in types and 0 < each < 2**31 for each in (config[key], *patterns.values())):
            yield f"has a value in {key} or {overrides} that is not a positive {'whole ' * (key == 'r')}number"
        for pattern in patterns:
            try:
                re.compile(pattern)
            except (re.error, RecursionError, OverflowError):
                yield f"has {pattern[:100]!r} in {overrides}, which is no regular expression"
    if not isinstance(config.get("modules_to_save") or [], list):
        yield "has a modules_to_save that is not a list"


def _unserved(config: dict[str, Any]) -> Iterator[str]:
    if (task := config.get("task_type")) not in (None, "CAUSAL_LM"):
        yield f"has the task_type {str(task)[:40]}, and only adapters for CAUSAL_LM are served. {MERGE}"
    for key, feature in _FEATURES.items():
        if config.get(key):
            yield f"uses {feature} ({key}), which vLLM does not support. {MERGE}"
    if config.get("bias", "none") != "none":
        yield f"trains the base's biases (bias: {str(config['bias'])[:40]}), which vLLM does not support. {MERGE}"
    if saved := [str(name) for name in config.get("modules_to_save") or () if name not in _CLASSIFIER_HEADS]:
        yield f"replaces {', '.join(saved)[:200]} whole (modules_to_save), which vLLM does not support. {MERGE}"
    if isinstance(init := config.get("init_lora_weights"), str) and init.lower() not in _PLAIN_INITS:
        yield (
            f"has init_lora_weights: {init[:40]}, which changes the base's weights, and vLLM refuses that. "
            "Save it as plain LoRA with save_pretrained(path_initial_model_for_weight_conversion=...), or merge it."
        )
    if (rank := max(ranks_of(config))) > MAX_RANK:
        yield f"has rank {rank}, and the most that vLLM takes is {MAX_RANK}. {MERGE}"
