"""LoRA adapters in a loaded network, by peft. Only a server with `--enable-lora` imports this module."""

import json
from collections import OrderedDict
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, inject_adapter_in_model, set_peft_model_state_dict
from safetensors.torch import load_file

from reconciler.engine.model import Adapter

# The fields of adapter_config.json that vLLM acts on. It takes the modules from the names of the tensors.
_READ = ("r", "lora_alpha", "use_rslora", "rank_pattern", "alpha_pattern")
_REFUSED = ("use_dora", "lora_bias", "alora_invocation_tokens", "layer_replication", "use_bdlora", "use_qalora")
_PLAIN_INITS = ("gaussian", "eva", "orthogonal", "mica", "lora_ga")
_SUFFIXES = (".lora_A.weight", ".lora_B.weight", ".lora_embedding_A", ".lora_embedding_B")

Layers = dict[str, torch.nn.Module]


class LoraCache:
    """The `capacity` most recently used adapters, and the one that forward passes use. It is not thread-safe.

    Each adapter has peft layers of its own around the base's, and only the active one's are in the network. With all
    adapters in one layer, as peft keeps them, every load and switch would walk them all.
    """

    def __init__(self, network: Any, max_rank: int, capacity: int) -> None:
        self._network, self._max_rank, self._capacity = network, max_rank, capacity
        kinds = torch.nn.Linear | torch.nn.Embedding
        self._base: Layers = {name: module for name, module in network.named_modules() if isinstance(module, kinds)}
        self._loaded = OrderedDict[Adapter, Layers]()
        self._active: Adapter | None = None

    def activate(self, adapter: Adapter | None) -> None:
        """Makes forward passes use an adapter, or the base. One that is not in memory is read from its path."""
        if adapter is self._active:
            return
        self._put(self._base)
        self._active = None
        if adapter:
            self._loaded[adapter] = self._loaded.pop(adapter) if adapter in self._loaded else self._load(adapter)
            if len(self._loaded) > self._capacity:
                self._loaded.popitem(last=False)
            self._put(self._loaded[adapter])
            self._active = adapter

    def _put(self, layers: Layers) -> None:
        for name, layer in layers.items():
            self._network.set_submodule(name, layer)

    def _load(self, adapter: Adapter) -> Layers:
        config = _read_config(Path(adapter.path), self._max_rank)
        if not (tensors := self._matching(load_file(Path(adapter.path) / "adapter_model.safetensors"))):
            return {}
        targets = sorted(set(map(_module_of, tensors)))
        weights = {name: each.to(self._network.dtype, copy=True) for name, each in tensors.items()}
        try:
            # With `low_cpu_mem_usage` no random weights are made first, and the tensors are taken as they are.
            inject_adapter_in_model(LoraConfig(**config, target_modules=targets), self._network, low_cpu_mem_usage=True)
            report: Any = set_peft_model_state_dict(self._network, weights, low_cpu_mem_usage=True)
            if missing := [name for name in report.missing_keys if ".lora_" in name]:
                raise ValueError(f"it lacks {missing[0]}")
            return {name: self._network.get_submodule(name) for name in targets}
        finally:
            self._put(self._base)
            vars(self._network).pop("peft_config", None)

    def _matching(self, tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """The tensors of modules that the network has. Like vLLM, it skips a known kind of module at another path."""
        named = {name.removeprefix("base_model.model."): each for name, each in tensors.items()}
        modules = {name: _module_of(name) for name in named if name.endswith(_SUFFIXES)}
        kinds = {name.rpartition(".")[2] for name in self._base}
        if unknown := sorted({each for each in modules.values() if each.rpartition(".")[2] not in kinds}):
            raise ValueError(f"the model has no module such as {unknown[0]}")
        return {name: named[name] for name, module in modules.items() if module in self._base}


def _module_of(tensor: str) -> str:
    return tensor.rpartition(".lora_")[0]


def _read_config(folder: Path, max_rank: int) -> dict[str, Any]:
    """The fields that set each module's rank and scaling. Raises ValueError for what vLLM refuses."""
    config = json.loads((folder / "adapter_config.json").read_bytes())
    if missing := [name for name in ("r", "lora_alpha", "target_modules") if name not in config]:
        raise ValueError(f"adapter_config.json lacks {', '.join(missing)}")
    refused = [name for name in (*_REFUSED, "modules_to_save") if config.get(name)]
    if config.get("bias", "none") != "none":
        refused.append("bias")
    if isinstance(init := config.get("init_lora_weights"), str) and init.lower() not in _PLAIN_INITS:
        refused.append(f"init_lora_weights={init}")
    if refused:
        raise ValueError(f"vLLM does not support {', '.join(refused)}")
    if (rank := max([config["r"], *(config.get("rank_pattern") or {}).values()])) > max_rank:
        raise ValueError(f"LoRA rank {rank} is greater than max_lora_rank {max_rank}")
    return {name: config[name] for name in _READ if config.get(name) is not None}
