"""Open models against the figures that their cards and vLLM's logs give."""

from dataclasses import replace

import pytest

from reconciler.backends.kubernetes.rendering.planner import KubernetesPlanner
from reconciler.core.types.plans import Pin
from reconciler.hub import open_folder
from reconciler.sizing.fit import choose_gpus
from reconciler.sizing.memory import GIB, packed_bytes
from reconciler.spec.defaults import build_settings, build_submission
from reconciler.stored.v1.manifest import load_model, store_model
from tests.review.online import MODEL, findings_of
from tests.sizing.published import MODELS, write_published

H100 = "NVIDIA H100 80GB HBM3"
# Their weights leave under 6 GiB of two H100s, and of one. vllm-project/vllm#12569 runs the second at 0.98.
TIGHT = ("Llama-3.3-70B", "Llama-3.1-70B-w8a8")
pytestmark = pytest.mark.xdist_group("published")


@pytest.fixture(scope="module")
def roots(tmp_path_factory):
    """A fleet's folder for each model."""
    made = {name: tmp_path_factory.mktemp("published") for name in MODELS}
    for name, root in made.items():
        assert write_published(root / MODEL, MODELS[name]) / 1e9 == pytest.approx(MODELS[name].billions, rel=0.01), name
    return made


@pytest.fixture
def model(roots):
    return lambda name: open_folder(roots[name] / MODEL, "acme/m", None, hashed=False).model


def fleet(*gpus):
    kinds = [{"name": gpu} for gpu in gpus]
    return build_settings({"name": "f", "store": {"url": "s3://models"}, "kubernetes": {"gpus": kinds}})


def submission(quantization="none", count=None, **args):
    serving = {"gpu_count": count, "args": {name.replace("_", "-"): value for name, value in args.items()}}
    return build_submission("m", {"model_repo": "acme/m", "quantization": quantization, "serving": serving})


@pytest.mark.parametrize("name", MODELS)
def test_a_published_model_has_no_false_finding_and_the_weights_that_vllm_logs(roots, model, name):
    found = findings_of(roots[name], settings=f"kubernetes: {{gpus: [{H100}]}}")
    assert [(each, "is tight" in message) for each, message in found] == [("warning", True)] * (name in TIGHT), found
    if logged := MODELS[name].loaded_gib:
        assert packed_bytes(model(name).shape, "none") / GIB == pytest.approx(logged, rel=0.01)


@pytest.mark.parametrize(
    ("name", "count", "gib", "tokens"),
    [("Qwen3-235B-A22B-FP8", 4, 8.11, 178_880), ("gpt-oss-120b", 1, 10.52, 303_646), ("Qwen3.5-27B", 2, 3.86, 126_224)],
)
def test_a_token_takes_the_cache_that_vllm_logs(model, name, count, gib, tokens):
    shape = model(name).shape
    assert 2 * (shape.kv_values - shape.details.window_values) / count == pytest.approx(gib * GIB / tokens, rel=0.015)


@pytest.mark.parametrize(("count", "logged"), [(1, 3.05), (2, 4.84)])
def test_the_overhead_is_what_vllm_logs_and_half_a_gib(model, count, logged):
    """From vllm-project/vllm#10511."""
    memory = choose_gpus(submission(count=count), model("Llama-3.1-8B").shape, fleet(H100)).memory
    assert (memory.room / GIB, memory.overhead / GIB) == pytest.approx((71.29, logged + 0.5), abs=0.05)


def test_a_hybrid_model_has_the_blocks_that_vllm_reports(model):
    """vllm-project/recipes#551 has room for 856 blocks, and logs give a block as 784 tokens."""
    shape = model("Qwen3.5-27B-FP8").shape
    assert shape.details.state_block_bytes / (2 * shape.kv_values) == pytest.approx(784, abs=1.5)
    fits = [
        choose_gpus(submission(count=1, gpu_memory_utilization=0.95, max_num_seqs=seqs), shape, fleet(H100)).problem
        for seqs in (512, 800, 900, 1024)
    ]
    assert [problem and "recurrent state" in problem for problem in fits] == [None, None, True, True]


