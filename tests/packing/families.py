"""A tiny random model of each architecture that is streamed."""

SHAPE = {
    "vocab_size": 64,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
}
EXPERTS = SHAPE | {"num_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 32}
HYBRID = SHAPE | {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
}
HYBRID_EXPERTS = HYBRID | EXPERTS | {"shared_expert_intermediate_size": 96}
UNPADDED = SHAPE | {"pad_token_id": None, "bos_token_id": 1, "eos_token_id": 2}
TOWER = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 28}
VISUAL = {"depth": 2, "hidden_size": 16, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 32}

FAMILIES = {
    "LlamaForCausalLM": SHAPE | {"attention_bias": True, "mlp_bias": True},
    "LlamaForSequenceClassification": SHAPE | {"num_labels": 3},
    "MistralForCausalLM": SHAPE,
    "MinistralForCausalLM": SHAPE,
    "Ministral3ForCausalLM": SHAPE,
    "Qwen2ForCausalLM": SHAPE | {"tie_word_embeddings": True},
    "Qwen3ForCausalLM": SHAPE,
    "Qwen3ForSequenceClassification": SHAPE,
    "Qwen3_5ForCausalLM": HYBRID,
    "Qwen3_5MoeForCausalLM": HYBRID_EXPERTS,
    "Qwen3NextForCausalLM": HYBRID_EXPERTS,
    "Phi3ForCausalLM": UNPADDED,
    "GraniteForCausalLM": SHAPE | {"attention_bias": True, "mlp_bias": True},
    "SmolLM3ForCausalLM": UNPADDED,
    "Olmo2ForCausalLM": UNPADDED | {"attention_bias": True},
    "Olmo3ForCausalLM": UNPADDED,
    "Glm4ForCausalLM": UNPADDED,
    "Cohere2ForCausalLM": UNPADDED,
    "GemmaForCausalLM": SHAPE,
    "Gemma2ForCausalLM": SHAPE,
    "Gemma3ForCausalLM": SHAPE,
    "MixtralForCausalLM": SHAPE | {"num_local_experts": 2},
    "Qwen2MoeForCausalLM": EXPERTS | {"shared_expert_intermediate_size": 96, "mlp_only_layers": [0]},
    "Qwen3MoeForCausalLM": EXPERTS | {"decoder_sparse_step": 2},
    "Mistral3ForConditionalGeneration": {
        "text_config": SHAPE | {"model_type": "mistral"},
        "vision_config": TOWER | {"model_type": "pixtral"},
    },
    "Gemma3ForConditionalGeneration": {
        "text_config": SHAPE,
        "vision_config": TOWER | {"patch_size": 14},
        "mm_tokens_per_image": 4,
    },
    "Qwen2_5_VLForConditionalGeneration": {"text_config": SHAPE, "vision_config": VISUAL},
    "Qwen3VLForConditionalGeneration": {
        "text_config": SHAPE,
        "vision_config": VISUAL | {"deepstack_visual_indexes": [0], "num_position_embeddings": 4},
    },
    "Qwen3_5MoeForConditionalGeneration": {
        "text_config": HYBRID_EXPERTS,
        "vision_config": VISUAL | {"num_position_embeddings": 4},
    },
    "Qwen3_5ForConditionalGeneration": {
        "text_config": HYBRID,
        "vision_config": VISUAL | {"num_position_embeddings": 4},
    },
}


def build(architecture, dtype="bfloat16", **changes):
    import copy

    import torch
    import transformers

    torch.manual_seed(0)
    model_class = getattr(transformers, architecture)
    config = model_class.config_class(**copy.deepcopy(FAMILIES[architecture] | changes))
    return model_class(config).to(getattr(torch, dtype))


def save(model, folder, **options):
    model.save_pretrained(folder, **options)
    (folder / "tokenizer.json").write_text("{}")
    return folder
