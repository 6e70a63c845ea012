"""What stops vLLM whatever memory there is: types and recipes that a card lacks, and splits that do not divide."""

from reconciler.sizing.catalog import catalog
from reconciler.sizing.shape import ModelShape
from reconciler.spec.settings import GpuKind
from reconciler.spec.submission import Submission

MIN_CAPABILITY, BFLOAT16_CAPABILITY, FP8_CAPABILITY, NO_INT8_CAPABILITY = 7.5, 8.0, 8.9, 10.0


def falls_back_to_float32(submission: Submission, shape: ModelShape, capability: float | None) -> bool:
    is_left_to_vllm = submission.serving.args.get("dtype", "auto") == "auto"
    return is_left_to_vllm and _refuses_float16(shape) and (capability or BFLOAT16_CAPABILITY) < BFLOAT16_CAPABILITY


def unusable(submission: Submission, shape: ModelShape | None, kind: GpuKind, count: int) -> str | None:
    """Why a kind of GPU cannot run the submission, if it cannot."""
    if count > kind.max_count:
        return f"a replica can have at most {kind.max_count} {kind.name}"
    dtype, has = submission.serving.args.get("dtype"), kind.compute_capability
    needs = {"vLLM": MIN_CAPABILITY, "bfloat16": BFLOAT16_CAPABILITY * (dtype == "bfloat16")}
    if details := shape and shape.details:
        needs[details.quant_method] = catalog().vllm.quantization_methods.get(details.quant_method, 0)
    who = max(needs, key=needs.__getitem__)
    if has and has < needs[who]:
        return f"{who} needs compute capability {needs[who]}, and the {kind.name} has {has}"
    if not (shape and details):
        return None
    recipe = submission.quantization if shape.quantized == "none" else shape.quantized
    if (
        recipe == "int8"
        and (shape.quantized == "none" or details.quantized_activations)
        and (has or 0) >= NO_INT8_CAPABILITY
    ):
        return f"vLLM has no int8 kernel from compute capability {NO_INT8_CAPABILITY}, and the {kind.name} has {has}"
    if dtype == "float16" and _refuses_float16(shape):
        return f"vLLM refuses {details.model_type} in float16"
    if recipe != "none" and (dtype == "float32" or falls_back_to_float32(submission, shape, has)):
        return f"it would run in float32 on the {kind.name}, and the kernels for quantized weights need 16 bits"
    return None


def indivisible(submission: Submission, shape: ModelShape | None, count: int) -> str | None:
    """Why tensor parallelism cannot split the model over `count` GPUs, if it cannot."""
    if shape is None or count == 1:
        return None
    if (heads := shape.attention_heads) and heads % count:
        return f"its {heads} attention heads cannot be split over {count} GPUs"
    if (heads := shape.kv_heads) and heads % count and count % heads:
        return f"its {heads} key-value heads cannot be split over {count} GPUs"
    if (details := shape.details) is None:
        return None
    is_ours = shape.quantized == "none" and submission.quantization.startswith("int4")
    group = (shape.group_size if is_ours else details.quant_group) or 1
    experts = 0 if submission.serving.args.get("enable-expert-parallel") else details.expert_width
    # Where a whole layer is no multiple of the group, its loader pads it or leaves it unquantized.
    if any(width % (count * group) for width in (details.dense_width, experts) if width % group == 0):
        unit = f"whole groups of {group} quantized values" if group > 1 else "equal parts"
        return f"its layers do not split into {unit} over {count} GPUs"
    return None


def _refuses_float16(shape: ModelShape) -> bool:
    return shape.details is not None and shape.details.model_type in catalog().vllm.without_float16
