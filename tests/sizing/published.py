"""Open models by their published configs. transformers lays out their tensors on the meta device."""

import re
from dataclasses import dataclass

from tests.hub.checkpoints import write_checkpoint


@dataclass(frozen=True)
class Published:
    """`billions` of parameters are from the model's card. `loaded_gib` is from a vLLM log, summed over its GPUs."""

    architecture: str
    config: dict
    billions: float
    loaded_gib: float | None = None
    quantization: dict | None = None


def sizes(model_type, hidden, wide, layers, heads, kv_heads, vocabulary, context, **more):
    names = "hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads vocab_size"
    values = dict(zip(names.split(), (hidden, wide, layers, heads, kv_heads, vocabulary), strict=True))
    return {"model_type": model_type, "max_position_embeddings": context, **values, **more}


def experts(count, active, wide):
    return {"num_experts": count, "num_experts_per_tok": active, "moe_intermediate_size": wide, "head_dim": 128}


def gated_delta(value_heads):
    heads = {"linear_num_key_heads": 16, "linear_num_value_heads": value_heads, "full_attention_interval": 4}
    return heads | {
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "linear_conv_kernel_dim": 4,
        "head_dim": 256,
    }


LLAMA_70B = sizes("llama", 8192, 28672, 80, 64, 8, 128256, 131072)
QWEN_27B = {
    "model_type": "qwen3_5",
    "text_config": sizes(
        "qwen3_5_text", 5120, 17408, 64, 24, 4, 248320, 262144, **gated_delta(48), mamba_ssm_dtype="float32"
    ),
    "vision_config": {"depth": 27, "hidden_size": 1152, "intermediate_size": 4304, "out_hidden_size": 5120},
}
SIGLIP = {"hidden_size": 1152, "intermediate_size": 4304, "num_hidden_layers": 27, "num_attention_heads": 16}
FP8_BLOCKS = {"quant_method": "fp8", "weight_block_size": [128, 128]}
INT8 = {"type": "int", "num_bits": 8}
W8A8 = {"quant_method": "compressed-tensors", "config_groups": {"all": {"weights": INT8, "input_activations": INT8}}}

