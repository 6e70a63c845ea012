"""A sound tiny model is damaged at random. Whatever transformers then cannot load, `validate --online` must report."""

import json
import os
import random

import pytest

from tests.hub.checkpoints import CONFIG, llama_tensors, write_checkpoint
from tests.review.online import MODEL, findings_of

ODD_VALUES = [None, 0, -1, 1, 2, 3, 5, 16, 64, 300, 2.5, 32.0, "32", "", "gelu", "float16", True, False, [], [1], {}]
ROPES = [
    {"type": "linear"},
    {"rope_type": "yarn", "factor": 2.0},
    {"rope_type": "novel"},
    {"rope_type": "llama3", "factor": 8.0},
]
FIELDS = [
    *CONFIG,
    "pad_token_id",
    "hidden_act",
    "rms_norm_eps",
    "attention_bias",
    "mlp_bias",
    "rope_scaling",
    "use_cache",
]
FAMILIES = {"llama": "Llama", "mistral": "Mistral", "gemma": "Gemma"}


def damage_config(rng, config, tensors):
    match rng.randrange(4):
        case 0:
            config.pop(rng.choice(FIELDS), None)
        case 1:
            config["rope_scaling"] = rng.choice(ROPES)
        case _:
            config[rng.choice(FIELDS)] = rng.choice(ODD_VALUES)


def damage_tensors(rng, config, tensors):
    name = rng.choice(sorted(tensors))
    dtype, shape = tensors.pop(name)
    match rng.randrange(6):
        case 0:
            tensors[rng.choice(["module.", "x.", "model."]) + name] = dtype, shape
        case 1:
            tensors[name] = dtype, rng.choice([shape[::-1], (0,), (*shape, 1), (shape[0] + 1, *shape[1:]), ()])
        case 2:
            tensors[name] = rng.choice(["F32", "F16", "I8", "I64", "U8"]), shape
        case 3:
            tensors[name.replace(rng.choice(name.split(".")), "other")] = dtype, shape


def damage_file(rng, folder):
    path = rng.choice(sorted(folder.iterdir()))
    data = path.read_bytes()
    cut = rng.randrange(len(data) + 1)
    options = [
        data[:cut],
        data + b"}",
        b"",
        b"[]",
        b"{}",
        b"\xef\xbb\xbf" + data,
        b"version https://git-lfs.github.com/spec/v1\n",
    ]
    if path.suffix == ".json" and data.endswith(b"}") and data.startswith(b'{"') and rng.random() < 0.5:
        fields = json.JSONDecoder().raw_decode(data.decode())[0]
        options = [json.dumps(fields | {rng.choice(sorted(fields)): rng.choice(ODD_VALUES)}).encode()]
    path.write_bytes(rng.choice(options))
    if rng.random() < 0.15:
        path.unlink()


def failure_to_load(folder):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    try:
        _, info = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
        AutoTokenizer.from_pretrained(folder).apply_chat_template([{"role": "user", "content": "Hello"}])
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return info["missing_keys"] and f"it made up {info['missing_keys']}"


def test_the_undamaged_model_loads_and_has_no_finding(tmp_path):
    assert not failure_to_load(write_checkpoint(tmp_path / MODEL))
    assert findings_of(tmp_path) == []


@pytest.mark.parametrize("seed", range(int(os.environ.get("DAMAGE_SEEDS", "3"))))
def test_what_transformers_cannot_load_is_reported(tmp_path, seed):
    rng, missed, refused = random.Random(seed), [], 0
    for number in range(100):
        kind, root = rng.choice(sorted(FAMILIES)), tmp_path / str(number)
        config, tensors = (
            CONFIG | {"model_type": kind, "architectures": [f"{FAMILIES[kind]}ForCausalLM"]},
            llama_tensors(),
        )
        damages = rng.choices([damage_config, damage_tensors, damage_file], [3, 1, 2], k=rng.choice([1, 1, 2]))
        for damage in damages:
            if damage is not damage_file:
                damage(rng, config, tensors)
        folder = write_checkpoint(root / MODEL, tensors, config=config)
        for _ in range(damages.count(damage_file)):
            damage_file(rng, folder)
        # A model that is refused needs no loading, and some of those would ask for all the memory.
        if any(severity == "error" or "tokenizer_class" in message for severity, message in findings_of(root)):
            refused += 1
        elif failure := failure_to_load(folder):
            missed.append((root, failure[:300]))
    assert not missed, "\n".join(map(str, missed))
    assert 40 < refused < 95
