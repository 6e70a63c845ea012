"""Decides which of a model's tensors may be quantized."""

import math
import re
from dataclasses import dataclass

# Only linear layers are quantized, which leaves out embeddings and norms. These linear layers are left out too.
NEVER_QUANTIZED = (
    r"re:(.*\.)?(lm_head|embed_out|score|classifier)(\..*)?$",
    r"re:(.*\.)?(gate|router|shared_expert_gate)(\..*)?$",
    r"re:(.*\.)?(vision_tower|vision_model|visual|multi_modal_projector|audio_tower|embed_\w+)(\..*)?$",
    r"re:(.*\.)?(linear_attn|conv1d)(\..*)?$",
)
FLOAT_BYTES = {"BF16": 2, "F16": 2, "F32": 4}

_SPARED = re.compile("|".join(f"(?:{pattern.removeprefix('re:')})" for pattern in NEVER_QUANTIZED))
# Matrices that are not linear layers: embeddings, and GPT-2's Conv1D.
_NOT_LINEAR = re.compile(r"embedding|(^|\.)(wte|wpe|shared)\.weight$|(^|\.)h\.\d+\.(attn|mlp)\.c_(attn|proj|fc)\.")
_FUSED_EXPERTS = re.compile(r"\.experts\.(gate_up|gate|up|down)_proj$")


@dataclass(frozen=True)
class Tensor:
    """An entry of a safetensors header."""

    dtype: str
    shape: tuple[int, ...]
    data_offsets: tuple[int, int]

    @property
    def values(self) -> int:
        return math.prod(self.shape)

    @property
    def size(self) -> int:
        return self.data_offsets[1] - self.data_offsets[0]


def is_linear(name: str, tensor: Tensor) -> bool:
    """Whether a tensor is the weight of a linear layer that may be quantized.

    Only its name, type and shape are considered, which is exact for the known model families and an estimate for the
    rest.
    """
    if tensor.dtype not in FLOAT_BYTES or not tensor.values or _SPARED.match(name) or _NOT_LINEAR.search(name):
        return False
    return len(tensor.shape) == (2 if name.endswith(".weight") else 3 if _FUSED_EXPERTS.search(name) else -1)
