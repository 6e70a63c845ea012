"""Lets requests take turns at the model, one forward pass each, off the event loop."""

import argparse
import asyncio
import random
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import torch

from reconciler.engine.api.requests import Sampling
from reconciler.engine.generation import Piece, generate
from reconciler.engine.model import Model
from reconciler.engine.prompts import Prompt


class Scheduler:
    """Runs all forward passes on one thread, for at most `--max-num-seqs` prompts at a time."""

    def __init__(self, model: Model, flags: argparse.Namespace) -> None:
        self._model = model
        self._thread = ThreadPoolExecutor(max_workers=1)
        # Each running prompt holds a KV cache, so this bounds the memory.
        self._slots = asyncio.Semaphore(flags.max_num_seqs or 16)
        self._chunk = model.context if flags.enable_chunked_prefill is False else flags.max_num_batched_tokens or 2048
        self._seeds = random.Random(flags.seed or 0)

    async def run(
        self, sampling: Sampling, prompts: list[Prompt], client_left: Callable[[], Awaitable[bool]]
    ) -> AsyncGenerator[Piece]:
        """Yields the pieces of each prompt's choices as they are generated.

        Raises `ConnectionAbortedError` rather than run a forward pass for a client that has left.
        """
        loop = asyncio.get_running_loop()
        for number, prompt in enumerate(prompts):
            seed = self._seeds.getrandbits(63) if sampling.seed is None or sampling.seed == -1 else sampling.seed
            async with self._slots:
                passes = generate(self._model, sampling, prompt, number * sampling.n, seed, self._chunk)
                while True:
                    if await client_left():
                        raise ConnectionAbortedError
                    if (pieces := await loop.run_in_executor(self._thread, _step, passes)) is None:
                        break
                    for piece in pieces:
                        yield piece

    async def pool(
        self,
        run: Callable[[list[int]], list[float]],
        inputs: list[list[int]],
        client_left: Callable[[], Awaitable[bool]],
    ) -> list[list[float]]:
        """Runs a classifier or an embedding model on each input in turn."""
        loop = asyncio.get_running_loop()
        rows = []
        for tokens in inputs:
            async with self._slots:
                if await client_left():
                    raise ConnectionAbortedError
                rows.append(await loop.run_in_executor(self._thread, run, tokens))
        return rows


def _step(passes: Iterator[list[Piece]]) -> list[Piece] | None:
    with torch.inference_mode():
        return next(passes, None)
