"""Whether the fleet's servers have code for a model's architecture and for the way that it is quantized."""

from reconciler.sizing.catalog import catalog, vllm_release
from reconciler.sizing.shape import Details, ModelShape
from reconciler.spec.fleet import Severity
from reconciler.spec.settings import Settings


def unsupported(architecture: str | None, shape: ModelShape, settings: Settings) -> tuple[Severity, str] | None:
    """What the fleet lacks, if anything. That is certain, and so an error, only for a vLLM that the catalog covers."""
    if (details := shape.details) is None:
        return None
    if architecture is None:
        return (
            ("error", "its config.json has no architectures, so vLLM would not load its head; add them")
            if settings.uses_gpus
            else None
        )
    known, (oldest, newest) = catalog(), catalog().vllm.releases
    if not settings.uses_gpus:
        if architecture in known.transformers.architectures and details.model_type in known.transformers.model_types:
            return None
        return "warning", (
            f"transformers {known.transformers.version} has no {architecture[:100]} of model_type "
            f"{details.model_type}, so only a newer one or vLLM could serve it"
        )
    release = vllm_release(settings.kubernetes.images.vllm)
    if release is not None and oldest <= release <= newest:
        return _lacking(architecture[:100], details, release)
    found = _lacking(architecture[:100], details, newest)
    return found and ("warning", f"{found[1]}. The fleet's image is of a vLLM that reconciler does not know")


def lacks_lora(architecture: str | None, settings: Settings) -> str | None:
    """Why the fleet's vLLM takes no adapter for an architecture, if that is known. An older one takes no more."""
    vllm, release = catalog().vllm, vllm_release(settings.kubernetes.images.vllm)
    if settings.uses_gpus and release and release <= vllm.releases[1] and architecture in vllm.without_lora:
        return f"vLLM 0.{release} has no LoRA support for {architecture}"
    return None


def _lacking(architecture: str, details: Details, release: int) -> tuple[Severity, str] | None:
    known, name = catalog(), f"vLLM 0.{release}"
    if details.quant_method and details.quant_method not in known.vllm.quantization_methods:
        severity: Severity = "error" if release == known.vllm.releases[1] else "warning"
        return severity, (
            f"vLLM 0.{known.vllm.releases[1]} cannot load weights that {details.quant_method} quantized; "
            "submit the model in 16 bits, and set quantization"
        )
    if not known.has_model_type(details.model_type):
        return (
            "error",
            f"{name} does not know the model_type {details.model_type}; correct config.json",
        )
    first, last = known.releases_with(architecture) or (0, 0)
    if first <= release <= last:
        return None
    advice = "submit another model"
    if first:
        advice = (
            f"kubernetes.images.vllm must be from 0.{first} to 0.{last}"
            if last < release
            else f"it came in 0.{first}, so raise kubernetes.images.vllm"
        )
    if architecture.replace("ForSequenceClassification", "ForCausalLM") in known.transformers.run_by_vllm:
        return (
            "warning",
            f"{name} has no {architecture} of its own, and will try transformers' slower code"
            + f"; {advice}" * bool(first),
        )
    return "error", f"{name} has no {architecture}; {advice}"
