"""LoRA slots, against a count of what vLLM's `create_lora_weights` allocates for each layer."""

import math
from dataclasses import replace

import pytest

from reconciler.core.rollout.suitability import objections
from reconciler.hub import open_folder
from reconciler.sizing.layers import is_linear
from reconciler.sizing.lora import slot_bytes
from reconciler.sizing.pods import of_server
from reconciler.spec.defaults import build_settings, build_submission
from tests.sizing.published import MODELS, write_published

SUBMISSION = build_submission("a", {"model_repo": "acme/m"})
PLAIN = SUBMISSION.serving
SERVER = replace(PLAIN, args={"enable-lora": True, "max-loras": 8, "max-lora-rank": 64})


def opened(folder, published):
    write_published(folder, published)
    return open_folder(folder, "acme/m", None, hashed=False)


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize(
    ("name", "error"),
    [
        ("Llama-3.1-8B", 0.001),
        ("Qwen3-32B", 0.05),
        ("Mixtral-8x7B", 0.1),
        ("Qwen3-30B-A3B", 0.05),
        ("Qwen2.5-32B-AWQ", 0.2),
    ],
)
def test_the_estimate_is_near_what_vllm_allocates(tmp_path, name, error, count):
    shape = opened(tmp_path / "as-published", MODELS[name]).model.shape
    widths = 0
    for key, tensor in opened(tmp_path / "plain", replace(MODELS[name], quantization=None)).tensors.items():
        if is_linear(key, tensor):
            *experts, rows, columns = tensor.shape
            # Each part of a fused layer has a matrix of its own for the input.
            inputs = columns * (2 if "gate_up_proj" in key else 1)
            is_row_parallel = "o_proj" in key or "down_proj" in key
            widths += math.prod(experts) * (rows + inputs / count if is_row_parallel else inputs + rows / count)
    assert slot_bytes(SERVER, shape, count, 2) == pytest.approx(8 * 64 * widths * 2, rel=error)
    assert slot_bytes(PLAIN, shape, count, 2) == 0


def test_an_adapter_must_fit_with_the_slots_of_its_rank(tmp_path):
    base = opened(tmp_path / "base", MODELS["Llama-3.1-8B"]).model
    settings = build_settings({"kubernetes": {"gpus": [{"name": "NVIDIA L4", "max_count": 1}]}})

    def found(rank):
        return list(objections(SUBMISSION, replace(base, shape=None, rank=rank, base=base), settings))

    assert found(8) == []
    [refusal] = found(200)
    assert (refusal.reason, "10.0 of LoRA slots" in refusal.message) == ("DoesNotFit", True)


def test_a_pod_has_memory_for_the_adapters_that_vllm_caches(tmp_path):
    shape, settings = opened(tmp_path / "model", MODELS["Llama-3.1-8B"]).model.shape, build_settings({})
    server = replace(SERVER, args=SERVER.args | {"max-cpu-loras": 32})
    with_adapters, plain = (of_server(shape, "fp8", 1, settings, each).memory_gib for each in (server, PLAIN))
    # An adapter of rank 64 for all of this model's projections has 167,772,160 values.
    assert with_adapters - plain == math.ceil(32 * 2 * 167_772_160 / 2**30)
