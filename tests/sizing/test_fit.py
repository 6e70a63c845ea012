"""Published configs and the shapes that follow from them, with no weights."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reconciler.core.rollout.suitability import objections
from reconciler.core.types.artifact import Model
from reconciler.sizing.fit import choose_gpus, what_would_fit
from reconciler.sizing.layers import Tensor
from reconciler.sizing.memory import packed_bytes
from reconciler.sizing.shape import shape_of
from reconciler.spec.defaults import build_settings, build_submission


def config(hidden, wide, layers, heads, kv_heads, vocabulary, **more):
    names = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads")
    sizes = dict(zip(names, (hidden, wide, layers, heads, kv_heads), strict=True))
    return sizes | {"vocab_size": vocabulary, "head_dim": 128, "max_position_embeddings": 32768} | more


def decoder(c, experts=0, attends=lambda layer: True, prefix="model"):
    hidden, wide = c["hidden_size"], c["intermediate_size"]
    queries, keys = c["num_attention_heads"] * c["head_dim"], c["num_key_value_heads"] * c["head_dim"]
    shapes = {f"{prefix}.embed_tokens": (c["vocab_size"], hidden), "lm_head": (c["vocab_size"], hidden)}
    for layer in range(c["num_hidden_layers"]):
        own = {"input_layernorm": (hidden,), "post_attention_layernorm": (hidden,)}
        if attends(layer):
            own |= {"self_attn.q_proj": (queries, hidden), "self_attn.o_proj": (hidden, queries)}
            own |= {"self_attn.k_proj": (keys, hidden), "self_attn.v_proj": (keys, hidden)}
        else:
            own["linear_attn.in_proj_qkv"] = (queries, hidden)
        for mlp in [f"mlp.experts.{number}" for number in range(experts)] or ["mlp"]:
            own |= {f"{mlp}.gate_proj": (wide, hidden), f"{mlp}.up_proj": (wide, hidden)}
            own[f"{mlp}.down_proj"] = (hidden, wide)
        own |= {"mlp.gate": (experts, hidden)} if experts else {}
        shapes |= {f"{prefix}.layers.{layer}.{name}": shape for name, shape in own.items()}
    return shapes


def shape_from(c, shapes):
    tensors = {f"{name}.weight": Tensor("BF16", shape, (0, 0)) for name, shape in shapes.items()}
    tensors = {name: replace(tensor, data_offsets=(0, 2 * tensor.values)) for name, tensor in tensors.items()}
    return shape_of(
        {"architectures": ["MistralForCausalLM"], "model_type": "mistral", "sliding_window": None} | c,
        tensors,
        has_chat_template=True,
    )


MISTRAL_CONFIG = config(5120, 32768, 40, 32, 8, 131072)
MISTRAL = shape_from(MISTRAL_CONFIG, decoder(MISTRAL_CONFIG))
MIXTRAL = shape_from(c := config(4096, 14336, 32, 32, 8, 32000), decoder(c, experts=8))
L40S = ["NVIDIA L40S"]


def fleet(gpus, **settings):
    kinds = [gpu if isinstance(gpu, dict) else {"name": gpu} for gpu in gpus]
    return build_settings({"kubernetes": {"gpus": kinds}} | settings)


def submission(**fields):
    return build_submission("a", {"model_repo": "acme/m"} | fields)


def choice(model, gpus, **fields):
    fit = choose_gpus(submission(**fields), model, fleet(gpus))
    assert fit.problem is None
    return fit.kind, fit.count


def found(model, settings, **fields):
    return list(
        objections(submission(**fields), Model("acme/m", "c", "MistralForCausalLM", 24 * 10**9, model), settings)
    )


def test_a_24b_mistral_fits_one_l40s_in_fp8_and_not_in_bf16():
    assert round(packed_bytes(MISTRAL, "fp8") / 1e9, 1) == 24.9
    assert choice(MISTRAL, L40S, quantization="fp8") == ("NVIDIA L40S", 1)
    assert choice(MISTRAL, L40S) == choice(MISTRAL, [{"name": "NVIDIA L40S", "memory_gib": 48}]) == ("NVIDIA L40S", 2)
    [violation] = found(MISTRAL, fleet(L40S), serving={"gpu_count": 1})
    assert violation.message == (
        "the model does not fit: on one NVIDIA L40S it needs 46.2 GiB (43.9 of weights, 0.2 of KV cache, "
        "2.1 of overhead), and vLLM may use 40.1; it fits in fp8, or on 2 GPUs"
    )


def test_every_expert_counts_and_no_router_is_quantized():
    assert (round(packed_bytes(MIXTRAL, "none") / 1e9, 1), round(packed_bytes(MIXTRAL, "fp8") / 1e9, 1)) == (93.4, 47.0)
    assert choice(MIXTRAL, L40S) == ("NVIDIA L40S", 4)
    assert choice(MIXTRAL, [*L40S, "NVIDIA-H100-80GB-HBM3"], quantization="fp8") == ("NVIDIA-H100-80GB-HBM3", 1)


def test_a_multimodal_hybrid_caches_only_its_attention_layers_and_keeps_its_vision_tower():
    text = config(5120, 17408, 64, 24, 4, 248320, head_dim=256, full_attention_interval=4)
    shapes = decoder(text, attends=lambda layer: layer % 4 == 3, prefix="model.language_model")
    tower = {"model.visual.blocks.0.attn.k_proj": (1152, 1152)}
    whole, bare = (shape_from({"text_config": text, "vision_config": {}}, s) for s in (shapes | tower, shapes))
    assert whole.kv_values == shape_from({"text_config": text}, {}).kv_values == 2 * 16 * 4 * 256
    assert (whole.multimodal, whole.context, whole.linear_values) == (True, 32768, bare.linear_values)


def test_latent_attention_is_not_split():
    latent = shape_from(config(7168, 0, 61, 128, 128, 0, kv_lora_rank=512, qk_rope_head_dim=64), {})
    assert (latent.kv_heads, latent.kv_values) == (1, 61 * 576)


def test_prices_decide_if_every_kind_has_one():
    kinds = [{"name": "H100", "price_per_hour": 4}, {"name": "L4", "price_per_hour": 0.5}]
    assert choice(MISTRAL, kinds) == ("L4", 4)
    assert choice(MISTRAL, kinds, serving={"gpu_count": 1}) == choice(MISTRAL, [kinds[1], "H100"]) == ("H100", 1)


@pytest.mark.parametrize(
    ("gpus", "fields", "words"),
    [
        (L40S, {"serving": {"gpu_count": 3}}, "32 attention heads cannot be split over 3 GPUs; it fits on 2 GPUs"),
        ([], {"serving": {"gpu_count": 3}}, "32 attention heads"),
        (L40S, {"serving": {"gpu_count": 16}}, "at most 8 NVIDIA L40S"),
        (
            ["T4", "H200"],
            {"serving": {"gpu": "T4", "args": {"dtype": "bfloat16"}}},
            "has 7.5; it fits without dtype, or on 1 H200",
        ),
        (
            [{"name": "L40S", "max_count": 1}],
            {"quantization": "fp8", "generation_params": {"best_of": 16, "max_input_tokens": 16000}},
            "it fits with best_of: 1, or with max_input_tokens: 4096",
        ),
    ],
)
def test_what_does_not_fit_says_why_and_what_would(gpus, fields, words):
    [violation] = found(MISTRAL, fleet(gpus), **fields)
    assert (violation.reason, words in violation.message) == ("DoesNotFit", True), violation.message


def test_no_other_gpu_is_suggested_where_the_fleet_lists_none():
    [violation] = found(MISTRAL, fleet([]), serving={"gpu": "L40S", "gpu_count": 1})
    assert violation.message.endswith("; it fits in fp8, or on 2 GPUs")


def test_int4_is_suggested_only_for_layers_that_divide_into_its_groups():
    settings, on_one = fleet(["L4"]), submission(serving={"gpu_count": 1})
    assert list(what_would_fit(on_one, MISTRAL, settings)) == ["in int4", "on 4 GPUs"]
    assert list(what_would_fit(on_one, replace(MISTRAL, group_size=None), settings)) == ["on 4 GPUs"]


def test_the_choice_keeps_to_the_fleets_limit():
    [violation] = found(MISTRAL, fleet(L40S, limits={"max_gpus": 2}), serving={"max_replicas": 2})
    assert violation.message.endswith("it fits in fp8, or on 2 GPUs, if the fleet's limits.max_gpus is raised")


@pytest.mark.parametrize(
    ("changes", "fields", "reason", "field"),
    [
        ({"task": "classify", "context": 512}, {}, "WrongTask", "task"),
        ({"task": "other"}, {}, "WrongTask", "model_repo"),
        ({"has_chat_template": False}, {}, "NoChatTemplate", "formatter"),
        ({"quantized": "int4"}, {"quantization": "fp8"}, "AlreadyQuantized", "quantization"),
        ({"linear_values": 0}, {"quantization": "fp8"}, "NothingQuantized", "quantization"),
        ({"context": 1024}, {}, "ContextTooLong", "max_input_tokens"),
        ({}, {"serving": {"args": {"max-model-len": 40000}}}, "ContextTooLong", "max-model-len"),
    ],
)
def test_a_submission_must_suit_its_model(changes, fields, reason, field):
    [violation] = found(replace(MISTRAL, **changes), fleet([]), **fields)
    assert (violation.reason, violation.fields[0][-1]) == (reason, field)


def test_fp8_on_an_older_card_is_a_warning_and_a_large_model_can_be_over_the_limit():
    violations = found(MISTRAL, fleet(["A100"], limits={"max_parameters": 10**10}), quantization="fp8")
    assert [(violation.severity, violation.fields[0][0]) for violation in violations] == [
        ("error", "model_repo"),
        ("warning", "quantization"),
    ]


@pytest.mark.parametrize(
    ("rope", "context"),
    [
        ({"type": "linear", "factor": 2}, 65536),
        ({"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 32768}, 32768),
        ({"rope_type": "llama3", "factor": 8}, 32768),
    ],
)
def test_the_context_follows_rope_scaling(rope, context):
    assert shape_from(MISTRAL_CONFIG | {"rope_scaling": rope}, {}).context == context


KEYS = st.sampled_from([*MISTRAL_CONFIG, "text_config", "layer_types", "rope_scaling", "factor", "architectures"])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@given(st.dictionaries(KEYS, JSON, max_size=5))
def test_any_config_gets_a_verdict(c):
    assert all(violation.message.isprintable() for violation in found(shape_from(c, {"a": (4, 4)}), fleet(L40S)))
