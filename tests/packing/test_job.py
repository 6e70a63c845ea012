import json
import os
from pathlib import Path

import pytest

from reconciler.core.types.artifact import MANIFEST_NAME
from reconciler.faults import Outage, Retry, Terminal
from reconciler.packing import compressor, job
from tests.hub.folders import CONFIG, index, shard, snapshot, write_model
from tests.hub.server import LoopbackHub
from tests.store.disks import report_free

FP8 = {"quant_method": "compressed-tensors", "config_groups": {"g": {"weights": {"type": "float", "num_bits": 8}}}}
INT4 = {"quant_method": "compressed-tensors", "config_groups": {"g": {"weights": {"type": "int", "num_bits": 4}}}}


def pack(model, to, quantization="none", progress=lambda _: None, **options):
    return job.pack(str(model), quantization, str(to), progress=progress, **options)


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in [folder, *folder.iterdir()]}


@pytest.mark.parametrize("from_hub", [False, True])
def test_only_what_serving_needs_is_shipped_byte_for_byte(tmp_path, monkeypatch, from_hub):
    shipped = {
        "model.safetensors.index.json": index("a.safetensors"),
        "a.safetensors": shard(5),
        "tokenizer.model": b"\x00\xff",
        "preprocessor_config.json": b"{\t}",
        "chat_template.jinja": b"{{ x }}\r\n",
        "additional_chat_templates/tools.jinja": b"t",
        "LICENSE": b"terms",
    }
    left = dict.fromkeys(["consolidated.safetensors", "pytorch_model.bin", "tokenizer.py", "onnx/config.json"], b"x")
    source = write_model(tmp_path / "m", shipped | left | {"model.safetensors": None})
    with LoopbackHub(tmp_path / "cache") as hub:
        hub.use(monkeypatch)
        hub.publish("acme/m", source)
        manifest = pack("acme/m" if from_hub else source, tmp_path / "out")

    packed = snapshot(tmp_path / "out")
    del packed[MANIFEST_NAME]
    assert packed == {name: data for name, data in snapshot(source).items() if name not in left}
    assert {file.path: file.size for file in manifest.files} == {name: len(data) for name, data in packed.items()}
    assert not any(path.is_symlink() for path in (tmp_path / "out").iterdir())
    assert not [path for _, path, _ in hub.requests if path.endswith(tuple(left))]


def test_a_second_run_downloads_and_writes_nothing(tmp_path, monkeypatch):
    with LoopbackHub(tmp_path / "cache") as hub:
        hub.use(monkeypatch)
        hub.publish("acme/m", write_model(tmp_path / "m"))
        first = pack("acme/m", tmp_path / "out")
        before, lines = stamps(tmp_path / "out"), []
        assert pack("acme/m", tmp_path / "out", progress=lines.append) == first
    assert lines == ["resolving acme/m", "already packed"]
    assert stamps(tmp_path / "out") == before


def test_a_damaged_file_of_the_right_size_is_mended(tmp_path):
    pack(write_model(tmp_path / "m"), tmp_path / "out")
    (tmp_path / "out/model.safetensors").write_bytes(shard(1000, fill=1))
    pack(tmp_path / "m", tmp_path / "out")
    assert (tmp_path / "out/model.safetensors").read_bytes() == shard(1000)


@pytest.mark.parametrize("name", ["m", "out", "a" * 24])
def test_packing_a_folder_onto_itself_loses_nothing(tmp_path, name):
    pack(write_model(tmp_path / "m"), tmp_path / "out")
    write_model(tmp_path / ("a" * 24), {"notes.txt": b"mine"})
    before = snapshot(tmp_path)
    with pytest.raises(Terminal) as caught:
        pack(tmp_path / name, tmp_path / name, "fp8")
    assert caught.value.reason == "DestinationNotEmpty"
    assert snapshot(tmp_path) == before


def test_a_folder_that_changes_under_the_job_is_not_published(tmp_path):
    def overwrite(line):
        if line.startswith("storing"):
            (tmp_path / "m/model.safetensors").write_bytes(shard(1000, fill=1))
            os.utime(tmp_path / "m/model.safetensors", (1, 1))

    with pytest.raises(Retry, match="changed while"):
        pack(write_model(tmp_path / "m"), tmp_path / "out", progress=overwrite)
    assert not (tmp_path / "out" / MANIFEST_NAME).exists()


def test_a_name_in_the_model_folders_wins_over_a_folder_beside_the_job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model(Path("acme/m"), {"model.safetensors": shard(1)})
    write_model(Path("models/acme/m"))
    assert pack("acme/m", "one", folders=[Path("models")]).model.num_parameters == 1000
    assert pack("acme/m", "two").model.num_parameters == 1


@pytest.mark.parametrize(("present", "wanted"), [(FP8, "fp8"), ({"quant_method": "fp8"}, "fp8"), (INT4, "none")])
def test_a_quantized_model_passes_through(tmp_path, present, wanted):
    source = write_model(tmp_path / "m", {"config.json": CONFIG | {"quantization_config": present}})
    pack(source, tmp_path / "out", wanted)
    assert snapshot(source).items() < snapshot(tmp_path / "out").items()


@pytest.mark.parametrize(("present", "name"), [(INT4, "int4"), ({"quant_method": "awq"}, "awq")])
def test_a_quantized_model_is_not_quantized_again(tmp_path, present, name):
    source = write_model(tmp_path / "m", {"config.json": CONFIG | {"quantization_config": present}})
    with pytest.raises(Terminal, match=rf"already quantized \({name}\)"):
        pack(source, tmp_path / "out", "fp8")


def test_the_config_is_cleaned(tmp_path):
    weights = {"type": "float", "num_bits": 8, "scale_dtype": None, "zp_dtype": "torch.int8"}
    dirt = {"transformers_weights": "other.safetensors", "_attn_implementation_internal": "acme/kernel"}
    config = CONFIG | dirt | {"quantization_config": FP8 | {"config_groups": {"g": {"weights": weights}}}}
    pack(write_model(tmp_path / "m", {"config.json": config}), tmp_path / "out")
    assert json.loads((tmp_path / "out/config.json").read_text()) == CONFIG | {"quantization_config": FP8}


def test_a_missing_extra_is_named_before_any_work(tmp_path, monkeypatch):
    monkeypatch.setattr(compressor, "find_spec", lambda _: None)
    with pytest.raises(Outage, match=r"reconciler\[quantize\]"):
        pack(write_model(tmp_path / "m"), tmp_path / "out", "fp8")
    assert not (tmp_path / "out").exists()


def test_llmcompressor_is_not_started_without_room_for_its_result(tmp_path, model_folders, monkeypatch):
    report_free(monkeypatch, 2 * 10**6)
    monkeypatch.setattr(compressor, "quantize", lambda *_: pytest.fail("it began"))
    with pytest.raises(Retry, match=r"reconciler-pack-\w+ needs \d+ MB.* 2 MB of 12 MB free"):
        pack(model_folders / "acme/tiny", tmp_path / "out", "int8", packer="llmcompressor")