def flags_of(submission, model, settings):
    plan = KubernetesPlanner(settings, {}).workload(submission, Pin(model, None, 0), "key")
    arguments = plan.manifest["spec"]["predictor"]["containers"][0]["args"]
    return plan.gpu_counts, [each for each in arguments if each.startswith("--max-num")]


def test_a_hybrid_model_gets_as_many_sequences_as_fit(model):
    flags = ["--max-num-batched-tokens=2048", "--max-num-seqs=64"]
    assert flags_of(submission(), model("Qwen3.5-27B"), fleet(H100)) == ({H100: 1}, flags)
    assert flags_of(submission(), model("Qwen3.5-27B"), fleet()) == ({"GPU": 1}, ["--max-num-seqs=32"])
    assert flags_of(submission(), model("Llama-3.1-8B"), fleet(H100)) == ({H100: 1}, [])


def test_gemma_3_at_128k_fits_one_h100_with_a_smaller_batch(roots, model):
    text = "serving: {gpu_count: 1, args: {max-model-len: 131072}}"
    assert findings_of(roots["Gemma-3-27B"], text, f"kubernetes: {{gpus: [{H100}]}}") == []
    long = submission(max_model_len=131072)
    assert flags_of(long, model("Gemma-3-27B"), fleet(H100))[1] == [
        "--max-num-batched-tokens=2048",
        "--max-num-seqs=256",
    ]
    assert choose_gpus(long, model("Gemma-3-27B").shape, fleet(H100)).memory.capacity.requests == 1


@pytest.mark.parametrize(
    ("name", "gpu", "text", "severity", "words"),
    [
        (
            "Qwen2.5-72B",
            H100,
            "quantization: int4\nserving: {gpu_count: 2}",
            "error",
            "whole groups of 128 quantized values over 2 GPUs; it fits in fp8, or on 1 GPU",
        ),
        ("Qwen3-235B-A22B-FP8", H100, "serving: {gpu_count: 8}", "error", "with enable-expert-parallel: true"),
        ("Llama-3.1-8B", "B200", "quantization: int8", "error", "no int8 kernel from compute capability 10.0"),
        ("Llama-3.1-70B-w8a8", "B200", "", "error", "no int8 kernel"),
        ("gpt-oss-120b", "T4", "", "error", "mxfp4 needs compute capability 8.0"),
        (
            "Gemma-2-9B",
            "L40S",
            "serving: {args: {dtype: float16}}",
            "error",
            "refuses gemma2 in float16; it fits without dtype",
        ),
        ("Gemma-2-9B", "T4", "serving: {gpu_count: 2}", "error", "17.2 of weights"),
        ("Gemma-2-9B", "T4", "", "warning", "runs in float32"),
        ("Gemma-2-9B", "T4", "quantization: int4", "error", "quantized weights need 16 bits"),
        (
            "Llama-3.1-8B",
            "L4",
            "serving: {args: {max-model-len: 20000}}",
            "warning",
            "holds 1 request of 20,000 tokens",
        ),
    ],
)
def test_what_a_card_or_a_split_cannot_run(roots, name, gpu, text, severity, words):
    found = findings_of(roots[name], text, f"kubernetes: {{gpus: [{gpu}]}}")
    assert [(each, words in message) for each, message in found] == [(severity, True)], found


def test_a_pin_from_before_the_better_estimate_stays_on_its_gpus_with_its_flags(model):
    new, long = model("Gemma-3-27B"), submission(max_model_len=131072)
    old = load_model(store_model(replace(new, shape=replace(new.shape, details=None))))
    assert load_model(store_model(new)) == new
    assert (flags_of(long, new, fleet(H100))[0], flags_of(long, old, fleet(H100))) == ({H100: 1}, ({H100: 2}, []))
    memory = choose_gpus(submission(), old.shape, fleet(H100)).memory
    assert (memory.overhead, memory.room) == (3 * GIB, pytest.approx(0.9 * 81559 * 2**20))
