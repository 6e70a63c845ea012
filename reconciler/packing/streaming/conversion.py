"""Quantizes a safetensors file block by block, in the order of its bytes."""

import json
import math
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from reconciler.faults import Terminal
from reconciler.packing.streaming.arithmetic import BITS, Array, NotFinite, cast, check_finite, quantize
from reconciler.packing.streaming.recipes import Output, Recipe
from reconciler.sizing.layers import FLOAT_BYTES, Tensor

Buffer = bytes | bytearray | memoryview

VALUE_BYTES = FLOAT_BYTES | {"F8_E4M3": 1, "I8": 1, "I32": 4, "I64": 8}
_BLOCK_BYTES = 2 * 2**20
_BLOCKS_IN_FLIGHT = 8


class Treatment(Enum):
    """What the conversion does with a tensor."""

    QUANTIZE = auto()
    KEEP = auto()
    DROP = auto()


@dataclass(frozen=True)
class Step:
    """The conversion of one tensor."""

    name: str
    tensor: Tensor
    treatment: Treatment
    dtype: str
    """The type that a loader would cast the tensor to, which is also the type of its scales."""


def lay_out(steps: list[Step], recipe: Recipe) -> dict[str, Tensor]:
    """Assigns each output tensor its offsets.

    Scales directly follow their weights, so that nothing is held back for longer than one tensor. The shapes of packed
    weights come first, where their 8-byte numbers are aligned.
    """
    outputs: list[Output] = [(f"{step.name}_shape", "I64", (2,)) for step in _packed(steps, recipe)]
    for step in steps:
        if step.treatment is Treatment.QUANTIZE:
            outputs += recipe.outputs(step.name, step.tensor.shape, step.dtype)
        elif step.treatment is Treatment.KEEP:
            outputs.append((step.name, step.dtype, step.tensor.shape))
    tensors, end = {}, 0
    for name, dtype, shape in outputs:
        start, end = end, end + math.prod(shape) * VALUE_BYTES[dtype]
        tensors[name] = Tensor(dtype, shape, (start, end))
    return tensors


def _packed(steps: list[Step], recipe: Recipe) -> list[Step]:
    return [step for step in steps if recipe.group_size and step.treatment is Treatment.QUANTIZE]


@dataclass(frozen=True)
class Conversion:
    """The plan for quantizing a whole model, with the steps for each shard."""

    repo: str
    recipe: Recipe
    steps: dict[str, list[Step]]
    rewritten: dict[str, bytes]
    """The new content of config.json and, if there is one, of the index."""

    def size(self, shard: str) -> int:
        """The size in bytes of the converted shard."""
        tensors = lay_out(self.steps[shard], self.recipe)
        return len(_header(tensors)) + sum(tensor.size for tensor in tensors.values())

    def convert(self, shard: str, read: Callable[[int], Buffer], pool: Executor) -> Iterator[Buffer]:
        """Yields the whole output file. `read(n)` gives the next n bytes of the input, from the end of its header."""
        shapes = np.array([step.tensor.shape for step in _packed(self.steps[shard], self.recipe)], "<i8")
        yield _header(lay_out(self.steps[shard], self.recipe)) + shapes.tobytes()
        pending: deque[tuple[Future[tuple[Array, Array | None]], bool]] = deque()
        scales = bytearray()

        def finish_oldest() -> Iterator[Buffer]:
            future, is_last = pending.popleft()
            values, row_scales = future.result()
            yield values.reshape(-1).view(np.uint8).data
            if row_scales is not None:
                scales.extend(row_scales.tobytes())
                if is_last:
                    yield bytes(scales)
                    scales.clear()

        try:
            for step in self.steps[shard]:
                block, size = _block_size(step), step.tensor.size
                for start in range(0, size, block):
                    data = read(min(block, size - start))
                    if step.treatment is not Treatment.DROP:
                        pending.append((pool.submit(self._convert_block, shard, step, data), start + block >= size))
                    while pending and (len(pending) >= _BLOCKS_IN_FLIGHT or pending[0][0].done()):
                        yield from finish_oldest()
            while pending:
                yield from finish_oldest()
        finally:
            for future, _ in pending:
                future.cancel()

    def _convert_block(self, shard: str, step: Step, data: Buffer) -> tuple[Array, Array | None]:
        stored = step.tensor.dtype
        bits = cast(np.require(np.frombuffer(data, BITS[stored]), requirements="A"), stored, step.dtype)
        try:
            if step.treatment is Treatment.QUANTIZE:
                return quantize(
                    bits.reshape(-1, self.recipe.group_size or step.tensor.shape[1]), step.dtype, self.recipe.name
                )
            check_finite(bits, step.dtype)
        except NotFinite:
            loaded = "" if stored == step.dtype else f" when loaded as {step.dtype}, which its config asks for"
            raise Terminal(
                "NonFiniteWeights",
                f"{step.name} in {shard} of {self.repo} has NaN or infinite values{loaded}. "
                "Training may have diverged or overflowed: submit an earlier checkpoint, or save the model again.",
            ) from None
        return bits, None


def _block_size(step: Step) -> int:
    if step.treatment is not Treatment.QUANTIZE:
        return _BLOCK_BYTES
    row = step.tensor.size // step.tensor.shape[0]
    return max(1, _BLOCK_BYTES // row) * row


def _header(tensors: dict[str, Tensor]) -> bytes:
    entries = {"__metadata__": {"format": "pt"}} | {name: vars(tensor) for name, tensor in tensors.items()}
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-(8 + len(text)) % 64)
    return len(text).to_bytes(8, "little") + text
