"""Quantizes a model with llmcompressor, which holds the whole model in memory and uses a GPU if there is one."""

import gc
import io
from contextlib import redirect_stderr, redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from reconciler.faults import Outage, Terminal
from reconciler.hub import Checkpoint
from reconciler.hub.contents import CONFIG, INDEX
from reconciler.packing.calibration import passages
from reconciler.sizing.layers import FLOAT_BYTES, NEVER_QUANTIZED
from reconciler.sizing.shape import GROUP_SIZES
from reconciler.spec.submission import Quantization

_SCHEMES = {"fp8": "FP8_DYNAMIC", "int8": "W8A8", "int4": "W4A16", "int4-gptq": "W4A16"}
_SAMPLE_TOKENS, _CHARACTERS_PER_TOKEN = 2048, 4


def check_installed(quantization: Quantization) -> None:
    if find_spec("llmcompressor") is None:
        raise Outage(
            "QuantizerMissing",
            f"Packing this model in {quantization} needs llmcompressor, which is not installed. "
            "Install reconciler with its quantize extra (reconciler[quantize]), or set quantization to none.",
        )


def check_recipe(checkpoint: Checkpoint, quantization: Quantization, calibration: str | None) -> None:
    """Rejects a quantization that the headers alone rule out, so it can be called before any weights are fetched."""
    shape = checkpoint.model.shape
    if shape and not shape.linear_values:
        raise _nothing_quantized(checkpoint, quantization)
    if quantization.startswith("int4") and not (shape and shape.group_size):
        raise Terminal(
            "NoGroupSize",
            f"{quantization} needs the width of every linear layer to be a multiple of {min(GROUP_SIZES)}, "
            f"and those of {checkpoint.model.repo} are not. Use fp8 or int8.",
        )
    if quantization == "int4-gptq" and not calibration:
        raise Terminal("NoCalibration", "int4-gptq needs calibration text. Name a file of it, or use int4.")


def quantize(
    checkpoint: Checkpoint,
    files: dict[str, Path],
    scratch: Path,
    quantization: Quantization,
    calibration: str | None,
) -> dict[str, Path]:
    """Quantizes the model into `scratch`, and returns the paths of the new weights and config.

    `calibration` is the text itself.
    """
    check_recipe(checkpoint, quantization, calibration)
    # The loader sees only the files that are shipped, so it cannot fall back on a pickle or pick up an adapter.
    source, output = scratch / "source", scratch / "quantized"
    for name, path in files.items():
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).symlink_to(path.absolute())

    # No setting turns off all the libraries' bars, and the log's last line is shown as the job's progress.
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        _oneshot(checkpoint, source, output, quantization, calibration if quantization == "int4-gptq" else None)
    return {
        path.name: path for path in output.iterdir() if path.suffix == ".safetensors" or path.name in (CONFIG, INDEX)
    }


def _oneshot(checkpoint: Checkpoint, source: Path, output: Path, quantization: Quantization, text: str | None) -> None:
    # These imports make millions of lasting objects, which the collector would walk again and again.
    gc.disable()
    try:
        from llmcompressor import oneshot
    finally:
        gc.freeze()
        gc.enable()

    _refuse_non_finite(checkpoint, source)
    model = _load(checkpoint, source)
    data = _calibration_data(checkpoint, source, text) if text else {}
    oneshot(model=model, recipe=_recipe(checkpoint, quantization), trust_remote_code_model=False, **data)
    if not any(hasattr(module, "weight_scale") for module in model.modules()):
        raise _nothing_quantized(checkpoint, quantization)
    _keep_expert_names(model)
    model.save_pretrained(output, save_compressed=True, max_shard_size="5GB")


def _recipe(checkpoint: Checkpoint, quantization: Quantization) -> Any:
    from compressed_tensors.quantization import preset_name_to_scheme
    from llmcompressor.modifiers.gptq import GPTQModifier
    from llmcompressor.modifiers.quantization import QuantizationModifier

    scheme = preset_name_to_scheme(_SCHEMES[quantization], ["Linear"])
    if scheme.weights.group_size and (shape := checkpoint.model.shape):
        scheme.weights.group_size = shape.group_size
    modifier = GPTQModifier if quantization == "int4-gptq" else QuantizationModifier
    return modifier(config_groups={"group_0": scheme}, ignore=[*NEVER_QUANTIZED])


