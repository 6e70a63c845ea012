from collections import Counter

import pytest
import torch

from reconciler.engine.api.requests import Sampling
from reconciler.engine.sampling import adjust, pick, shortlist

LOGITS = torch.tensor([0.1, 0.4, 0.2, 0.3]).log()


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, [2, -2, 4, 1]),
        ({"presence_penalty": 0.5}, [2, -2.5, 3.5, 1]),
        ({"frequency_penalty": 0.5}, [2, -2.5, 3, 1]),
        ({"repetition_penalty": 2}, [1, -4, 2, 1]),
        ({"logit_bias": {0: 1.5, 3: -500}}, [3.5, -2, 4, -99]),
        ({"logit_bias": {2: 2.0}, "repetition_penalty": 2, "presence_penalty": 1}, [1, -5, 2, 1]),
        ({"min_tokens": 4}, [2, -2, 4, -torch.inf]),
        ({"min_tokens": 3}, [2, -2, 4, 1]),
    ],
)
def test_bias_and_penalties_change_the_logits(fields, expected):
    logits = torch.tensor([2.0, -2, 4, 1])
    assert adjust(logits, Sampling(**fields), prompt=[0], reply=[2, 1, 2], endings=[3]).tolist() == expected


@pytest.mark.parametrize(
    ("fields", "weights"),
    [
        ({}, {0: 1, 1: 4, 2: 2, 3: 3}),
        ({"top_k": -1}, {0: 1, 1: 4, 2: 2, 3: 3}),
        ({"top_k": 99}, {0: 1, 1: 4, 2: 2, 3: 3}),
        ({"temperature": 0.5}, {0: 1, 1: 16, 2: 4, 3: 9}),
        ({"top_k": 2}, {1: 4, 3: 3}),
        ({"top_p": 0.75}, {1: 4, 2: 2, 3: 3}),
        ({"top_p": 1e-60}, {1: 1}),
        ({"top_k": 3, "top_p": 0.75}, {1: 4, 3: 3}),
        ({"min_p": 0.6}, {1: 4, 3: 3}),
        ({"min_p": 0.6, "temperature": 0.5}, {1: 1}),
        ({"min_p": 0.6, "top_p": 0.5}, {1: 1}),
    ],
)
def test_filters_leave_the_likeliest_tokens(fields, weights):
    tokens, odds = shortlist(LOGITS, Sampling(**fields))
    left = {token: share for token, share in zip(tokens.tolist(), odds.tolist(), strict=True) if share}
    assert left == pytest.approx({token: weight / sum(weights.values()) for token, weight in weights.items()})


def test_tokens_are_drawn_as_often_as_they_are_likely():
    generator = torch.Generator().manual_seed(0)
    drawn = Counter(pick(LOGITS, Sampling(top_k=3), generator) for _ in range(3000))
    assert [drawn[token] / 3000 for token in range(4)] == pytest.approx([0, 4 / 9, 2 / 9, 3 / 9], abs=0.03)


def test_logits_that_are_not_numbers_repeat_one_token():
    generator = torch.Generator().manual_seed(0)
    assert len({pick(LOGITS * torch.nan, Sampling(top_k=2, top_p=0.9), generator) for _ in range(10)}) == 1
