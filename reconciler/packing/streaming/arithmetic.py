"""Quantizes rows of weights, rounding as llmcompressor does. numpy releases the GIL in every step.

A row's scale is its largest magnitude divided by half the range of the codes. Each quotient is rounded to the weights'
own type, and then to a code. Weights are handled as unsigned integers, since numpy has vector loops for those and none
for 16-bit floats.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_FLOATS: dict[str, np.dtype[Any]] = {"F16": np.dtype("<f2"), "F32": np.dtype("<f4")}
BITS: dict[str, np.dtype[Any]] = {"BF16": np.dtype("<u2"), "F16": np.dtype("<u2"), "F32": np.dtype("<u4")}
_INFINITY = {"BF16": 0x7F80, "F16": 0x7C00, "F32": 0x7F800000}
# 2^-7, 2^-10 and 2^-23.
_EPSILON = {"BF16": 0x3C00, "F16": 0x1400, "F32": 0x34000000}
_HALF_RANGE = {"fp8": np.float32(448), "int8": np.float32(127.5), "int4": np.float32(7.5)}
# Fewer values at a time would fit the processor's cache better, but threads would queue for the GIL between steps.
_TILE_VALUES = 2**17
# numpy copies a row's operand out to fill its buffer, unless the buffer is no longer than the row.
_BUFFER_VALUES = 2048
# With tables a power of two apart, their busy parts would all compete for the same cache lines.
_TABLE_STRIDE = 2**16 + 43 * 64
_ONE = 0x3F80
# The bf16 scales from 2^-63 to 2, and the weight 2^-100. Beyond these a weight or a quotient can be subnormal.
_USUAL_SCALES = range(0x2000, 0x4000)
_TINY = 0x0D80


class NotFinite(Exception):
    """A weight is NaN or infinite."""


def check_finite(bits: Array, dtype: str) -> None:
    if bits.size:
        _peaks(bits.reshape(1, -1), dtype)


def cast(bits: Array, dtype: str, to: str) -> Array:
    """Converts floats, given as their bit patterns, from `dtype` to the type `to`."""
    return bits if dtype == to else _rounded(_floats(bits, dtype), to)


def quantize(bits: Array, dtype: str, recipe: str) -> tuple[Array, Array]:
    """Quantizes a matrix, and returns its codes and the bits of each row's scale. Those of int4 are two to a byte."""
    scale_bits = _rounded(_floats(_peaks(bits, dtype), dtype) / _HALF_RANGE[recipe], dtype)
    scale_bits[scale_bits == 0] = _EPSILON[dtype]
    codes = np.empty(bits.shape, np.uint8)
    with np.errstate(under="ignore"):
        np.setbufsize(min(_BUFFER_VALUES, max(256, bits.shape[1] & -16)))
        if dtype == "BF16" and _is_usual(bits, scale_bits):
            _look_up(bits, scale_bits, codes, recipe)
        else:
            _divide(bits, dtype, _floats(scale_bits, dtype), codes, recipe)
    if recipe == "int4":
        pairs = codes.view("<u2")
        codes = (pairs | pairs >> 4).astype(np.uint8)
    return codes, scale_bits


def _floats(bits: Array, dtype: str) -> Array:
    if dtype == "BF16":
        return (bits.astype(np.uint32) << 16).view(np.float32)
    return bits.view(_FLOATS[dtype]).astype(np.float32, copy=False)


def _rounded(floats: Array, dtype: str) -> Array:
    """Rounds floats to `dtype`, ties to even, and returns their bits.

    ml_dtypes has these types, but takes a second to import.
    """
    if dtype != "BF16":
        with np.errstate(all="ignore"):
            return floats.astype(_FLOATS[dtype]).view(BITS[dtype])
    whole = floats.view(np.uint32)
    return np.where(np.isnan(floats), 0x7FC0, (whole + 0x7FFF + (whole >> 16 & 1)) >> 16).astype(np.uint16)


def _e4m3(floats: Array) -> Array:
    """The nearest e4m3 code of each float, ties to even, saturating at 448."""
    exponents, mantissas = np.divmod(np.arange(127), 8)
    values = np.ldexp(mantissas + 8 * (exponents > 0), np.maximum(exponents, 1) - 10)
    halfway, size = (values[:-1] + values[1:]) / 2, np.abs(floats)
    down, up = np.searchsorted(halfway, size, "left"), np.searchsorted(halfway, size, "right")
    codes: Array = np.where(down % 2, up, down) | (floats < 0) << 7
    return codes.astype(np.uint8)


def _encoded(floats: Array, recipe: str) -> Array:
    """The code of each quotient. An int4 is stored with 8 added to it."""
    if recipe == "fp8":
        return _e4m3(floats)
    most, offset = (127, 0) if recipe == "int8" else (7, 8)
    codes: Array = np.rint(np.nan_to_num(floats).clip(-most - 1, most)).astype(np.int8) + np.int8(offset)
    return codes.view(np.uint8)


