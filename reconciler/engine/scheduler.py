"""Lets requests take turns at the model, one forward pass each, off the event loop."""

import argparse
import asyncio
import random
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import partial
from typing import TypeVar

import torch

from reconciler.engine.api.requests import Sampling
from reconciler.engine.generation import Piece, generate
from reconciler.engine.model import Adapter, Model
from reconciler.engine.prompts import Prompt

T = TypeVar("T")


class Scheduler:
    """Runs all forward passes on one thread, for at most `--max-num-seqs` prompts of `--max-loras` adapters at a time.

    Each pass sets its request's adapter first, so requests that take turns never mix.
    """

    def __init__(self, model: Model, flags: argparse.Namespace) -> None:
        self._model = model
        self._thread = ThreadPoolExecutor(max_workers=1)
        # Each running prompt holds a KV cache, so this bounds the memory.
        self._slots = asyncio.Semaphore(flags.max_num_seqs or 16)
        self._chunk = model.context if flags.enable_chunked_prefill is False else flags.max_num_batched_tokens or 2048
        self._seeds = random.Random(flags.seed or 0)
        self._max_loras: int = flags.max_loras
        self._running = Counter[Adapter]()
        self._adapter_done = asyncio.Event()

    async def preload(self, adapter: Adapter) -> None:
        """Reads an adapter into the network, between two forward passes."""
        await self._on_thread(adapter, lambda: None)

    async def run(
        self,
        adapter: Adapter | None,
        sampling: Sampling,
        prompts: list[Prompt],
        client_left: Callable[[], Awaitable[bool]],
    ) -> AsyncGenerator[Piece]:
        """Yields the pieces of each prompt's choices as they are generated.

        Raises `ConnectionAbortedError` rather than run a forward pass for a client that has left.
        """
        for number, prompt in enumerate(prompts):
            seed = self._seeds.getrandbits(63) if sampling.seed is None or sampling.seed == -1 else sampling.seed
            async with self._lora_slot(adapter), self._slots:
                passes = generate(self._model, sampling, prompt, number * sampling.n, seed, self._chunk)
                while True:
                    if await client_left():
                        raise ConnectionAbortedError
                    if (pieces := await self._on_thread(adapter, partial(_step, passes))) is None:
                        break
                    for piece in pieces:
                        yield piece

    async def pool(
        self,
        adapter: Adapter | None,
        run: Callable[[list[int]], list[float]],
        inputs: list[list[int]],
        client_left: Callable[[], Awaitable[bool]],
    ) -> list[list[float]]:
        """Runs a classifier or an embedding model on each input in turn."""
        rows = []
        for tokens in inputs:
            async with self._lora_slot(adapter), self._slots:
                if await client_left():
                    raise ConnectionAbortedError
                rows.append(await self._on_thread(adapter, partial(run, tokens)))
        return rows

    @asynccontextmanager
    async def _lora_slot(self, adapter: Adapter | None) -> AsyncIterator[None]:
        needed = Counter([adapter] if adapter else [])
        while len(self._running + needed) > self._max_loras:
            self._adapter_done.clear()
            await self._adapter_done.wait()
        self._running += needed
        try:
            yield
        finally:
            self._running -= needed
            self._adapter_done.set()

    async def _on_thread(self, adapter: Adapter | None, work: Callable[[], T]) -> T:
        def with_adapter() -> T:
            if self._model.lora:
                self._model.lora.activate(adapter)
            elif adapter:
                raise ValueError("the server was started without --enable-lora")
            return work()

        return await asyncio.get_running_loop().run_in_executor(self._thread, with_adapter)


def _step(passes: Iterator[list[Piece]]) -> list[Piece] | None:
    with torch.inference_mode():
        return next(passes, None)
