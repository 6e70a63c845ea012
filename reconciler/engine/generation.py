"""Generates the candidates for one prompt, one forward pass at a time."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import torch

from reconciler.engine.api.requests import Sampling
from reconciler.engine.model import Model
from reconciler.engine.prompts import Prompt
from reconciler.engine.sampling import adjust, pick
from reconciler.engine.scores import Position, score
from reconciler.engine.text import Decoder, StopFilter


@dataclass(frozen=True)
class Piece:
    """A fragment of one choice's output.

    A choice's first piece has the prompt's scores, and its last has a `finish_reason`.
    """

    index: int
    text: str
    tokens: int
    scores: list[Position]
    prompt_scores: list[Position] | None = None
    finish_reason: Literal["stop", "length"] | None = None
    stop_reason: str | int | None = None


class Candidate:
    """The decoding state of one of a prompt's `n` choices."""

    def __init__(self, model: Model, sampling: Sampling, prompt: Prompt, index: int, seed: int) -> None:
        self.model, self.sampling, self.prompt, self.index = model, sampling, prompt, index
        self.tokens: list[int] = []
        self.endings = sampling.stop_token_ids | (frozenset() if sampling.ignore_eos else model.eos_ids)
        self.generator = torch.Generator().manual_seed(seed)
        self.decoder = Decoder(partial(model.decode, skip_special=sampling.skip_special_tokens), prompt.tokens)
        self.constraint = prompt.constraint and prompt.constraint.fork()
        self.filter = StopFilter(sampling.stops, sampling.include_stop_str_in_output)

    def advance(self, logits: torch.Tensor, prompt_scores: list[Position] | None) -> Piece:
        """Samples the next token from `logits`, and returns the text that is ready to send."""
        sampling = self.sampling
        adjusted = adjust(logits, sampling, self.prompt.tokens, self.tokens, self.endings | self.model.eos_ids)
        token = pick(self.constraint.mask(adjusted) if self.constraint else adjusted, sampling, self.generator)
        if self.constraint:
            self.constraint.advance(token)
        scores = []
        if sampling.alternatives is not None:
            previous = (self.tokens or self.prompt.tokens)[-1]
            scores.append(score(self.model, logits, token, previous, sampling.alternatives))
        self.tokens.append(token)

        ended = token in self.endings
        last = ended or len(self.tokens) == self.prompt.max_tokens
        text = self.decoder.add(token) if not ended or sampling.include_stop_str_in_output else ""
        text = self.filter.add(text + (self.decoder.rest() if last else ""), len(self.tokens) > sampling.min_tokens)
        piece = partial(Piece, self.index, text + (self.filter.held if last else ""), 1, scores, prompt_scores)
        if self.filter.found:
            return piece("stop", self.filter.found)
        if ended:
            return piece("stop", None if token == self.model.tokenizer.eos_token_id else token)
        return piece("length" if last else None)


def generate(
    model: Model, sampling: Sampling, prompt: Prompt, first_index: int, seed: int, chunk: int
) -> Iterator[list[Piece]]:
    """Generates a prompt's choices, yielding the new pieces after each forward pass.

    Between passes the caller can run other requests or give up.
    """
    logits, cache, prompt_scores = yield from _prefill(model, prompt.tokens, sampling.prompt_logprobs, chunk)
    if not prompt.max_tokens:
        # vLLM samples one token here, drops it and counts it.
        yield [Piece(first_index + i, "", 1, [], prompt_scores, "length") for i in range(sampling.n)]
        return

    running = [Candidate(model, sampling, prompt, first_index + i, seed + i) for i in range(sampling.n)]
    # Each candidate's row in the cache. At first they all share the prompt's.
    rows = [0] * sampling.n
    while True:
        pieces = [each.advance(logits[row, -1], prompt_scores) for each, row in zip(running, rows, strict=True)]
        yield pieces
        going = [i for i, piece in enumerate(pieces) if not piece.finish_reason]
        if not going:
            return
        running, kept = [running[i] for i in going], [rows[i] for i in going]
        if kept != list(range(len(logits))):
            cache.reorder_cache(torch.tensor(kept))
        logits, cache = _forward(model, [each.tokens[-1:] for each in running], cache)
        rows, prompt_scores = list(range(len(running))), None


def _prefill(
    model: Model, tokens: list[int], alternatives: int | None, chunk: int
) -> Generator[list[Piece], None, tuple[torch.Tensor, Any, list[Position] | None]]:
    cache = None
    scores = []
    for start in range(0, len(tokens), chunk):
        if start:
            yield []
        logits, cache = _forward(model, [tokens[start : start + chunk]], cache, all_logits=alternatives is not None)
        if alternatives is not None:
            for at in range(start, min(start + chunk, len(tokens) - 1)):
                scores.append(score(model, logits[0, at - start], tokens[at + 1], tokens[at], alternatives))
    return logits[:, -1:].clone(), cache, None if alternatives is None else scores


def _forward(model: Model, rows: list[list[int]], cache: Any, all_logits: bool = False) -> tuple[torch.Tensor, Any]:
    output = model.network(
        input_ids=torch.tensor(rows), past_key_values=cache, use_cache=True, logits_to_keep=0 if all_logits else 1
    )
    return output.logits.float(), output.past_key_values
