"""The safety score: a model's replies, judged by a classifier."""
