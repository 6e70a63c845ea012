"""Job slots, rollout slots and GPUs: who gets them, and who has to wait."""
