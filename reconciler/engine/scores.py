"""Log-probabilities of tokens: the model's own, before any penalty or temperature."""

from dataclasses import dataclass

import torch

from reconciler.engine.model import Model

# vLLM's stand-in for minus infinity, which JSON cannot hold.
FLOOR = -9999.0


@dataclass(frozen=True)
class Score:
    """A token's log-probability and rank at one position."""

    token: int
    text: str
    logprob: float
    rank: int


@dataclass(frozen=True)
class Position:
    """The scores at one position in a sequence: of the token that is there, and of the likeliest tokens."""

    actual: Score
    top: list[Score]


def score(model: Model, logits: torch.Tensor, token: int, previous: int, alternatives: int) -> Position:
    """Scores `token` and the `alternatives` likeliest tokens, given the logits that follow the token `previous`."""
    logprobs = logits.log_softmax(-1).nan_to_num(FLOOR).clamp(min=FLOOR)
    # Alone, a SentencePiece token would lose its leading space.
    lead = model.decode([previous])

    def of(candidate: int, rank: int) -> Score:
        pair = model.decode([previous, candidate])
        text = pair[len(lead) :] if pair.startswith(lead) else model.decode([candidate])
        return Score(candidate, text, float(logprobs[candidate]), rank)

    top = [of(candidate, rank) for rank, candidate in enumerate(logprobs.topk(alternatives).indices.tolist(), 1)]
    return Position(of(token, 1 + int((logprobs > logprobs[token]).sum())), top)
