"""Model folders with well-formed files, made without torch."""

import json


def shard(parameters, fill=0):
    header = json.dumps({"w": {"dtype": "U8", "shape": [parameters], "data_offsets": [0, parameters]}}).encode()
    return len(header).to_bytes(8, "little") + header + bytes([fill]) * parameters


def index(*shards):
    return {"weight_map": {f"w{number}": name for number, name in enumerate(shards)}}


CONFIG = {"architectures": ["LlamaForCausalLM"], "model_type": "llama"}

OWN_CODE = CONFIG | {"architectures": ["OwnForCausalLM"], "auto_map": {"AutoModelForCausalLM": "own.Model"}}
# What `validate --online` needs beyond that: a tokenizer that loads, and a chat template.
CHAT = {
    "tokenizer.json": {"model": {"type": "BPE", "vocab": {"a": 0}, "merges": []}},
    "tokenizer_config.json": {"chat_template": "{{ messages }}"},
}


def write_model(folder, changes=None):
    """`changes` maps a name to bytes, to JSON data, or to None to leave the file out."""
    files = {"config.json": CONFIG, "tokenizer.json": b"{ }\r\n", "model.safetensors": shard(1000)} | (changes or {})
    for name, content in files.items():
        if content is not None:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return folder


def snapshot(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