def _calibration_data(checkpoint: Checkpoint, folder: Path, text: str) -> dict[str, Any]:
    """The calibration arguments for `oneshot`.

    The data loader is our own, since llmcompressor's shuffles the samples and goes through the datasets cache.
    """
    from torch.utils.data import DataLoader
    from transformers import AutoTokenizer

    shape = checkpoint.model.shape
    length = min(_SAMPLE_TOKENS, (shape and shape.context) or _SAMPLE_TOKENS)
    try:
        tokenizer = AutoTokenizer.from_pretrained(folder, local_files_only=True, trust_remote_code=False)
        rows = tokenizer(passages(text, length * _CHARACTERS_PER_TOKEN), truncation=True, max_length=length).input_ids
        if not any(rows):
            raise ValueError("it makes no tokens of the text")
    except Exception as error:  # The loader raises nearly every type for a damaged file.
        raise Terminal(
            "NoTokenizer",
            f"int4-gptq cannot use the tokenizer of {checkpoint.model.repo} ({type(error).__name__}: {error}). "
            "Save it again with save_pretrained(), or use int4.",
        ) from error
    samples = [{"input_ids": row, "attention_mask": [1] * len(row)} for row in rows if row]
    return {"processor": tokenizer, "dataset": DataLoader(samples, collate_fn=_batch)}


def _batch(samples: list[dict[str, list[int]]]) -> dict[str, Any]:
    import torch

    return {key: torch.tensor([sample[key] for sample in samples]) for key in samples[0]}


def _refuse_non_finite(checkpoint: Checkpoint, folder: Path) -> None:
    """Rejects weights that hold NaN or infinity.

    It reads the files and not the loaded model, in which tensors are renamed and experts are fused.
    """
    from safetensors import safe_open

    for shard, header in checkpoint.headers.items():
        with safe_open(folder / shard, "pt") as file:
            for name, tensor in header.tensors.items():
                # A scalar is not a weight, and may be a bound that is infinite on purpose.
                if tensor.dtype not in FLOAT_BYTES or not tensor.shape or not tensor.values:
                    continue
                if not all(extreme.isfinite() for extreme in file.get_tensor(name).aminmax()):
                    raise Terminal(
                        "NonFiniteWeights",
                        f"{name} in {shard} of {checkpoint.model.repo} holds NaN or infinite values. "
                        "Training diverged or a cast overflowed: submit an earlier checkpoint, or save it in bfloat16.",
                    )


def _nothing_quantized(checkpoint: Checkpoint, quantization: Quantization) -> Terminal:
    return Terminal(
        "NothingQuantized",
        f"{checkpoint.model.repo} has no linear layer that {quantization} can quantize. Set quantization to none.",
    )


def _load(checkpoint: Checkpoint, folder: Path) -> Any:
    import transformers

    repo = checkpoint.model.repo
    # AutoModelForCausalLM would drop a classifier's head or a multimodal model's vision tower.
    loader: Any = getattr(transformers, checkpoint.model.architecture or "", None)
    if transformers.PreTrainedModel not in getattr(loader, "__mro__", ()):
        loader = transformers.AutoModelForCausalLM
    if checkpoint.contents.pooling:
        loader = transformers.AutoModel
    if checkpoint.contents.config.get("model_type") not in transformers.CONFIG_MAPPING:
        raise Terminal(
            "UnsupportedModel",
            f"transformers {transformers.__version__} does not know the model_type of {repo}, "
            f"{checkpoint.contents.config.get('model_type')!r}. Upgrade it, or set quantization to none.",
        )
    model, loaded = loader.from_pretrained(
        folder,
        dtype="auto",
        use_safetensors=True,
        trust_remote_code=False,
        ignore_mismatched_sizes=True,
        output_loading_info=True,
    )
    # transformers fills what is absent with random numbers, and only warns.
    if wrong := sorted([*loaded["missing_keys"], *(name for name, *_ in loaded["mismatched_keys"])]):
        raise Terminal(
            "WeightsMismatch",
            f"The weights of {repo} do not fit its {CONFIG}: {len(wrong)} are missing or of another shape, "
            f"such as {wrong[0]}. Save the model again.",
        )
    return model


def _keep_expert_names(model: Any) -> None:
    """Makes Mixtral-style experts keep the names w1, w3 and w2 when saved, which their loaders look for.

    llmcompressor would otherwise name every expert's layers gate, up and down.
    """
    from llmcompressor.modeling.moe.conversion_mappings import set_save_conversion_mapping
    from transformers.conversion_mapping import get_checkpoint_conversion_mapping
    from transformers.core_model_loading import WeightRenaming

    on_loading = get_checkpoint_conversion_mapping(model.config.model_type) or []
    if any(".w1." in pattern for step in on_loading for pattern in step.source_patterns):
        names = {"w1": "gate_proj", "w2": "down_proj", "w3": "up_proj"}
        experts = [WeightRenaming(rf"\.experts\.(\d+)\.{old}\.", rf".experts.\1.{new}.") for old, new in names.items()]
        set_save_conversion_mapping(model, [step for step in on_loading if isinstance(step, WeightRenaming)] + experts)