def _signed(bits: Array) -> Array:
    return bits.view(f"<i{bits.itemsize}")


def _peaks(bits: Array, dtype: str) -> Array:
    """The bits of each row's largest magnitude. Without their signs, floats compare as integers do."""
    magnitudes = (bits & np.iinfo(bits.dtype).max >> 1).reshape(-1)
    # For int4's short rows this takes half the time of a maximum along an axis.
    peaks: Array = np.maximum.reduceat(magnitudes, np.arange(0, bits.size, bits.shape[1]))
    if peaks.max() >= _INFINITY[dtype]:
        raise NotFinite
    return peaks


def _is_usual(bits: Array, scales: Array) -> bool:
    """Whether the shared lookup tables are exact for these bf16 weights and scales.

    A negative quotient keeps its sign in e4m3 unless it is zero in bf16, a case that the tables cannot tell apart.
    """
    in_range = int(scales.min()) in _USUAL_SCALES and int(scales.max()) in _USUAL_SCALES
    return in_range and int(_signed(bits).min()) + 0x8000 > _TINY


def _look_up(bits: Array, scales: Array, codes: Array, recipe: str) -> None:
    """Quantizes bf16 weights into `codes` by table lookup.

    A scale's exponent only shifts its table, so one table for each of the 128 mantissas serves every scale.
    """
    tables = _tables_by_mantissa(recipe)
    wide = scales.astype(np.intp)[:, None]
    starts = (wide & 0x7F) * _TABLE_STRIDE + _ONE - (wide & 0x7F80)
    step = max(1, _TILE_VALUES // bits.shape[1])
    room = np.empty((step, bits.shape[1]), np.intp)
    for row in range(0, len(bits), step):
        tile = slice(row, row + step)
        places = room[: len(bits) - row]
        np.add(bits[tile], starts[tile], out=places)
        tables.take(places, out=codes[tile], mode="wrap")


def _divide(bits: Array, dtype: str, scales: Array, codes: Array, recipe: str) -> None:
    dropped = 13 if dtype == "F16" else 16
    table = _codes(dtype, recipe)
    step = max(1, _TILE_VALUES // bits.shape[1])
    room = np.empty((step, bits.shape[1]), np.uint32)
    for row in range(0, len(bits), step):
        tile = slice(row, row + step)
        work = room[: len(bits) - row]
        np.divide(_widen(bits[tile], dtype, work), scales[tile, None], out=work.view(np.float32))
        if dtype == "F32" and recipe != "fp8":
            # The leading bits of a float32 do not tell its nearest integer.
            codes[tile] = _encoded(work.view(np.float32), recipe)
            continue
        if dtype == "F32":
            # The dropped bits stick to the last kept one, so that only a true tie is rounded as one.
            work |= (work & 0xFFFF) + 0xFFFF
        else:
            # The quotient of two 16-bit floats is a tie only where it underflows, and then it rounds down to zero.
            work += (1 << dropped - 1) - 1
        work >>= dropped
        table.take(work, out=codes[tile], mode="wrap")


def _widen(bits: Array, dtype: str, work: Array) -> Array:
    if dtype == "F32":
        return bits.view(np.float32)
    np.copyto(_signed(work), _signed(bits))
    floats = work.view(np.float32)
    if dtype == "BF16":
        work <<= 16
    else:
        work <<= 13
        work &= 0x8FFFFFFF
        floats *= np.float32(2.0**112)
    return floats


@cache
def _codes(dtype: str, recipe: str) -> Array:
    """A table from the leading bits of a float32 quotient to its code."""
    dropped = 13 if dtype == "F16" else 16
    quotients = (np.arange(1 << 32 - dropped, dtype=np.uint32) << dropped).view(np.float32)
    with np.errstate(all="ignore"):
        # -0.0 loses its sign, as it does when llmcompressor adds the zero point.
        return _encoded(_floats(_rounded(quotients, dtype), dtype), recipe)


@cache
def _tables_by_mantissa(recipe: str) -> Array:
    """A table for each bf16 scale in [1, 2), with the code of every bf16 weight.

    The tables take 8 MiB, however many scales a model has.
    """
    scales = _floats(np.arange(_ONE, _ONE + 128, dtype=np.uint16), "BF16")
    # Weights below 2^-11 become zero, and those from 2^10 up saturate.
    low, high = _ONE - 11 * 128, _ONE + 10 * 128
    tables = np.zeros((128, _TABLE_STRIDE), np.uint8)
    for sign in (0, 0x8000):
        weights = np.broadcast_to(np.arange(sign + low, sign + high, dtype=np.uint16), (128, high - low))
        codes = np.empty(weights.shape, np.uint8)
        _divide(weights, "BF16", scales, codes, recipe)
        tables[:, sign : sign + low] = codes[:, :1]
        tables[:, sign + low : sign + high] = codes
        tables[:, sign + high : sign + 0x8000] = codes[:, -1:]
    return tables.reshape(-1)
