"""Checkpoints that transformers loads, written without torch. Their weights are zeros in a sparse file."""

import json
import math

from tokenizers import Tokenizer, decoders, models, pre_tokenizers

CHATML = (
    "{% for message in messages %}<start>{{ message.role }}\n{{ message.content }}<end>\n{% endfor %}"
    "{% if add_generation_prompt %}<start>assistant\n{% endif %}"
)
CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "vocab_size": 258,
    "hidden_size": 32,
    "intermediate_size": 96,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 4096,
    "bos_token_id": 256,
    "eos_token_id": 257,
    "tie_word_embeddings": False,
    "dtype": "bfloat16",
}
BYTES = {"BF16": 2, "F16": 2, "F32": 4, "I32": 4, "I64": 8, "U8": 1, "I8": 1, "F8_E4M3": 1}


def llama_tensors(**changes):
    """Maps each tensor's name to its type and shape."""
    config = CONFIG | changes
    hidden, wide, words = config["hidden_size"], config["intermediate_size"], config["vocab_size"]
    queries, keys = (config[count] * config["head_dim"] for count in ("num_attention_heads", "num_key_value_heads"))
    layer = {f"self_attn.{name}_proj": (rows, hidden) for name, rows in zip("qkv", (queries, keys, keys), strict=True)}
    layer |= {"self_attn.o_proj": (hidden, queries), "mlp.down_proj": (hidden, wide)}
    layer |= dict.fromkeys(("mlp.gate_proj", "mlp.up_proj"), (wide, hidden))
    layer |= dict.fromkeys(("input_layernorm", "post_attention_layernorm"), (hidden,))
    shapes = {"model.embed_tokens": (words, hidden), "model.norm": (hidden,), "lm_head": (words, hidden)}
    shapes |= {f"model.layers.{n}.{name}": layer[name] for n in range(config["num_hidden_layers"]) for name in layer}
    return {f"{name}.weight": ("BF16", shape) for name, shape in shapes.items()}


def write_shard(path, tensors):
    header, end = {}, 0
    for name, (dtype, shape) in tensors.items():
        start, end = end, end + BYTES[dtype] * math.prod(shape)
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(8 + len(text) + end)


def write_checkpoint(folder, tensors=None, template=CHATML, files=None, config=None, **changes):
    """A tiny Llama with a tokenizer of bytes. `files` maps names to text, to JSON data, or to None for no file."""
    folder.mkdir(parents=True)
    tokenizer = Tokenizer(models.BPE({c: at for at, c in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.add_special_tokens(["<start>", "<end>"])
    usual = {
        "config.json": config or CONFIG | changes,
        "tokenizer.json": tokenizer.to_str(),
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "bos_token": "<start>",
            "eos_token": "<end>",
        },
        "chat_template.jinja": template,
    }
    for name, content in (usual | (files or {})).items():
        if content is not None:
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    write_shard(folder / "model.safetensors", tensors or llama_tensors(**changes))
    return folder


def lora_tensors(rank=4, modules=None, prefix="base_model.model.", **changes):
    """An adapter's tensors for `modules`, which maps names to shapes. The default is the tiny Llama's projections."""
    own = {name.removesuffix(".weight"): shape for name, (_, shape) in llama_tensors(**changes).items()}
    tensors = {}
    for name, (rows, columns) in (modules or {name: own[name] for name in own if "_proj" in name}).items():
        tensors[f"{prefix}{name}.lora_A.weight"] = ("F32", (rank, columns))
        tensors[f"{prefix}{name}.lora_B.weight"] = ("F32", (rows, rank))
    return tensors


def write_adapter(folder, tensors=None, files=None, **changes):
    """An adapter of the tiny Llama as acme/base. `files` maps names to text, or to None for no file."""
    folder.mkdir(parents=True)
    config = {"peft_type": "LORA", "r": 4, "lora_alpha": 8, "target_modules": "all-linear", "bias": "none"}
    config |= {"task_type": "CAUSAL_LM", "base_model_name_or_path": "acme/base"}
    (folder / "adapter_config.json").write_text(json.dumps(config | changes))
    write_shard(folder / "adapter_model.safetensors", lora_tensors() if tensors is None else tensors)
    for name, content in (files or {}).items():
        (folder / name).unlink() if content is None else (folder / name).write_text(content)
    return folder
