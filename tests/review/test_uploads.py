"""Checkpoints as trainers leave them, each with the verdict of `validate --online`."""

import json

import pytest

from reconciler.hub.folder import FolderSource
from reconciler.packing.job import pack
from tests.hub.checkpoints import CHATML, CONFIG, llama_tensors, write_checkpoint, write_shard
from tests.review.online import MODEL, findings_of

SOUND = llama_tensors()
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n"
STALE = {"quant_method": "bitsandbytes", "load_in_4bit": True}
ALTERNATING = (
    "{% for message in messages %}{% if message.role != loop.cycle('user', 'assistant') %}"
    "{{ raise_exception('roles must alternate') }}{% endif %}{% endfor %}"
)
OTHER_FAMILY = {"architectures": ["ArceeForCausalLM"], "model_type": "arcee"}
OTHER_END = {"tokenizer_config.json": {"eos_token": "<start>"}}
DOWN = "model.layers.1.mlp.down_proj.weight"
IN_4_BITS = SOUND | {DOWN: ("U8", (1536, 1)), f"{DOWN}.absmax": ("F32", (48,))}


def without(*names):
    return {name: each for name, each in SOUND.items() if name not in names}


def renamed(old, new):
    return {name.replace(old, new, 1): each for name, each in SOUND.items()}


def gemma(layers):
    sizes = {"num_hidden_layers": layers, "num_attention_heads": 32, "num_key_value_heads": 16, "head_dim": 128}
    norms = {
        "self_attn.q_norm": 128,
        "self_attn.k_norm": 128,
        "pre_feedforward_layernorm": 32,
        "post_feedforward_layernorm": 32,
    }
    tensors = {f"model.layers.{n}.{name}.weight": ("BF16", (norms[name],)) for n in range(layers) for name in norms}
    family = {"architectures": ["Gemma3ForCausalLM"], "model_type": "gemma3_text", "sliding_window": 1024}
    return {"tensors": llama_tensors(**sizes) | tensors, "max_position_embeddings": 2**17, **sizes, **family}


CASES = {
    "sound": ({}, None, ""),
    "tied": ({"tensors": without("lm_head.weight"), "tie_word_embeddings": True}, None, ""),
    "a leftover auto_map": ({"auto_map": {"AutoModelForCausalLM": "old.Model"}}, None, ""),
    "a switch for thinking": ({"template": CHATML + "{% if enable_thinking is false %}<think/>{% endif %}"}, None, ""),
    "no head": ({"tensors": without("lm_head.weight")}, "error", "lm_head.weight is missing"),
    "no head in another family": ({"tensors": without("lm_head.weight"), **OTHER_FAMILY}, "error", "is missing"),
    "a hole in another family": ({"tensors": without(DOWN), **OTHER_FAMILY}, "error", f"lack {DOWN}"),
    "a head in place of embeddings": (
        {"tensors": without("model.embed_tokens.weight"), "tie_word_embeddings": True},
        *("error", "lack model.embed_tokens.weight"),
    ),
    "FSDP": ({"tensors": renamed(".mlp.", "._checkpoint_wrapped_module.mlp.")}, "error", "_checkpoint_wrapped_module"),
    "torch.compile": ({"tensors": renamed("", "_orig_mod."), **OTHER_FAMILY}, "error", "left _orig_mod in"),
    "DDP": ({"tensors": renamed("", "module.")}, "error", "left module in"),
    "PEFT": ({"tensors": renamed("q_proj.", "q_proj.base_layer.")}, "error", "merge_and_unload"),
    "a value head": ({"tensors": SOUND | {"v_head.summary.weight": ("F32", (1, 32))}}, "error", "value head"),
    "ZeRO-3": ({"tensors": SOUND | {DOWN: ("BF16", (0,))}}, "error", "Gather the weights"),
    "added tokens": ({"tensors": llama_tensors(vocab_size=260)}, "error", "correct vocab_size"),
    "added tokens in another family": (
        {"tensors": llama_tensors(vocab_size=260), **OTHER_FAMILY},
        "error",
        "vocab_size",
    ),
    "pruned layers": ({"tensors": llama_tensors(num_hidden_layers=2)}, "error", "have 2 layers, and it says 3"),
    "stacked layers": ({"tensors": llama_tensors(num_hidden_layers=4)}, "error", "have 4 layers, and it says 3"),
    "an extra bias": (
        {"tensors": SOUND | {DOWN.replace("weight", "bias"): ("BF16", (32,))}},
        "warning",
        "no place for",
    ),
    "a padding token past the end": ({"pad_token_id": 258}, "error", "pad_token_id 258"),
    "a pointer for the tokenizer": ({"files": {"tokenizer.json": POINTER}}, "error", "Git LFS pointer"),
    "a pointer for the config": ({"files": {"config.json": POINTER}}, "error", "Git LFS pointer"),
    "a stale quantization": ({"quantization_config": STALE}, "warning", "the key is dropped"),
    "a lost quantization": ({"tensors": IN_4_BITS}, "error", "no quantization_config"),
    "bitsandbytes": ({"tensors": IN_4_BITS, "quantization_config": STALE}, "error", "that bitsandbytes quantized"),
    "an adapter beside it": ({"files": {"adapter_config.json": {}}}, "warning", "without the adapter"),
    "a tokenizer that is too large": ({"vocab_size": 257}, "warning", "resize_token_embeddings"),
    "an unknown architecture": ({"architectures": ["NovelForCausalLM"]}, "error", "has no NovelForCausalLM"),
    "an end that stops nothing": (
        {"files": OTHER_END, "eos_token_id": 256, "template": CHATML.replace("<start>", "")},
        "warning",
        "add 257 to",
    ),
    "an end in the generation config": (
        {
            "files": OTHER_END | {"generation_config.json": {"eos_token_id": [256, 257]}},
            "eos_token_id": 256,
            "template": CHATML.replace("<start>", ""),
        },
        *(None, ""),
    ),
    "no end at all": (
        {"template": CHATML.replace("<end>", "").replace("<start>", "")},
        "warning",
        "no end-of-sequence",
    ),
    "strict turns": ({"template": ALTERNATING + CHATML}, "warning", "a greeting first (roles must alternate)"),
    "a dropped system message": (
        {"template": CHATML.replace("in messages", "in messages if message.role != 'system'")},
        *("warning", "a system message (it drops the system's text)"),
    ),
    "a template for parts": ({"template": CHATML.replace("message.content", "message.content[0].text")}, None, ""),
    "a template that does not parse": ({"template": CHATML + "\n{% endif %}"}, "error", "line 5 of the chat template"),
    "a template for a processor": (
        {"template": None, "files": {"chat_template.json": {"chat_template": CHATML}}},
        *("error", "only a processor reads"),
    ),
}