MODELS = {
    "Llama-3.1-8B": Published("LlamaForCausalLM", sizes("llama", 4096, 14336, 32, 32, 8, 128256, 131072), 8.03, 14.99),
    "Llama-3.3-70B": Published("LlamaForCausalLM", LLAMA_70B, 70.6),
    "Llama-3.1-70B-w8a8": Published("LlamaForCausalLM", LLAMA_70B, 70.6, 67.72, W8A8),
    "Qwen2.5-7B": Published("Qwen2ForCausalLM", sizes("qwen2", 3584, 18944, 28, 28, 4, 152064, 32768), 7.61, 14.25),
    "Qwen2.5-72B": Published("Qwen2ForCausalLM", sizes("qwen2", 8192, 29568, 80, 64, 8, 152064, 32768), 72.7),
    "Qwen2.5-32B-AWQ": Published(
        *("Qwen2ForCausalLM", sizes("qwen2", 5120, 27648, 64, 40, 8, 152064, 32768), 32.8),
        quantization={"quant_method": "awq", "bits": 4, "group_size": 128},
    ),
    "Qwen3-32B": Published(
        "Qwen3ForCausalLM", sizes("qwen3", 5120, 25600, 64, 64, 8, 151936, 40960, head_dim=128), 32.8, 61.03
    ),
    "Qwen3-30B-A3B": Published(
        "Qwen3MoeForCausalLM",
        sizes("qwen3_moe", 2048, 6144, 48, 32, 4, 151936, 40960, **experts(128, 8, 768)),
        30.5,
        56.99,
    ),
    "Qwen3-235B-A22B-FP8": Published(
        *(
            "Qwen3MoeForCausalLM",
            sizes("qwen3_moe", 4096, 12288, 94, 64, 4, 151936, 40960, **experts(128, 8, 1536)),
            235,
        ),
        quantization=FP8_BLOCKS,
    ),
    "Qwen3-Next-80B-A3B": Published(
        "Qwen3NextForCausalLM",
        sizes("qwen3_next", 2048, 5120, 48, 16, 2, 151936, 262144, **experts(512, 10, 512) | gated_delta(32)),
        80,
    ),
    "Qwen3.5-27B": Published("Qwen3_5ForConditionalGeneration", QWEN_27B, 27.4, 51.1),
    "Qwen3.5-27B-FP8": Published("Qwen3_5ForConditionalGeneration", QWEN_27B, 27.4, quantization=FP8_BLOCKS),
    "Mistral-Small-24B": Published(
        "MistralForCausalLM",
        sizes("mistral", 5120, 32768, 40, 32, 8, 131072, 32768, head_dim=128, sliding_window=None),
        23.6,
    ),
    "Mixtral-8x7B": Published(
        "MixtralForCausalLM", sizes("mixtral", 4096, 14336, 32, 32, 8, 32000, 32768, num_local_experts=8), 46.7
    ),
    "Phi-4": Published("Phi3ForCausalLM", sizes("phi3", 5120, 17920, 40, 40, 10, 100352, 16384), 14.7),
    "Gemma-2-9B": Published("Gemma2ForCausalLM", sizes("gemma2", 3584, 14336, 42, 16, 8, 256000, 8192), 9.24),
    "Gemma-3-27B": Published(
        "Gemma3ForConditionalGeneration",
        {
            "model_type": "gemma3",
            "text_config": sizes(
                "gemma3_text", 5376, 21504, 62, 32, 16, 262208, 131072, head_dim=128, sliding_window=1024
            ),
            "vision_config": SIGLIP | {"image_size": 896, "patch_size": 14, "vision_use_head": False},
        },
        27.4,
    ),
    "gpt-oss-120b": Published(
        "GptOssForCausalLM",
        sizes("gpt_oss", 2880, 2880, 36, 64, 8, 201088, 131072, head_dim=64, sliding_window=128, num_local_experts=128),
        *(117, 61.29, {"quant_method": "mxfp4"}),
    ),
    "DeepSeek-V2-Lite": Published(
        "DeepseekV2ForCausalLM",
        sizes(
            "deepseek_v2",
            2048,
            10944,
            27,
            16,
            16,
            102400,
            163840,
            kv_lora_rank=512,
            q_lora_rank=None,
            qk_rope_head_dim=64,
        )
        | {"n_routed_experts": 64, "n_shared_experts": 2, "moe_intermediate_size": 1408, "first_k_dense_replace": 1}
        | {"num_experts_per_tok": 6, "auto_map": {"AutoModel": "modeling_deepseek.DeepseekV2Model"}},
        15.7,
    ),
    "Nemotron-Nano-9B-v2": Published(
        "NemotronHForCausalLM",
        sizes(
            "nemotron_h", 4480, 15680, 56, 40, 8, 131072, 131072, head_dim=128, mamba_num_heads=128, mamba_head_dim=80
        )
        | {"hybrid_override_pattern": "M-M-M-MM-M-M-M*-M-M-M*-M-M-M-M*-M-M-M-M*-M-MM-M-M-M-M-M-", "n_groups": 8}
        | {"ssm_state_size": 128, "auto_map": {"AutoModelForCausalLM": "modeling_nemotron_h.NemotronHForCausalLM"}},
        8.89,
    ),
}
_QUANTIZED = re.compile(r"(?!.*visual).*layers\.\d+\..*(_proj|in_proj_qkv|in_proj_z)(\.weight)?")


def write_published(folder, model):
    """Writes a model with sparse weights, and returns the number of its parameters."""
    import torch
    import transformers

    config = transformers.AutoConfig.for_model(**model.config | {"architectures": [model.architecture]})
    with torch.device("meta"):
        network = getattr(transformers, model.architecture)(config)
    tensors = {}
    for name, parameter in network.named_parameters():  # which leaves out a tied head
        tensors |= _stored(name, tuple(parameter.shape), model.quantization)
    stated = model.config | {"architectures": [model.architecture]}
    stated |= {"quantization_config": model.quantization} if model.quantization else {}
    write_checkpoint(folder, tensors, config=stated)
    return sum(parameter.numel() for parameter in network.parameters())


def _stored(name, shape, quantization):
    """The tensors that a quantizer writes for a parameter."""
    method, module = quantization and quantization["quant_method"], name.removesuffix(".weight")
    if not method or not _QUANTIZED.fullmatch(name) or (method == "mxfp4" and "experts" not in name):
        return {name: ("BF16", shape)}
    *outer, rows, columns = shape
    return {
        "fp8": {name: ("F8_E4M3", shape), f"{module}.weight_scale_inv": ("F32", (*outer, rows // 128, columns // 128))},
        "compressed-tensors": {name: ("I8", shape), f"{module}.weight_scale": ("BF16", (rows, 1))},
        "awq": {
            f"{module}.qweight": ("I32", (columns, rows // 8)),
            f"{module}.qzeros": ("I32", (columns // 128, rows // 8)),
            f"{module}.scales": ("F16", (columns // 128, rows)),
        },
        "mxfp4": {
            f"{name}_blocks": ("U8", (*outer, columns, rows // 32, 16)),
            f"{name}_scales": ("U8", (*outer, columns, rows // 32)),
        },
    }[method]
