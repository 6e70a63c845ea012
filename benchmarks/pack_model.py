"""Writes a bf16 Llama with random weights: `pack_model.py FOLDER COPIES [--one-file]`, about 1.56 GB for each copy."""

import json
import math
import sys
from pathlib import Path

import numpy as np

from reconciler.packing.streaming.arithmetic import cast

WIDTH, INNER, KV_WIDTH, VOCABULARY, LAYERS = 2048, 8192, 512, 12288, 12
LAYER = {
    "input_layernorm": (WIDTH,),
    "mlp.down_proj": (WIDTH, INNER),
    "mlp.gate_proj": (INNER, WIDTH),
    "mlp.up_proj": (INNER, WIDTH),
    "post_attention_layernorm": (WIDTH,),
    "self_attn.k_proj": (KV_WIDTH, WIDTH),
    "self_attn.o_proj": (WIDTH, WIDTH),
    "self_attn.q_proj": (WIDTH, WIDTH),
    "self_attn.v_proj": (KV_WIDTH, WIDTH),
}


def write_shard(path: Path, shapes: dict[str, tuple[int, ...]], values: np.ndarray, rng: np.random.Generator) -> None:
    header, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + 2 * math.prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps({"__metadata__": {"format": "pt"}} | header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for shape in shapes.values():
            start = rng.integers(len(values) - math.prod(shape))
            file.write(values[start : start + math.prod(shape)].view(np.uint8))


def main(folder: Path, copies: int, *, in_one_file: bool) -> None:
    rng = np.random.default_rng(0)
    values = cast((rng.standard_normal(2**25, np.float32) * 0.02).view(np.uint32), "F32", "BF16")
    folder.mkdir(parents=True)
    shards: dict[str, dict[str, tuple[int, ...]]] = {}
    for number in range(2 * copies):
        layers = range(number * LAYERS // 2, (number + 1) * LAYERS // 2)
        shapes = {f"model.layers.{layer}.{name}.weight": shape for layer in layers for name, shape in LAYER.items()}
        if number == 0:
            shapes |= {"model.embed_tokens.weight": (VOCABULARY, WIDTH)}
        if number == 1:
            shapes |= {"lm_head.weight": (VOCABULARY, WIDTH), "model.norm.weight": (WIDTH,)}
        shard = "model.safetensors" if in_one_file else f"model-{number + 1:05}-of-{2 * copies:05}.safetensors"
        shards.setdefault(shard, {}).update(shapes)
    for shard, shapes in shards.items():
        write_shard(folder / shard, shapes, values, rng)
    weight_map = {name: shard for shard, shapes in shards.items() for name in shapes}
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "dtype": "bfloat16",
        "hidden_size": WIDTH,
        "intermediate_size": INNER,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "num_hidden_layers": LAYERS * copies,
        "vocab_size": VOCABULARY,
        "tie_word_embeddings": False,
    }
    files = {
        "config.json": config,
        "model.safetensors.index.json": {"metadata": {}, "weight_map": weight_map},
        "tokenizer.json": {"added_tokens": [], "model": {"type": "BPE", "vocab": {"a": 0}, "merges": []}},
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), in_one_file="--one-file" in sys.argv)
