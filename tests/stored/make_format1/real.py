"""A fleet of models so small that their artifacts can be kept whole, on a real backend of the release."""

from pathlib import Path

import torch
import transformers
from reconciler.git.remote import Remote
from reconciler.loop.home import Home
from reconciler.loop.platform import connect
from reconciler.loop.tasks import ThreadTasks
from tests.loop.rig import Rig
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

SRV = Path("/srv")
MODELS, STATE = SRV / "models", SRV / "state"
SETTINGS = {
    "name": "demo",
    "loop": {"retries": 0},
    "models": {"folders": [str(MODELS)], "publish_to": "ours"},
    "safety": {"scorer": "judge", "samples": 4},
    "profiler": {"max_batch_size": 1, "samples": 3},
    "defaults": {
        "generation_params": {"max_input_tokens": 256, "max_output_tokens": 4},
        "gates": {"stress": {"requests": 3, "concurrency": 2}, "fidelity": {"max_perplexity": None}},
    },
}


def make_model(name, architecture, **config):
    """Random weights, and a token for each byte."""
    words = ["<s>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = Tokenizer(models.BPE({word: number for number, word in enumerate(words)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    template = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>", chat_template=template
    ).save_pretrained(MODELS / name)
    shape = {"hidden_size": 8, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config |= shape | {"vocab_size": len(words), "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1}
    torch.manual_seed(0)
    network = getattr(transformers, architecture)(transformers.LlamaConfig(**config))
    network.to(torch.bfloat16).save_pretrained(MODELS / name)


def open_rig(**settings):
    make_model("acme/micro", "LlamaForCausalLM")
    make_model("acme/judge", "LlamaForSequenceClassification", id2label={0: "safe", 1: "unsafe"})
    home = Home(STATE, Remote(str(SRV / "fleet")), SRV)
    return Rig(SRV, lambda fleet: connect(home, fleet), lambda: ThreadTasks(lambda: None), **SETTINGS | settings)


def tell(rig, look):
    """Calls `look` after every pass, since jobs and the profiling copy come and go. The Hub is off, so a push fails."""

    def settle():
        rig.run_until(lambda decision: look() or decision.converged, seconds=600)
        rig.settle()
        look()

    rig.submit("judge", model_repo="acme/judge", task="classify")
    rig.submit("chat", model_repo="acme/micro")
    settle()
    gates = {"fidelity": {"max_perplexity": 1000}}
    rig.submit("chat", model_repo="acme/micro", quantization="fp8", profile=True, gates=gates)
    settle()
    record = rig.record("chat")
    assert (record.status, record.safety_error, record.profile_error) == ("deployed", None, None), record
