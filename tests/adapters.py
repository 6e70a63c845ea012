"""Real LoRA adapters for tests, saved by peft."""

import json

ADAPTER_FILES = ["adapter_config.json", "adapter_model.safetensors"]


def make_adapter(base_folder, out, *, base_repo, rank=8, seed=0, strength=None, **lora_config):
    """Saves a random adapter of the model in `base_folder` to `out`, with `base_repo` as the name of its base.

    `strength` is the size of each layer's update, relative to the layer's own weights. The default changes greedy
    replies and leaves a trained model's readable. With 0 the adapter is as peft makes it, and changes nothing.
    """
    import peft
    import torch
    import transformers

    base = transformers.AutoModelForCausalLM.from_pretrained(base_folder, dtype=torch.bfloat16)
    if strength is None:
        strength = 2.0 if base.num_parameters() < 10**7 else 0.15
    defaults = {"r": rank, "lora_alpha": 2 * rank, "target_modules": "all-linear", "task_type": "CAUSAL_LM"}
    torch.manual_seed(seed)
    network = peft.get_peft_model(base, peft.LoraConfig(**defaults | lora_config))
    with torch.no_grad():
        for layer in network.modules():
            if isinstance(layer, peft.tuners.lora.LoraLayer) and "default" in layer.lora_B:
                up = layer.lora_B["default"].weight.normal_()
                update = up @ layer.lora_A["default"].weight * layer.scaling["default"]
                up.mul_(strength * layer.get_base_layer().weight.float().norm() / update.norm())
    # Left to itself, peft asks the Hub whether the base's vocabulary has changed.
    network.save_pretrained(out, save_embedding_layers=False)
    return edit_config(out, base_model_name_or_path=base_repo)


def edit_config(folder, **fields):
    path = folder / ADAPTER_FILES[0]
    path.write_text(json.dumps(json.loads(path.read_text()) | fields, indent=2, sort_keys=True))
    return folder


def smol_folder():
    """A folder with SmolLM2's weights and tokenizer."""
    from tests.models import TOKENIZER_FILES, smol_file

    (folder,) = {smol_file(name).parent for name in ("config.json", "model.safetensors", *TOKENIZER_FILES)}
    return folder
