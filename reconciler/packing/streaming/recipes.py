"""How each streamed recipe stores a linear layer, and what it writes into config.json."""

from dataclasses import dataclass
from typing import Any

# The release of compressed-tensors whose format is written here.
_FORMAT_VERSION = "0.20.1"
Output = tuple[str, str, tuple[int, ...]]
"""A tensor's name, type and shape."""


@dataclass(frozen=True)
class Recipe:
    """`group_size` values of a row share a scale. Without one, the whole row does."""

    name: str
    group_size: int | None = None

    def outputs(self, name: str, shape: tuple[int, ...], scale_dtype: str) -> list[Output]:
        """The tensors that take the place of a layer's weight: its codes, and then their scales."""
        rows, columns = shape
        if self.group_size:
            return [
                (f"{name}_packed", "I32", (rows, columns // 8)),
                (f"{name}_scale", scale_dtype, (rows, columns // self.group_size)),
            ]
        return [(name, "F8_E4M3" if self.name == "fp8" else "I8", shape), (f"{name}_scale", scale_dtype, (rows, 1))]

    def quantization_config(self, ignore: list[str]) -> dict[str, Any]:
        format = {"fp8": "float-quantized", "int8": "int-quantized", "int4": "pack-quantized"}[self.name]
        kind = "float" if self.name == "fp8" else "int"
        numbers = {"group_size": self.group_size, "num_bits": int(self.name[-1]), "symmetric": True, "type": kind}
        strategy = "group" if self.group_size else "channel"
        group = {
            "format": format,
            "input_activations": None if self.group_size else numbers | {"dynamic": True, "strategy": "token"},
            "output_activations": None,
            "targets": ["Linear"],
            "weights": numbers | {"dynamic": False, "observer": "memoryless_minmax", "strategy": strategy},
        }
        return {
            "config_groups": {"group_0": group},
            "format": format,
            "global_compression_ratio": None,
            "ignore": ignore,
            "kv_cache_scheme": None,
            "moe_sparsity_config": None,
            "quant_method": "compressed-tensors",
            "quantization_status": "compressed",
            "sparsity_config": {},
            "transform_config": {},
            "version": _FORMAT_VERSION,
        }
