"""Checks whether this machine can quantize and serve a fleet's models."""

from collections.abc import Iterator
from importlib.util import find_spec

from reconciler.backends.local.servers import visible_gpus
from reconciler.backends.preflight import Check, Verdict, checked
from reconciler.spec.fleet import Fleet

_ENGINE_MODULES = ("torch", "transformers", "compressed_tensors", "fastapi", "uvicorn")


def examine_machine(fleet: Fleet) -> Iterator[Check]:
    yield checked("server", _server)
    yield checked("quantizer", lambda: _quantizer(fleet))
    yield checked("gpus", _gpus)


def _server() -> Verdict:
    if find_spec("vllm") and visible_gpus():
        return "ok", "vLLM serves on the GPU"
    if all(map(find_spec, _ENGINE_MODULES)):
        return "ok", "the built-in engine serves on the CPU"
    advice = 'Install reconciler again with the "local" extra, or with "vllm" on a machine with a GPU.'
    return "fail", f"nothing here can serve a model. {advice}"


def _quantizer(fleet: Fleet) -> Verdict:
    if find_spec("llmcompressor"):
        return "ok", "llmcompressor is installed"
    needed = any(each.quantization != "none" and each.state != "torndown" for each in fleet.submissions.values())
    advice = 'Install reconciler again with the "quantize" extra.'
    return "fail" if needed else "warn", f"llmcompressor is missing, so only quantization: none works. {advice}"


def _gpus() -> Verdict:
    kinds, has_vllm = ", ".join(gpu.kind for gpu in visible_gpus()), find_spec("vllm")
    if kinds and not has_vllm:
        return "warn", f'{kinds} will stay idle. Install reconciler again with the "vllm" extra.'
    if has_vllm and not kinds:
        return "warn", "vLLM is installed, but no GPU is seen. Check nvidia-smi and CUDA_VISIBLE_DEVICES."
    return "ok", kinds or "none, so models run on the CPU"
