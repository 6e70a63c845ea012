"""What `validate --online` says of LoRA adapters, and what the other commands that read a model make of one."""

import json

import pytest
import yaml

from tests.cli.user import User
from tests.hub.checkpoints import CHATML, llama_tensors, lora_tensors, write_adapter, write_checkpoint
from tests.review.online import MODEL, findings_of

QUERY = "base_model.model.model.layers.0.self_attn.q_proj"
SOUND = lora_tensors()


def tokens(*added):
    return {"tokenizer.json": json.dumps({"added_tokens": [{"content": each} for each in ("<start>", *added)]})}


def of(module):
    return {"tensors": SOUND | lora_tensors(modules={module: (32, 32)})}


REFUSED = {
    "another method": ({"peft_type": "IA3"}, "vLLM serves only LORA"),
    "a classifier": ({"task_type": "SEQ_CLS"}, "task_type SEQ_CLS"),
    "biases": ({"bias": "all"}, "the base's biases"),
    "a bias of its own": ({"lora_bias": True}, "lora_bias"),
    "PiSSA": ({"init_lora_weights": "pissa_niter_4"}, "path_initial_model_for_weight_conversion"),
    "aLoRA": ({"alora_invocation_tokens": [1]}, "Activated LoRA"),
    "a high rank in a pattern": ({"rank_pattern": {"x": 1024}}, "the most that vLLM takes is 512"),
    "a rank that is text": ({"r": "4"}, "not a positive whole number"),
    "a pattern that is a list": ({"rank_pattern": [4]}, "not an object"),
    "a broken pattern": ({"alpha_pattern": {"(": 4}}, "no regular expression"),
    "another rank than its config's": ({"r": 8}, "gives rank 8"),
    "a pickle": ({"files": {"adapter_model.safetensors": None, "adapter_model.bin": "x"}}, "only pickled weights"),
    "no weights": ({"files": {"adapter_model.safetensors": None}}, "has no adapter_model.safetensors"),
    "no config": ({"files": {"adapter_config.json": None}}, "has no adapter_config.json"),
    "no tensors": ({"tensors": {}}, "it has no tensors"),
    "an empty tensor": ({"tensors": SOUND | {f"{QUERY}.lora_A.weight": ("F32", (0,))}}, "gather the weights"),
    "half a pair": ({"tensors": {f"{QUERY}.lora_A.weight": ("F32", (4, 32))}}, "has only lora_A"),
    "a raw state dict": ({"tensors": {f"{QUERY}.lora_A.default.weight": ("F32", (4, 32))}}, "save_pretrained()"),
    "a wrapper's names": ({"tensors": lora_tensors(prefix="base_model.model.module.")}, "The base calls it model."),
    "a name twice": ({"tensors": lora_tensors(prefix="base_model.model.model.")}, "The base calls it model."),
    "a layer too many": (of("model.layers.3.self_attn.q_proj"), "1 of its 22 modules"),
    "a norm": (of("model.layers.0.input_layernorm"), "no linear layers there"),
    "a vision tower": (of("model.visual.blocks.0.attn.proj"), "outside the language model"),
    "experts": (of("model.layers.0.mlp.experts"), "experts of a mixture"),
    "a wider base": ({"tensors": lora_tensors(hidden_size=64)}, "name that one in base_repo"),
    "a new token": ({"files": tokens("<tool>")}, "adds tokens such as '<tool>'"),
    "no base": ({"base_model_name_or_path": None}, "names no base"),
    "a trainer's path": ({"base_model_name_or_path": "/workspace/base"}, "Set base_repo to that model's owner/name"),
    "a cache's path": ({"base_model_name_or_path": "/hub/models--acme--big-8b/snapshots/1"}, "to acme/big-8b."),
    "Unsloth's copy": ({"base_model_name_or_path": "unsloth/Qwen3-8B-unsloth-bnb-4bit"}, "perhaps unsloth/Qwen3-8B."),
    "an adapter as its base": ({"base_model_name_or_path": "acme/m"}, "itself an adapter"),
}


@pytest.fixture
def root(tmp_path):
    write_checkpoint(tmp_path / "models/acme/base")
    return tmp_path


def assert_only(found, severity, words):
    assert [(each, words in message) for each, message in found] == [(severity, True)], found


