"""Turns the states of an input's tokens into an embedding, as the model's sentence-transformers files say."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from reconciler.faults import Terminal
from reconciler.sizing.pooling import MODULES, Pooling, read_pooling

_ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "Sigmoid")


@dataclass(frozen=True)
class Pooler:
    pooling: Pooling
    projection: Any

    def __call__(self, states: torch.Tensor) -> torch.Tensor:
        """The vector before it is shortened or normalized."""
        states = states.float()
        return self.projection({"cls": states[0], "last": states[-1], "mean": states.mean(0)}[self.pooling.mode])


def load_pooler(folder: Path, config: Any) -> Pooler | None:
    """None for a model that is no embedding model. One that names no pooling gets vLLM's default."""
    names = {path.relative_to(folder).as_posix() for path in folder.rglob("*")}
    try:
        pooling = read_pooling(names, lambda name: json.loads((folder / name).read_bytes()))
    except ValueError as error:
        raise Terminal("ModelDoesNotLoad", f"{MODULES} in {folder} {error}") from error
    if pooling is None and any(name.endswith("Model") and "Head" not in name for name in config.architectures or ()):
        is_decoder = getattr(config, "num_key_value_heads", None) or getattr(config, "is_decoder", False)
        pooling = Pooling("last" if is_decoder else "cls", (), True, None, ())
    if pooling is None:
        return None
    return Pooler(pooling, torch.nn.Sequential(*(_dense(folder / path) for path in pooling.dense)))


def _dense(folder: Path) -> Any:
    from safetensors.torch import load_file

    config = json.loads((folder / "config.json").read_bytes())
    linear = torch.nn.Linear(config["in_features"], config["out_features"], config.get("bias", True))
    linear.load_state_dict(
        {name.removeprefix("linear."): each for name, each in load_file(folder / "model.safetensors").items()}
    )
    if (activation := str(config.get("activation_function", "Tanh")).rpartition(".")[2]) not in _ACTIVATIONS:
        raise Terminal(
            "ModelDoesNotLoad", f"the CPU engine has no activation {activation}, which {folder.name} asks for"
        )
    return torch.nn.Sequential(linear, getattr(torch.nn, activation)())
