import json
import math
import re
import shutil

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers

from reconciler.checks.gates.stress.any_server import check_server
from reconciler.faults import Terminal
from reconciler.hub import open_folder
from reconciler.packing import compressor
from reconciler.sizing.layers import NEVER_QUANTIZED
from reconciler.sizing.memory import packed_bytes
from tests.engine.running import engine_thread, load
from tests.models import TOKENIZER_FILES, smol_file

MODES = ["fp8", "int8", "int4", "int4-gptq"]
PROSE = (
    "The town lies where the river meets the sea, and for most of its history the people who lived there made their "
    "living from fishing. When the railway arrived, visitors began to come from the city, first for a day and later "
    "for the whole summer. Hotels were built along the beach, and the old warehouses were turned into shops."
)
SHAPE = {
    "vocab_size": 64,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}


def save(folder, architecture="LlamaForCausalLM", **config):
    torch.manual_seed(0)
    model_class = getattr(transformers, architecture)
    model_class(model_class.config_class(**config)).to(torch.bfloat16).save_pretrained(folder)
    letters = Tokenizer(models.BPE({chr(ord("A") + number): number for number in range(58)}, []))
    letters.pre_tokenizer = pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=letters).save_pretrained(folder)
    return folder


def quantize(folder, out, mode, text=PROSE):
    checkpoint = open_folder(folder, "a/b", None)
    files = {name: folder / name for name in checkpoint.contents.files}
    made = compressor.quantize(checkpoint, files, out / "scratch", mode, text)
    for name, path in ({name: files[name] for name in checkpoint.contents.companions} | made).items():
        (out / name).symlink_to(path)
    return out


def refusal(folder, mode, text=PROSE):
    with pytest.raises(Terminal) as caught:
        quantize(folder, folder.parent / "out", mode, text)
    return caught.value


def shape_from(folder):
    return open_folder(folder, "a/b", None).model.shape


def weights(folder):
    return load_file(folder / "model.safetensors")


def scheme(folder):
    [group] = json.loads((folder / "config.json").read_text())["quantization_config"]["config_groups"].values()
    return group


@pytest.mark.parametrize(("mode", "most"), [("none", 20), ("fp8", 20), ("int8", 20), ("int4", 30)])
def test_smollm2_keeps_its_english_has_the_foretold_size_and_passes_the_gate(tmp_path, mode, most):
    (source := tmp_path / "m").mkdir()
    for name in ("config.json", "generation_config.json", "model.safetensors", *TOKENIZER_FILES):
        (source / name).symlink_to(smol_file(name))
    packed = source if mode == "none" else quantize(source, tmp_path / "out", mode)
    assert shape_from(packed).quantized == mode
    assert packed_bytes(shape_from(source), mode) == pytest.approx(shape_from(packed).stored_bytes, rel=0.02)

    model = load(packed)
    assert model.network.model.layers[0].mlp.up_proj.weight.dtype == torch.float32
    tokens = torch.tensor([model.tokenizer.encode(PROSE)])
    with torch.inference_mode():
        assert model.network(input_ids=tokens, labels=tokens).loss.exp() < most
    small = {
        "generation_params": {"max_input_tokens": 128, "max_output_tokens": 4},
        "gates": {"stress": {"requests": 2, "concurrency": 2}},
    }
    with engine_thread(model) as url:
        verdict = check_server(url, small, model=None, api_key=None, progress=lambda _: None)
    assert verdict.failure is None
    assert (verdict.stress.requests, verdict.stress.burst_requests) == (2, 2)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("architecture", "config"),
    [
        ("LlamaForSequenceClassification", SHAPE | {"num_labels": 1}),
        ("MixtralForCausalLM", SHAPE | {"num_local_experts": 2}),
        (
            "Qwen2MoeForCausalLM",
            SHAPE | {"num_experts": 4, "moe_intermediate_size": 32, "shared_expert_intermediate_size": 32},
        ),
        (
            "Mistral3ForConditionalGeneration",
            {"text_config": SHAPE | {"model_type": "mistral"}, "vision_config": SHAPE | {"model_type": "pixtral"}},
        ),
    ],
)
def test_the_projections_of_the_language_model_are_quantized_and_nothing_else(tmp_path, architecture, config, mode):
    source = save(tmp_path / "m", architecture, **config)
    packed = quantize(source, tmp_path / "out", mode)
    before, after = weights(source), weights(packed)

    projections = {name for name in before if re.search(r"(_proj|\.w\d)\.weight$", name) and "vision" not in name}
    stored, dtype = {"fp8": ("", torch.float8_e4m3fn), "int8": ("", torch.int8)}.get(mode, ("_packed", torch.int32))
    added = [stored, "_scale", *(["_shape"] if stored else [])]
    assert {name for name, tensor in after.items() if tensor.dtype == dtype} == {name + stored for name in projections}
    assert set(after) == set(before) - projections | {name + suffix for name in projections for suffix in added}
    assert all(torch.equal(before[name], after[name]) for name in set(before) - projections)
    assert packed_bytes(shape_from(source), mode) == pytest.approx(shape_from(packed).stored_bytes, rel=0.02)