@pytest.mark.parametrize("name", REFUSED)
def test_an_adapter_that_vllm_would_refuse_or_ignore_is_an_error(root, name):
    changes, words = REFUSED[name]
    write_adapter(root / MODEL, **changes)
    assert_only(findings_of(root), "error", words)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"tensors": lora_tensors(prefix=""), "init_lora_weights": "gaussian", "task_type": None},
        {"files": {"chat_template.jinja": CHATML + "\n"}},
        {"files": tokens("<end>", "a", "[PAD]") | {"tokenizer_config.json": '{"pad_token": "[PAD]"}'}},
    ],
)
def test_a_sound_adapter_has_no_finding(root, changes):
    write_adapter(root / MODEL, **changes)
    assert findings_of(root, "quantization: fp8") == []


def test_base_repo_overrides_the_adapters_own_and_is_refused_on_a_whole_model(root):
    write_adapter(root / MODEL, base_model_name_or_path="/workspace/base")
    assert findings_of(root, "base_repo: acme/base") == []
    write_checkpoint(root / "whole" / MODEL)
    assert_only(findings_of(root / "whole", "base_repo: acme/base"), "error", "Remove base_repo")


def test_a_template_or_a_revision_that_is_not_used_is_named(root):
    write_adapter(root / MODEL, files={"chat_template.jinja": "{{ messages }}"}, revision="v2")
    assert_only(findings_of(root, "base_revision: v2"), "warning", "that of its base acme/base is used")
    assert_only(findings_of(root, "formatter: {bot_template: '{message}'}"), "warning", "trained on revision v2")


IN_4_BITS = llama_tensors() | {"model.layers.0.mlp.up_proj.weight": ("U8", (1536, 1))}


@pytest.mark.parametrize(
    ("base", "submission", "words"),
    [
        ({}, "generation_params: {max_input_tokens: 5000}", "the context of acme/base is 4096"),
        ({}, "task: embed", "set task: generate"),
        ({"template": None}, "", "acme/base has no chat template"),
        ({"architectures": ["OrionForCausalLM"]}, "", "has no LoRA support for OrionForCausalLM"),
        ({"tensors": IN_4_BITS, "quantization_config": {"quant_method": "bitsandbytes"}}, "", "in 16 bits"),
    ],
)
def test_an_adapter_is_judged_by_its_base(tmp_path, base, submission, words):
    write_checkpoint(tmp_path / "models/acme/base", **base)
    write_adapter(tmp_path / MODEL)
    assert_only(findings_of(tmp_path, submission), "error", words)


@pytest.fixture
def user(tmp_path):
    user = User(tmp_path)
    user.git("init", "--quiet", "--initial-branch=main")
    (user.folder / "submissions").mkdir()
    write_checkpoint(tmp_path / "models/acme/base")
    write_adapter(tmp_path / "models/team/lora")
    allow(user, "*")
    return user


def allow(user, *patterns):
    settings = {"models": {"folders": [str(user.scratch / "models")], "allow": patterns}}
    (user.folder / "reconciler.yaml").write_text(json.dumps(settings))


def commit(user):
    user.git("add", "--all")
    user.git("commit", "--quiet", "--message=Change")


def test_the_base_must_be_allowed_by_the_fleet_and_by_the_base_branch(user):
    file, refused = user.folder / "submissions/a.yaml", "acme/base is not among the fleet's models.allow"
    allow(user, "team/*")
    commit(user)
    file.write_text("model_repo: team/lora\nbase_repo: acme/base\n")
    assert refused in user("validate", expect=1).stdout
    file.write_text("model_repo: team/lora\n")
    assert refused in user("validate", "--online", expect=1).stdout
    allow(user, "team/*", "acme/*")
    assert "the base branch's limits apply" in user("validate", "--online", "--base=main", expect=1).stdout
    commit(user)
    allow(user, "team/*")
    assert refused in user("validate", "--online", "--base=main", expect=1).stdout


def test_new_and_prompt_go_by_the_base(user):
    write_adapter(user.scratch / "models/team/moved", base_model_name_or_path="/workspace/base")
    path = user.folder / user("new", "team/moved", "--base-repo=acme/base").stdout.strip()
    written = yaml.safe_load(path.read_text())
    assert written["base_repo"] == "acme/base"
    assert "context is 4,096 tokens" in path.read_text()
    assert "Hello!<end>\n<start>assistant\n" in user("prompt", path.stem).stdout
