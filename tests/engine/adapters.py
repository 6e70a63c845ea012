"""A server's folder of adapters, and what peft alone makes of them."""

import shutil

import peft
import torch
import transformers

from tests.adapters import edit_config

PROMPT, TOKENS = "Once upon a time", 8


def resolve_from(monkeypatch, folder):
    monkeypatch.setenv("VLLM_ALLOW_RUNTIME_LORA_UPDATING", "1")
    monkeypatch.setenv("VLLM_LORA_RESOLVER_CACHE_DIR", str(folder))


def deliver(adapter, to, base, **fields):
    """Copies an adapter to where the resolver of the server of the folder `base` finds it."""
    return edit_config(shutil.copytree(adapter, to), **{"base_model_name_or_path": str(base)} | fields)


def reply_of_peft(base, adapter=None, tokens=TOKENS):
    """The greedy continuation of PROMPT."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    network = transformers.AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    network = peft.PeftModel.from_pretrained(network, adapter) if adapter else network
    prompt = tokenizer(PROMPT, return_tensors="pt")
    output = network.generate(**prompt, max_new_tokens=tokens, do_sample=False)
    return tokenizer.decode(output[0, prompt.input_ids.shape[1] :], skip_special_tokens=True)
