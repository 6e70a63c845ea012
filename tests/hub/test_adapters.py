"""Resolving LoRA adapters, and their bases."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from reconciler import hub
from reconciler.faults import Terminal
from reconciler.hub.folder import FolderSource
from tests.adapters import make_adapter
from tests.hub.checkpoints import llama_tensors, lora_tensors, write_adapter, write_checkpoint
from tests.hub.server import LoopbackHub
from tests.sizing.published import MODELS, write_published


@pytest.fixture
def remote(tmp_path, monkeypatch):
    with LoopbackHub(tmp_path / "cache") as remote:
        remote.use(monkeypatch)
        yield remote


def test_an_adapter_has_its_highest_rank_and_its_base(tmp_path, model_folders, tiny_model):
    more = {"rank_pattern": {"down_proj": 24}, "alpha_pattern": {"q_proj": 3}, "use_rslora": True}
    make_adapter(tiny_model, tmp_path / "acme/lora", base_repo="acme/tiny", **more)
    folders = [tmp_path, model_folders]
    model, base = hub.resolve("acme/lora", None, folders), hub.resolve("acme/tiny", None, folders)
    assert (model.repo, model.rank, model.shape, model.base) == ("acme/lora", 24, None, base)
    assert (model.architecture, model.num_parameters) == (base.architecture, base.num_parameters)
    assert model.commit == hub.pin("acme/lora", None, [tmp_path])
    assert hub.resolve("acme/lora", None, folders, "acme/other").base.repo == "acme/other"


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"use_dora": True}, "DoRA"),
        ({"modules_to_save": ["norm"]}, "replaces norm whole"),
        ({"target_modules": ["embed_tokens", "q_proj"]}, "the embeddings or lm_head"),
        ({"target_modules": ["lm_head"]}, "the embeddings or lm_head"),
        ({"trainable_token_indices": [5]}, "trained tokens"),
    ],
)
def test_what_peft_saves_and_vllm_would_not_apply_is_refused(tmp_path, tiny_model, config, words):
    make_adapter(tiny_model, tmp_path / "acme/lora", base_repo="acme/tiny", **config)
    with pytest.raises(Terminal, match=words) as refusal:
        hub.resolve("acme/lora", None, [tmp_path])
    assert refusal.value.reason == "UnsupportedAdapter"


@pytest.mark.parametrize(
    ("base", "module", "shape"),
    [
        ("Qwen2.5-32B-AWQ", "model.layers.3.self_attn.k_proj", (1024, 5120)),
        ("Llama-3.1-70B-w8a8", "model.layers.3.self_attn.k_proj", (1024, 8192)),
        ("Gemma-3-27B", "model.language_model.layers.3.mlp.up_proj", (21504, 5376)),
        ("Gemma-3-27B", "language_model.model.layers.3.mlp.up_proj", (21504, 5376)),
        ("Phi-4", "model.layers.3.self_attn.qkv_proj", (7680, 5120)),
    ],
)
def test_shapes_are_checked_against_quantized_multimodal_and_fused_bases(tmp_path, base, module, shape):
    write_published(tmp_path / "acme/base", MODELS[base])
    write_adapter(tmp_path / "acme/right", lora_tensors(modules={module: shape}))
    write_adapter(tmp_path / "acme/wrong", lora_tensors(modules={module: (shape[0], 64)}))
    assert hub.open_served("acme/right", None, [tmp_path], hashed=False).model.base.repo == "acme/base"
    with pytest.raises(Terminal, match=rf"the base's is \[{shape[0]}, {shape[1]}\]"):
        hub.open_served("acme/wrong", None, [tmp_path], hashed=False)


def test_a_folders_base_is_hashed_once_for_all_its_adapters_and_again_when_it_changes(tmp_path, monkeypatch):
    weights = write_checkpoint(tmp_path / "acme/base") / "model.safetensors"
    names = [f"acme/{write_adapter(tmp_path / f'acme/a{n}', lora_alpha=n + 1).name}" for n in range(12)]
    hashed, note = [], FolderSource._note
    monkeypatch.setattr(
        FolderSource, "_note", lambda self, name, sha256: (hashed.append(name), note(self, name, sha256))
    )
    with ThreadPoolExecutor(4) as pool:
        (base,) = set(pool.map(lambda name: hub.resolve(name, None, [tmp_path]).base, names))
    assert hashed.count("model.safetensors") == 1

    before = weights.stat()
    weights.write_bytes(weights.read_bytes()[:-1] + b"\1")
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert hub.resolve(names[0], None, [tmp_path]).base.commit != base.commit
    for name in names:
        with pytest.raises(hub.BaseFault, match="set base_revision to their present digest"):
            hub.resolve(name, None, [tmp_path], None, base.commit)
    assert hashed.count("model.safetensors") == 3


def test_a_base_on_the_hub_is_read_once_for_each_commit_and_no_weights_are(tmp_path, remote):
    first = remote.publish("acme/base", write_checkpoint(tmp_path / "base"))
    large = write_adapter(tmp_path / "lora", lora_tensors(512), r=512)
    for number in range(3):
        remote.publish(f"acme/a{number}", large)
        assert hub.resolve(f"acme/a{number}", None, []).base.commit == first
    reads = [path for _, path, _ in remote.requests if path.startswith("/acme/base/") and "safetensors" in path]
    assert len(reads) == 1
    assert sum(size for *_, size in remote.requests) < (large / "adapter_model.safetensors").stat().st_size

    second = remote.publish("acme/base", write_checkpoint(tmp_path / "next", llama_tensors(), rope_theta=5.0))
    assert hub.resolve("acme/a0", None, []).base.commit == second
    assert hub.resolve("acme/a0", None, [], None, first).base.commit == first
    with pytest.raises(hub.BaseFault, match="Correct base_revision"):
        hub.resolve("acme/a0", None, [], None, "nowhere")
    with pytest.raises(hub.BaseFault, match=r"acme/gone does not exist.* set base_repo") as missing:
        hub.resolve("acme/a0", None, [], "acme/gone")
    assert missing.value.reason == "ModelNotFound"
