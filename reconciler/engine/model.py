"""Loads a model folder into plain weights, with no remote code, no pickles and no network."""

import argparse
import io
import json
from contextlib import redirect_stderr
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

from reconciler.engine.pooling import Pooler, load_pooler
from reconciler.faults import Terminal

if TYPE_CHECKING:
    from reconciler.engine.lora import LoraCache

LOCAL = {"local_files_only": True, "trust_remote_code": False}
CONTEXT_FIELDS = ("max_position_embeddings", "max_seq_len", "seq_length")
SAMPLING_FIELDS = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")


@dataclass(frozen=True, eq=False)
class Adapter:
    """One loading of a LoRA adapter. A replacement of the same name and path is not equal to it."""

    name: str
    path: str


@dataclass(frozen=True, eq=False)
class Model:
    """A loaded network with its tokenizer and limits. `longest_token` is in characters."""

    network: Any
    tokenizer: Any
    context: int
    vocab_size: int
    longest_token: int
    eos_ids: frozenset[int]
    sampling_defaults: dict[str, Any]
    classifies: bool = False
    pooler: Pooler | None = None
    lora: "LoraCache | None" = None

    def decode(self, tokens: list[int], skip_special: bool = False) -> str:
        return str(self.tokenizer.decode(tokens, skip_special_tokens=skip_special, clean_up_tokenization_spaces=False))


def load_model(flags: argparse.Namespace) -> Model:
    """Loads the model that the flags name and runs it once. Raises `Terminal` if it cannot be served."""
    folder = Path(flags.model)
    if not (folder / "config.json").is_file():
        raise Terminal("NoModel", f"{folder} holds no config.json; name a model's folder")
    try:
        return _load(folder, flags)
    except Terminal:
        raise
    except Exception as error:  # The loaders raise nearly every type for a damaged file.
        raise Terminal("ModelDoesNotLoad", f"cannot load {folder}: {type(error).__name__}: {error}") from error


def _load(folder: Path, flags: argparse.Namespace) -> Model:
    config = AutoConfig.from_pretrained(folder, **LOCAL)
    text_config = config.get_text_config()
    pooler = load_pooler(folder, config)
    context = _context(text_config, flags.max_model_len, pooler.pooling.max_tokens if pooler else None)
    _check_heads(text_config, flags.tensor_parallel_size)
    _check_safetensors(folder, config)
    classifies = _task(config, flags.runner, pooler) == "classify"
    loader = AutoModelForSequenceClassification if classifies else AutoModel if pooler else AutoModelForCausalLM
    tokenizer = AutoTokenizer.from_pretrained(folder, **LOCAL)
    # Few CPUs multiply 16-bit floats as fast as 32-bit ones.
    network = _network(folder, config, "float32" if flags.dtype in (None, "auto") else flags.dtype, loader)

    # A model that cannot run should fail now, not at its first request.
    if not (probe := tokenizer.encode("Hello", add_special_tokens=False)):
        raise Terminal("NoTokenizer", f"{folder} holds no usable tokenizer; add its tokenizer.json")
    with torch.inference_mode():
        if classifies or pooler:
            network(input_ids=torch.tensor([tokenizer.encode("Hello")]))
            vocab_size, saved = text_config.vocab_size, {}
        else:
            vocab_size = network(input_ids=torch.tensor([probe]), logits_to_keep=1).logits.shape[-1]
            saved = network.generation_config.to_diff_dict()

    eos = saved.get("eos_token_id")
    defaults = {name: saved[name] for name in SAMPLING_FIELDS if saved.get(name) is not None}
    return Model(
        network=network,
        tokenizer=tokenizer,
        context=context,
        vocab_size=vocab_size,
        longest_token=max(map(len, tokenizer.get_vocab())),
        eos_ids=frozenset({tokenizer.eos_token_id, *(eos if isinstance(eos, list) else [eos])} - {None}),
        sampling_defaults=defaults if flags.generation_config == "auto" else {},
        classifies=classifies,
        pooler=None if classifies else pooler,
        lora=_lora_cache(network, flags) if flags.enable_lora else None,
    )


def _lora_cache(network: Any, flags: argparse.Namespace) -> "LoraCache":
    # peft is slow to import. Its time belongs in the start of a server that takes adapters, and in no request.
    from reconciler.engine.lora import LoraCache

    return LoraCache(network, flags.max_lora_rank, flags.max_cpu_loras)


