"""What the stream leaves to llmcompressor, and what it refuses."""

import pytest

from reconciler.faults import Terminal
from reconciler.hub import open_folder
from reconciler.packing.streaming import plan_conversion
from tests.packing.families import build, save
from tests.packing.test_streaming import DTYPES, rewrite, stream

UP = "model.layers.1.mlp.up_proj.weight"


def plan(folder):
    return plan_conversion(open_folder(folder, "a/b", None), "fp8")


@pytest.fixture
def llama(tmp_path):
    return save(build("LlamaForCausalLM"), tmp_path / "m")


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "granite"},
        {"architectures": ["LlamaForQuestionAnswering"]},
        {"architectures": None},
        {"num_hidden_layers": 10**12},
        {"dtype": "float64"},
    ],
)
def test_an_unknown_architecture_is_not_streamed(llama, config):
    assert plan(rewrite(llama, **config)) is None


@pytest.mark.parametrize(
    ("config", "cause"), [({"model_type": ["llama"]}, "has no model_type"), ({"num_hidden_layers": "2"}, "must be int")]
)
def test_a_config_that_transformers_would_not_load_is_refused(llama, config, cause):
    with pytest.raises(Terminal, match=cause):
        plan(rewrite(llama, **config))


def test_an_unknown_tensor_is_not_streamed(llama):
    assert plan(rewrite(llama, lambda w: w | {"model.layers.0.mlp.side_proj.weight": w[UP].clone()})) is None


def test_a_model_whose_tensors_could_not_be_aligned_is_not_streamed(tmp_path):
    model = build("Qwen3ForCausalLM", hidden_size=33, intermediate_size=7)
    assert plan(save(model, tmp_path / "m")) is None


@pytest.mark.parametrize(
    ("architecture", "lost", "config", "named"),
    [
        ("LlamaForCausalLM", UP, {}, UP),
        ("LlamaForCausalLM", "lm_head.weight", {}, "lm_head.weight"),
        ("LlamaForCausalLM", None, {"num_hidden_layers": 3}, "they have 2 layers, and it says 3"),
        ("LlamaForCausalLM", None, {"num_hidden_layers": 1}, "they have 2 layers, and it says 1"),
        ("LlamaForCausalLM", None, {"intermediate_size": 48}, "mlp.down_proj"),
        ("MixtralForCausalLM", "model.layers.1.block_sparse_moe.experts.1.w2.weight", {}, "experts.1.w2"),
        ("Qwen3VLForConditionalGeneration", "model.visual.blocks.1.attn.qkv.weight", {}, "blocks.1.attn.qkv"),
    ],
)
def test_weights_that_do_not_fit_the_config_are_refused(tmp_path, architecture, lost, config, named):
    folder = save(build(architecture), tmp_path / "m")
    with pytest.raises(Terminal, match=named) as caught:
        plan(rewrite(folder, lambda w: {name: w[name] for name in w if name != lost}, **config))
    assert caught.value.reason == "WeightsMismatch"


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("value", ["nan", "inf", "-inf"])
@pytest.mark.parametrize("name", [UP, "model.embed_tokens.weight"])
def test_a_weight_that_is_not_finite_is_named(tmp_path, name, value, dtype):
    model = build("LlamaForCausalLM", dtype)
    model.get_parameter(name).data[-1, -1] = float(value)
    with pytest.raises(Terminal, match=name) as caught:
        stream(save(model, tmp_path / "m"))
    assert caught.value.reason == "NonFiniteWeights"


def test_a_model_without_layers_has_nothing_to_quantize(tmp_path):
    with pytest.raises(Terminal) as caught:
        plan(save(build("LlamaForCausalLM", num_hidden_layers=0), tmp_path / "m"))
    assert caught.value.reason == "NothingQuantized"


def test_a_header_that_lies_about_a_type_is_refused(tmp_path):
    path = save(build("LlamaForCausalLM", "float16"), tmp_path / "m") / "model.safetensors"
    path.write_bytes(path.read_bytes().replace(b'"F16"', b'"F32"', 1))
    with pytest.raises(Terminal) as caught:
        plan(path.parent)
    assert caught.value.reason == "CorruptWeights"
