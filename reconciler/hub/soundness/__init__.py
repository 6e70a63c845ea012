"""Finds, from headers and small files alone, what would stop a loader: in the config, the tensors and the tokenizer."""