def _task(config: Any, runner: str, pooler: Pooler | None) -> str:
    architectures = config.architectures or []
    classifies = any(name.endswith("ForSequenceClassification") for name in architectures)
    task = "classify" if classifies else "embed" if pooler else "generate"
    if runner != "auto" and (task == "generate") != (runner == "generate"):
        what = {"classify": "a sequence classifier", "embed": "an embedding model"}.get(task, "no sequence classifier")
        raise Terminal(
            "WrongTask",
            f"{', '.join(architectures) or 'the model'} is {what}, so --runner {runner} cannot serve it; "
            f"set task to {task}",
        )
    return task


def _context(config: Any, asked: int | None, trained: int | None) -> int:
    limit: int | None = next(filter(None, (getattr(config, name, None) for name in CONTEXT_FIELDS)), None)
    if limit and "roberta" in config.model_type:
        # RoBERTa's positions start after the padding token's id.
        limit -= config.pad_token_id + 1
    rope = getattr(config, "rope_parameters", None) or {}
    if limit and rope.get("rope_type") in ("linear", "dynamic", "yarn"):
        limit = max(limit, int((rope.get("original_max_position_embeddings") or limit) * (rope.get("factor") or 1)))
    limit = trained or limit
    if asked and limit and asked > limit:
        raise Terminal(
            "ContextTooLong",
            f"--max-model-len {asked} is beyond the model's context of {limit} tokens; "
            "lower it, or max_input_tokens and max_output_tokens",
        )
    return asked or limit or 2048


def _check_heads(config: Any, parallel: int) -> None:
    heads = getattr(config, "num_attention_heads", parallel)
    if heads % parallel:
        raise Terminal(
            "HeadsNotDivisible",
            f"the model's {heads} attention heads are not divisible by --tensor-parallel-size {parallel}; "
            "choose a GPU count that divides them",
        )


def _check_safetensors(folder: Path, config: Any) -> None:
    # `use_safetensors` picks the first file only: the config or the index could still point at a pickle.
    names = [getattr(config, "transformers_weights", None) or "model.safetensors"]
    for index in folder.glob("*.safetensors.index.json"):
        names += json.loads(index.read_bytes())["weight_map"].values()
    if not any(folder.glob("*.safetensors")) or not all(name.endswith(".safetensors") for name in names):
        raise Terminal("NoSafetensors", f"the weights in {folder} are missing or pickled; save them as safetensors")


def _network(folder: Path, config: Any, dtype: str, loader: Any) -> Any:
    quantization = getattr(config, "quantization_config", None)
    if quantization and (method := quantization.get("quant_method")) != "compressed-tensors":
        raise Terminal(
            "UnsupportedQuantization",
            f"the CPU engine reads compressed-tensors, not {method}; submit the unquantized model, or serve it on vLLM",
        )
    if quantization:
        quantization |= {"dequantize": True, "use_optimized_inference": False}
    # compressed-tensors draws progress bars that no setting turns off.
    with redirect_stderr(io.StringIO()):
        network, report = loader.from_pretrained(
            folder,
            config=config,
            dtype=dtype,
            use_safetensors=True,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
            **LOCAL,
        )
    # transformers has filled any gaps with random numbers.
    for name, saved, expected in sorted(report["mismatched_keys"]):
        raise Terminal(
            "WeightsMismatched",
            f"{name} has the shape {list(saved)}, but config.json implies {list(expected)}; save the model again",
        )
    # An encoder's own pooler is not what pools an embedding.
    if missing := sorted(name for name in report["missing_keys"] if not name.startswith("pooler.")):
        raise Terminal(
            "WeightsMissing",
            f"{folder} lacks {len(missing)} of its tensors, such as {missing[0]}; save the model again",
        )
    if quantization:
        from compressed_tensors.offload import remove_dispatch
        from compressed_tensors.quantization import disable_quantization

        # Both hooks slow each forward pass: dispatch moves tensors between devices, and quantization imitates rounded
        # activations.
        remove_dispatch(network).apply(disable_quantization)
    if loader is AutoModelForSequenceClassification and hasattr(network, "score"):
        # A decoder is scored at its last token, as on vLLM. transformers would skip a last token that doubles as the
        # padding token.
        network.config.get_text_config().pad_token_id = network.config.pad_token_id = None
    return network.eval()
