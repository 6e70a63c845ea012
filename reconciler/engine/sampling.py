"""Samples the next token from logits, with the steps in the same order as vLLM's."""

from collections import Counter
from collections.abc import Collection

import torch

from reconciler.engine.api.requests import Sampling


def adjust(
    logits: torch.Tensor, sampling: Sampling, prompt: list[int], reply: list[int], endings: Collection[int]
) -> torch.Tensor:
    """Applies the logit bias, `min_tokens` and the penalties. Only the repetition penalty counts the prompt."""
    logits = logits.clone()
    if sampling.logit_bias:
        logits[list(sampling.logit_bias)] += torch.tensor(list(sampling.logit_bias.values())).clamp(-100, 100)
    if len(reply) < sampling.min_tokens:
        logits[list(endings)] = -torch.inf
    if (penalty := sampling.repetition_penalty) != 1:
        seen = list({*prompt, *reply})
        logits[seen] = torch.where(logits[seen] > 0, logits[seen] / penalty, logits[seen] * penalty)
    if reply:
        counts = Counter(reply)
        times = torch.tensor(list(counts.values()))
        logits[list(counts)] -= sampling.frequency_penalty * times + sampling.presence_penalty
    return logits


def shortlist(logits: torch.Tensor, sampling: Sampling) -> tuple[torch.Tensor, torch.Tensor]:
    """The tokens that `top_k`, `min_p` and `top_p` leave, and their probabilities."""
    tokens = torch.arange(len(logits))
    if 0 < sampling.top_k < len(logits):
        logits, tokens = logits.topk(sampling.top_k)
    elif sampling.top_p < 1:
        logits, tokens = logits.sort(descending=True)
    odds = (logits / sampling.temperature).softmax(-1)
    odds[odds < sampling.min_p * odds.max()] = 0
    if sampling.top_p < 1:
        enough = odds.cumsum(-1) >= sampling.top_p * odds.sum()
        odds[1:][enough[:-1]] = 0
    return tokens, odds / odds.sum()


def pick(logits: torch.Tensor, sampling: Sampling, generator: torch.Generator) -> int:
    """Chooses the next token: the likeliest if sampling is greedy, otherwise a draw from the shortlist."""
    if sampling.greedy:
        return int(logits.argmax())
    tokens, odds = shortlist(logits, sampling)
    # Unlike `multinomial`, this draw survives NaN: broken weights repeat one token, as they do on vLLM.
    return int(tokens[(odds / torch.empty_like(odds).exponential_(generator=generator)).argmax()])
