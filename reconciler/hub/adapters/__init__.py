"""LoRA adapters as peft saves them: whether vLLM would apply all of one, and to which base."""