@pytest.mark.parametrize(("traits", "severity", "words"), CASES.values(), ids=CASES)
def test_an_upload_gets_its_verdict(tmp_path, traits, severity, words):
    write_checkpoint(tmp_path / MODEL, **traits)
    found = findings_of(tmp_path)
    assert [(each, words in message) for each, message in found] == [(severity, True)] * bool(severity), found


def test_two_sets_of_weights_get_a_warning_that_says_which_is_packed(tmp_path):
    folder = write_checkpoint(tmp_path / MODEL)
    write_shard(folder / "model-00001-of-00001.safetensors", SOUND)
    [(severity, message)] = findings_of(tmp_path)
    assert (severity, "model.safetensors is packed, and not model-00001-of-00001" in message) == ("warning", True)

    index = {"weight_map": dict.fromkeys(SOUND, "model-00001-of-00001.safetensors")}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    [(severity, message)] = findings_of(tmp_path)
    assert (severity, "names are packed" in message, "transformers takes model.safetensors" in message) == (
        "warning",
        True,
        True,
    )


def test_sliding_layers_keep_only_their_window(tmp_path):
    write_checkpoint(tmp_path / MODEL, **gemma(62))
    assert findings_of(tmp_path, "serving: {gpu_count: 1, args: {max-model-len: 131072}}") == []


@pytest.mark.parametrize(("quantization", "method"), [("none", None), ("fp8", "compressed-tensors")])
def test_a_model_with_a_stale_quantization_config_packs_without_it(tmp_path, quantization, method):
    folder = write_checkpoint(tmp_path / MODEL, quantization_config=STALE)
    assert [severity for severity, _ in findings_of(tmp_path, f"quantization: {quantization}")] == ["warning"]
    pack(str(folder), quantization, str(tmp_path / "out"), progress=lambda line: None)
    config = json.loads((tmp_path / "out/config.json").read_bytes())
    assert (config.pop("quantization_config", {}).get("quant_method"), config) == (method, CONFIG)


def test_no_weights_of_a_folder_are_read(tmp_path, monkeypatch):
    write_checkpoint(tmp_path / MODEL, vocab_size=2**31 - 1)  # 256 GiB
    limits, read = [], FolderSource.read
    monkeypatch.setattr(FolderSource, "sha256", lambda self, name: pytest.fail(f"{name} was hashed"))
    monkeypatch.setattr(FolderSource, "read", lambda self, *asked: limits.append(asked) or read(self, *asked))
    assert findings_of(tmp_path, settings="") == []
    assert sum(limit for name, limit in limits if name.endswith(".safetensors")) == 2**17


@pytest.mark.parametrize(
    ("architecture", "kind", "image", "severity", "words"),
    [
        ("DbrxForCausalLM", "dbrx", "vllm/vllm-openai:v0.34.0", None, ""),
        ("NovelForCausalLM", "llama", "vllm/vllm-openai:v0.30.1-cu129", "error", "vLLM 0.30 has no"),
        ("NovelForCausalLM", "llama", "mirror:5000/vllm:nightly", "warning", "a vLLM that reconciler does not know"),
        ("LlamaForCausalLM", "novel", "vllm/vllm-openai:v0.35.0", "error", "model_type novel"),
        ("MinistralForCausalLM", "ministral", "vllm/vllm-openai:v0.35.0", "warning", "will try transformers"),
    ],
)
def test_an_architecture_is_looked_up_in_the_fleets_vllm(tmp_path, architecture, kind, image, severity, words):
    write_checkpoint(tmp_path / MODEL, architectures=[architecture], model_type=kind)
    found = findings_of(tmp_path, settings=f"kubernetes: {{gpus: [L4], images: {{vllm: '{image}'}}}}")
    assert [(each, words in message) for each, message in found] == [(severity, True)] * bool(severity), found


@pytest.mark.parametrize(
    ("submission", "severity", "words"),
    [
        ("formatter: {user_template: 'User:'}", "error", "user_template has no {message}"),
        (
            "formatter: {bot_template: '{message}<start>'}\ngeneration_params: {stopping_words: [<start>]}",
            "warning",
            "add 256",
        ),
        ("serving: {args: {block-size: 8}}", "error", "that 16 divides"),
    ],
)
def test_a_submission_that_cannot_work_with_a_sound_model(tmp_path, submission, severity, words):
    write_checkpoint(tmp_path / MODEL)
    assert [(each, words in message) for each, message in findings_of(tmp_path, submission)] == [(severity, True)]
