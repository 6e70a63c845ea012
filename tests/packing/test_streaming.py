"""The stream is held against llmcompressor's oneshot."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from reconciler.hub import open_folder
from reconciler.packing import compressor
from reconciler.packing.config import cleaned
from reconciler.packing.streaming import conversion, plan_conversion
from reconciler.sizing.families import DECODERS, MULTIMODAL
from reconciler.spec.submission import STREAMED
from tests.models import smol_file
from tests.packing.families import FAMILIES, build, save

DTYPES = ["bfloat16", "float16", "float32"]


def stream(folder, recipe="fp8"):
    checkpoint, output = open_folder(folder, "a/b", None), folder.parent / "streamed"
    planned = plan_conversion(checkpoint, recipe)
    output.mkdir()
    with ThreadPoolExecutor(2) as pool:
        for shard, header in checkpoint.headers.items():
            with (folder / shard).open("rb") as source, (output / shard).open("wb") as target:
                source.seek(header.data_start)
                target.writelines(planned.convert(shard, source.read, pool))
                assert (source.read(), target.tell()) == (b"", planned.size(shard))
    for name, content in planned.rewritten.items():
        (output / name).write_bytes(content)
    return output


def oneshot(folder, recipe="fp8"):
    checkpoint = open_folder(folder, "a/b", None)
    files = {name: folder / name for name in checkpoint.contents.files}
    return compressor.quantize(checkpoint, files, folder.parent / "scratch", recipe, None)["config.json"].parent


def tensors(folder):
    from safetensors import deserialize

    return {name: tensor for path in folder.glob("*.safetensors") for name, tensor in deserialize(path.read_bytes())}


def quantization_config(folder, clean=lambda config: config):
    config = clean(json.loads((folder / "config.json").read_text()))["quantization_config"]
    return config | {"ignore": sorted(config["ignore"])}


def assert_streams_as_oneshot(folder, recipe="fp8"):
    streamed, expected = stream(folder, recipe), oneshot(folder, recipe)
    ours, theirs = tensors(streamed), tensors(expected)
    assert ours.keys() == theirs.keys()
    assert [name for name in ours if ours[name] != theirs[name]] == []
    assert quantization_config(streamed) == quantization_config(expected, cleaned)
    return streamed


def assert_loads(folder, architecture):
    import transformers

    config = transformers.AutoConfig.from_pretrained(folder)
    config.quantization_config |= {"dequantize": True, "use_optimized_inference": False}
    _, report = getattr(transformers, architecture).from_pretrained(folder, config=config, output_loading_info=True)
    assert not any(report.values())


def rewrite(folder, change=lambda weights: weights, **config):
    from safetensors.torch import load, save_file

    path = folder / "model.safetensors"
    save_file(change(load(path.read_bytes())), path, {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | config))
    return folder


def with_extremes(model):
    import torch

    for name, weight in model.named_parameters():
        if weight.ndim > 1 and weight.shape[-2] >= 16 and "attn.q_proj" not in name:
            rows, info = weight.data.view(-1, weight.shape[-1]), torch.finfo(weight.dtype)
            ramp = torch.linspace(-1, 1, rows.shape[1], dtype=torch.float64)
            rows[0], rows[1], rows[2, ::2] = 0.0, -0.0, -0.0
            rows[3], rows[4], rows[5] = ramp * info.max, ramp * info.tiny, ramp * info.tiny * info.eps * 600
            rows[6] = ramp * info.tiny * info.eps * 9
            rows[7], rows[7, 0] = ramp * info.tiny, info.max
    return model


@pytest.fixture
def llama(tmp_path):
    return save(build("LlamaForCausalLM"), tmp_path / "m")


def test_every_model_type_in_the_table_is_tested():
    import transformers

    assert {getattr(transformers, name).config_class.model_type for name in FAMILIES} == {*DECODERS, *MULTIMODAL}


@pytest.mark.parametrize(
    ("recipe", "dtype"), [*(("fp8", dtype) for dtype in DTYPES), ("int8", "bfloat16"), ("int4", "bfloat16")]
)
@pytest.mark.parametrize("architecture", FAMILIES)
def test_each_family_streams_as_oneshot_and_loads(tmp_path, architecture, recipe, dtype):
    streamed = assert_streams_as_oneshot(save(with_extremes(build(architecture, dtype)), tmp_path / "m"), recipe)
    if recipe == "int8" and any(".experts." in name for name in tensors(streamed)):
        # transformers cannot join experts in int8, whoever packed them. vLLM reads them one by one.
        with pytest.raises(RuntimeError, match="automatic conversion of the weights"):
            assert_loads(oneshot(shutil.copytree(tmp_path / "m", tmp_path / "again/m"), recipe), architecture)
    elif dtype == "bfloat16":
        assert_loads(streamed, architecture)


@pytest.mark.parametrize("recipe", STREAMED)
def test_smollm2_streams_as_oneshot(tmp_path, recipe):
    (tmp_path / "m").mkdir()
    for name in ("config.json", "model.safetensors", "tokenizer.json"):
        shutil.copyfile(smol_file(name), tmp_path / "m" / name)
    assert_streams_as_oneshot(tmp_path / "m", recipe)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("recipe", STREAMED)
def test_weights_of_every_magnitude_round_as_in_oneshot(tmp_path, monkeypatch, dtype, recipe):
    import torch

    monkeypatch.setattr(conversion, "_BLOCK_BYTES", 2**14)
    model = build("LlamaForCausalLM", dtype, hidden_size=512, intermediate_size=2048, num_hidden_layers=1)
    mlp, info = model.model.layers[0].mlp, torch.finfo(getattr(torch, dtype))
    least, most = torch.tensor([info.tiny * info.eps, info.max], dtype=torch.float64).log2()
    for weight, depth in ((mlp.up_proj.weight, 22), (mlp.gate_proj.weight, 160), (mlp.down_proj.weight, 2)):
        peaks = torch.linspace(least, most - 0.01, len(weight), dtype=torch.float64)[:, None]
        weight.data.copy_(torch.randn(weight.shape).sign() * 2 ** (peaks - depth * torch.rand(weight.shape)))
    # With a scale of one, these are exact ties between two codes, and the nearest numbers to them.
    ties = torch.arange(-255, 257) * torch.tensor([[1], [2**-10], [1 + info.eps], [1 - info.eps]])
    peak = {"fp8": 448, "int8": 127.5, "int4": 7.5}[recipe]
    ties = ties if recipe == "fp8" else (ties / 2).fmod(peak)
    model.model.layers[0].self_attn.q_proj.weight.data[:4] = ties.index_fill(1, torch.arange(0, 512, 128), peak)
    assert_streams_as_oneshot(save(model, tmp_path / "m"), recipe)


def test_shards_keep_their_names_are_aligned_and_are_indexed(tmp_path):
    folder = save(build("MixtralForCausalLM"), tmp_path / "m", max_shard_size="20KB")
    streamed = assert_streams_as_oneshot(folder)
    assert_loads(streamed, "MixtralForCausalLM")
    (streamed / "tokenizer.json").write_text("{}")
    headers = open_folder(streamed, "a/b", None).headers
    assert len(headers) > 2
    assert set(headers) == {path.name for path in folder.glob("*.safetensors")}
    placed = [(name, shard, tensor) for shard in headers for name, tensor in headers[shard].tensors.items()]
    assert all((headers[shard].data_start + tensor.data_offsets[0]) % 2 == 0 for _, shard, tensor in placed)
    assert json.loads((streamed / "model.safetensors.index.json").read_text()) == {
        "metadata": {"total_size": sum(tensor.size for *_, tensor in placed)},
        "weight_map": {name: shard for name, shard, _ in placed},
    }


@pytest.mark.parametrize(
    ("stored", "asked"), [("float32", "bfloat16"), ("bfloat16", "float16"), ("float16", "float32")]
)
def test_weights_take_the_type_that_the_config_names(tmp_path, stored, asked):
    assert_streams_as_oneshot(rewrite(save(build("Qwen3_5ForCausalLM", stored), tmp_path / "m"), dtype=asked))


def test_rotary_frequencies_of_old_checkpoints_are_left_out(llama):
    import torch

    assert_streams_as_oneshot(
        rewrite(llama, lambda w: w | {"model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(4)})
    )


@pytest.mark.parametrize("architecture", ["Mistral3ForConditionalGeneration", "Gemma3ForConditionalGeneration"])
def test_a_multimodal_model_with_a_head_of_its_own_streams_as_oneshot(tmp_path, architecture):
    folder = save(build(architecture, tie_word_embeddings=False), tmp_path / "m")
    assert_loads(assert_streams_as_oneshot(folder), architecture)


def test_qwens_layers_for_multi_token_prediction_are_carried_over(tmp_path):
    import torch

    def published(weights):
        layer = "model.language_model.layers.1."
        draft = {name.replace(layer, "mtp.layers.0."): weights[name].clone() for name in weights if layer in name}
        wide = {name: weights[name].float() for name in weights if name.endswith(("A_log", "linear_attn.norm.weight"))}
        return weights | draft | wide | {"mtp.fc.weight": torch.rand(32, 64)}

    architecture = "Qwen3_5ForConditionalGeneration"
    model = build(architecture, text_config=FAMILIES[architecture]["text_config"] | {"mtp_num_hidden_layers": 1})
    assert_streams_as_oneshot(rewrite(save(model, tmp_path / "m"), published))


def test_gemmas_vision_tower_streams_under_its_older_name(tmp_path):
    def published(weights):
        return {name.replace("vision_tower.", "vision_tower.vision_model."): weights[name] for name in weights}

    architecture = "Gemma3ForConditionalGeneration"
    assert_loads(assert_streams_as_oneshot(rewrite(save(build(architecture), tmp_path / "m"), published)), architecture)


def test_a_tied_head_that_is_stored_is_kept(llama):
    head = "lm_head.weight"
    rewrite(llama, lambda w: w | {head: w["model.embed_tokens.weight"].clone()}, tie_word_embeddings=True)
    streamed = stream(llama)
    assert tensors(streamed)[head] == tensors(llama)[head]
    assert_loads(streamed, "LlamaForCausalLM")