@pytest.mark.parametrize(
    ("layer", "spared"),
    [
        ("model.layers.0.mlp.gate", True),
        ("model.layers.0.feed_forward.router", True),
        ("model.layers.0.linear_attn.in_proj_qkv", True),
        ("model.visual.blocks.0.attn.qkv", True),
        ("model.layers.0.mlp.gate_proj", False),
        ("model.layers.0.mlp.gate_up_proj", False),
    ],
)
def test_layers_are_spared_by_whole_names(layer, spared):
    assert any(re.match(pattern.removeprefix("re:"), layer) for pattern in NEVER_QUANTIZED) == spared


def test_int8_scales_weights_by_row_and_activations_as_they_come(tmp_path):
    group = scheme(quantize(save(tmp_path / "m", **SHAPE), tmp_path / "out", "int8", text=None))
    assert group["weights"].items() >= {"type": "int", "num_bits": 8, "strategy": "channel"}.items()
    assert group["input_activations"].items() >= {"type": "int", "num_bits": 8, "dynamic": True}.items()


@pytest.mark.parametrize(("width", "size"), [(96, 32), (192, 64), (256, 128)])
def test_int4_takes_the_largest_group_that_fits(tmp_path, width, size):
    source = save(tmp_path / "m", **SHAPE | {"hidden_size": 128, "intermediate_size": width})
    group = scheme(quantize(source, tmp_path / "out", "int4", text=None))
    assert (group["weights"]["group_size"], group["input_activations"]) == (size, None)


@pytest.mark.parametrize("mode", ["int4", "int4-gptq"])
def test_a_width_that_no_group_fits_is_refused(tmp_path, mode):
    assert refusal(save(tmp_path / "m", **SHAPE | {"intermediate_size": 48}), mode).reason == "NoGroupSize"


def test_gptq_comes_closer_to_the_original_than_rounding_and_gives_the_same_weights_again(tmp_path):
    source = save(tmp_path / "m", **SHAPE | {"max_position_embeddings": 128})
    modes = {"rounded": "int4", "calibrated": "int4-gptq", "again": "int4-gptq"}
    rounded, calibrated, again = (quantize(source, tmp_path / name, mode) for name, mode in modes.items())
    assert (calibrated / "model.safetensors").read_bytes() == (again / "model.safetensors").read_bytes()

    original = load(source)
    tokens = torch.tensor([original.tokenizer.encode(PROSE)[:128]])

    def error(folder):
        return (load(folder).network(tokens).logits - original.network(tokens).logits).norm()

    assert 0 < error(calibrated) < 0.9 * error(rounded)


def test_gptq_needs_text_and_a_tokenizer(tmp_path):
    source = save(tmp_path / "m", **SHAPE)
    assert refusal(source, "int4-gptq", text=None).reason == "NoCalibration"
    (source / "tokenizer.json").write_text("{}")
    assert refusal(source, "int4-gptq").reason == "NoTokenizer"


@pytest.mark.parametrize(
    ("mode", "name", "value"),
    [
        ("fp8", "model.layers.0.mlp.up_proj.weight", math.nan),
        ("int8", "model.layers.0.block_sparse_moe.experts.1.w2.weight", math.inf),
        ("int4", "model.embed_tokens.weight", -math.inf),
        ("int4-gptq", "model.norm.weight", math.nan),
    ],
)
def test_a_weight_that_is_not_finite_is_named_as_in_its_file(tmp_path, mode, name, value):
    source = save(tmp_path / "m", "MixtralForCausalLM" if "experts" in name else "LlamaForCausalLM", **SHAPE)
    tensors = {key: tensor.clone() for key, tensor in weights(source).items()}
    tensors[name].view(-1)[7] = value
    save_file(tensors, source / "model.safetensors")
    fault = refusal(source, mode)
    assert fault.reason == "NonFiniteWeights"
    assert name in fault.message


@pytest.mark.parametrize("mode", MODES)
def test_a_recipe_that_would_quantize_nothing_is_an_error(tmp_path, mode):
    source = save(tmp_path / "m", "GPT2LMHeadModel", n_layer=1, n_embd=32, n_head=2, vocab_size=64)
    assert refusal(source, mode).reason == "NothingQuantized"


def test_layers_that_only_look_linear_are_found_out_after_loading(tmp_path):
    source = save(tmp_path / "m", "OpenAIGPTLMHeadModel", n_layer=1, n_embd=32, n_head=2, vocab_size=64)
    assert shape_from(source).linear_values
    assert refusal(source, "int8").reason == "NothingQuantized"


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"num_hidden_layers": 3}, "WeightsMismatch"),
        ({"intermediate_size": 48}, "WeightsMismatch"),
        ({"model_type": "novel"}, "UnsupportedModel"),
    ],
)
def test_weights_that_do_not_fit_the_config_are_not_made_up(tmp_path, tiny_model, change, reason):
    config = shutil.copytree(tiny_model, tmp_path / "m") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(Terminal) as caught:
        quantize(tmp_path / "m", tmp_path / "out", "fp8")
    assert caught.value.reason == reason
