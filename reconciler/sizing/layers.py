"""What a tensor's name and header say: its layer, and whether it is quantized or may be."""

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
FUSED_EXPERTS = re.compile(r"\.experts\.(gate_up|gate|up|down)_proj$")
_LAYER = re.compile(
    r"(?:(?:model|language_model|transformer|backbone|gpt_neox|decoder)\.){0,3}(?:layers|h|blocks)\.(\d{1,6})\..*"
)
_OF_QUANTIZATION = re.compile(
    r"[._](weight_(packed|scale|scale_inv|scale_2|zero_point)|(input|k|v)_scale|q(weight|zeros)|absmax|SCB)$"
    r"|_proj_(blocks|scales)$|\.quant_state\.|\.(scales|W_q|trellis)$"
)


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
    return len(tensor.shape) == (2 if name.endswith(".weight") else 3 if FUSED_EXPERTS.search(name) else -1)


def layer_of(name: str) -> int | None:
    """The number of the language model's layer that a tensor belongs to, if it belongs to one."""
    found = _LAYER.fullmatch(name)
    return int(found[1]) if found else None


def is_quantized(name: str, tensor: Tensor) -> bool:
    """Whether only a quantized checkpoint has such a tensor. Masks and position ids are whole numbers too."""
    is_narrow = tensor.dtype not in (*FLOAT_BYTES, "F64")
    return bool(_OF_QUANTIZATION.search(name)) or (is_narrow and name.endswith(".weight"))
