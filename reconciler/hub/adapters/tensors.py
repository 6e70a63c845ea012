"""Checks an adapter's tensors by name and shape, alone and against its base.

vLLM applies a pair of matrices to the module of that name. If it has none, it serves the base and says nothing.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

from reconciler.faults import Terminal
from reconciler.hub.adapters.config import unsupported
from reconciler.hub.contents import ADAPTER_CONFIG
from reconciler.sizing.layers import FLOAT_BYTES, Tensor, is_quantized, layer_of
from reconciler.sizing.layout import layout_of

Tensors = Mapping[str, Tensor]
Shapes = Mapping[str, tuple[int | None, ...]]
"""The outputs and inputs of linear layers, by module. None is a size that the headers do not tell."""

_MATRIX = re.compile(r"(?:base_model\.model\.)?(?P<module>.+)\.lora_(?P<side>[AB])\.weight")
_RETRAIN = "Train it without those, or merge it into its base with merge_and_unload() and submit the result."
_UNSERVED = {
    r"(^|\.)(embed_tokens|embed_in|embed_out|wte|word_embeddings|lm_head)\.|lora_embedding_": (
        "changes the embeddings or lm_head, which vLLM skips, so added tokens do not work either"
    ),
    r"(^|\.)(vision_tower|vision_model|visual|multi_modal_projector|audio_tower)\.": (
        "changes layers outside the language model, which vLLM skips"
    ),
    r"\.experts\.": "changes the experts of a mixture, which is not supported",
}
# An old checkpoint lacks this name, which its loader adds.
_OUTERMOST = re.compile(r"^(model|transformer)\.(?!model\.|transformer\.)")
_OTHER_BASE = "If it was trained on another model, name that one in base_repo."


def adapted_shapes(repo: str, tensors: Tensors, ranks: Collection[int]) -> Shapes:
    """The layers that an adapter changes. Raises `Terminal` unless each tensor is half of a sound pair of matrices."""
    for pattern, problem in _UNSERVED.items():
        if name := next(filter(re.compile(pattern).search, sorted(tensors)), None):
            raise unsupported(repo, f"{problem} ({name[:200]}). {_RETRAIN}")
    if not tensors:
        raise _unsound(repo, "it has no tensors, as ZeRO-3 and FSDP can leave it. Gather the weights before saving.")
    pairs: defaultdict[str, dict[str, tuple[int, ...]]] = defaultdict(dict)
    for name, tensor in sorted(tensors.items()):
        if not (found := _MATRIX.fullmatch(name)):
            advice = "Save the adapter with peft's save_pretrained(), or merge it into its base."
            raise _unsound(repo, f"{name[:200]} is neither a lora_A.weight nor a lora_B.weight. {advice}")
        if len(tensor.shape) != 2 or not tensor.values or tensor.dtype not in FLOAT_BYTES:
            what = f"{name[:200]} is {tensor.dtype} {list(tensor.shape[:8])}, and no matrix of floats"
            raise _unsound(repo, f"{what}. After ZeRO-3 or FSDP, gather the weights before saving.")
        pairs[found["module"]][found["side"]] = tensor.shape
    for module, pair in pairs.items():
        if len(pair) < 2:
            raise _unsound(repo, f"{module[:200]} has only lora_{min(pair)}. Save the whole adapter again.")
        if not pair["A"][0] == pair["B"][1] in ranks:
            what = f"{module[:200]} has lora_A {list(pair['A'])} and lora_B {list(pair['B'])}"
            stated = f"{ADAPTER_CONFIG} gives rank {' or '.join(map(str, sorted(ranks)))}"
            raise _unsound(repo, f"{what}, and {stated}. Save the config and the weights together.")
    return {module: (pair["B"][0], pair["A"][1]) for module, pair in pairs.items()}


def linear_shapes(config: dict[str, Any], architecture: str | None, tensors: Tensors) -> Shapes:
    """The linear layers of a base. A quantizer may have packed their weights, and then only the config tells."""
    shapes: dict[str, tuple[int | None, ...]] = {}
    for name, tensor in tensors.items():
        module = name.rpartition(".")[0]
        if name.endswith(".weight") and len(tensor.shape) == 2 and tensor.dtype in (*FLOAT_BYTES, "F8_E4M3", "I8"):
            shapes[module] = tensor.shape
        elif is_quantized(name, tensor) and layer_of(name) is not None:
            shapes.setdefault(module, (None, None))
    layout = layout_of(config, architecture, tensors)
    stated = {name.removesuffix(".weight"): slot.shape for name, slot in layout.language.items()} if layout else {}
    return {_canonical(name): stated.get(name, shape) if None in shape else shape for name, shape in shapes.items()}


def check_against_base(repo: str, adapted: Shapes, base_repo: str, linear: Shapes, *, transposed: bool) -> None:
    """Raises `Terminal` unless the base has each adapted layer, in that shape. GPT-2's are `transposed`."""
    found = {name: linear.get(_canonical(name)) or linear.get(_OUTERMOST.sub("", name)) for name in adapted}
    if strays := [name for name, shape in found.items() if shape is None]:
        ending = strays[0].split(".")[-4:]
        alike = next((name for name in linear if name.split(".")[-4:] == ending), "")
        advice = f"The base calls it {alike[:200]}: rename the tensors, or train with the base's own class."
        raise _mismatch(
            repo,
            base_repo,
            f"{len(strays)} of its {len(adapted)} modules, such as {strays[0][:200]}, are no linear layers there, "
            f"and vLLM would ignore or refuse them. {advice if alike else _OTHER_BASE}",
        )
    for name, shape in found.items():
        own = adapted[name][::-1] if transposed else adapted[name]
        if shape and any(size not in (None, mine) for size, mine in zip(shape, own, strict=True)):
            problem = f"it is made for a {name[:200]} of the shape {list(own)}, and the base's is {list(shape)}"
            raise _mismatch(repo, base_repo, f"{problem}. {_OTHER_BASE}")


def _canonical(module: str) -> str:
    """transformers has had two names for the language model of a multimodal one, and vLLM takes both."""
    return re.sub(r"^language_model\.model\.", "model.language_model.", module)


def _unsound(repo: str, problem: str) -> Terminal:
    return Terminal("WeightsMismatch", f"The weights of the adapter {repo} cannot be loaded: {problem}")


def _mismatch(repo: str, base_repo: str, problem: str) -> Terminal:
    return Terminal("AdapterMismatch", f"The adapter {repo} does not fit {base_repo}: {problem}")
