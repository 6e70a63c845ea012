"""Delivers a base model's LoRA adapters from the store to the folder that vLLM's filesystem resolver reads."""
