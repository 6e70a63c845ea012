"""The header of a safetensors file: which tensors it holds, and how long the file must be."""

from dataclasses import dataclass

import msgspec

from reconciler.faults import Terminal
from reconciler.hub.source import LFS_POINTER, Source, corrupt, lfs_pointer
from reconciler.sizing.layers import Tensor

_USUAL_HEADER_BYTES = 2**17
_MAX_HEADER_BYTES = 100_000_000  # The format's own limit.
_BITS = {
    dtype: bits
    for bits, dtypes in {
        4: "F4",
        6: "F6_E2M3 F6_E3M2",
        8: "BOOL U8 I8 F8_E4M3 F8_E5M2 F8_E8M0 F8_E4M3FNUZ F8_E5M2FNUZ",
        16: "U16 I16 F16 BF16",
        32: "U32 I32 F32",
        64: "U64 I64 F64 C64",
    }.items()
    for dtype in dtypes.split()
}


@dataclass(frozen=True)
class Header:
    """A parsed safetensors header. The tensors' offsets count from `data_start`."""

    tensors: dict[str, Tensor]
    data_start: int

    @property
    def file_size(self) -> int:
        return self.data_start + max((tensor.data_offsets[1] for tensor in self.tensors.values()), default=0)


def read_header(source: Source, name: str) -> Header:
    """Reads a shard's header, and checks that its tensors fill the file exactly."""
    data = source.read(name, _USUAL_HEADER_BYTES)
    if data.startswith(LFS_POINTER):
        raise lfs_pointer("CorruptWeights", source.repo, name)
    end = 8 + int.from_bytes(data[:8], "little")
    if end > _MAX_HEADER_BYTES:
        raise _corrupt(source, name, "is not a safetensors file")
    if end > len(data):
        data = source.read(name, end)
    if end > len(data):
        raise _corrupt(source, name, "is truncated: it ends inside its header")
    try:
        entries = msgspec.json.decode(data[8:end], type=dict[str, msgspec.Raw])
        entries.pop("__metadata__", None)
        header = Header({key: msgspec.json.decode(raw, type=Tensor) for key, raw in entries.items()}, end)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise _corrupt(source, name, f"is not a safetensors file ({error})") from error
    if mismatch := _header_problem(header):
        raise _corrupt(source, name, f"has a false header: {mismatch}")
    if (size := source.size(name)) is not None and size != header.file_size:
        problem = "is truncated" if size < header.file_size else "is too long"
        raise _corrupt(source, name, f"{problem}: it has {size:,} bytes and should have {header.file_size:,}")
    return header


def _header_problem(header: Header) -> str | None:
    end = 0
    for key, tensor in sorted(header.tensors.items(), key=lambda item: item[1].data_offsets):
        name, start = repr(key[:200]), tensor.data_offsets[0]
        if tensor.dtype not in _BITS:
            return f"{name} has the unknown dtype {tensor.dtype[:20]!r}"
        if min(tensor.shape, default=0) < 0 or tensor.values * _BITS[tensor.dtype] != tensor.size * 8:
            return f"{name} has {tensor.size:,} bytes, which disagrees with {tensor.dtype} {list(tensor.shape[:8])}"
        if start != end:
            return f"{name} overlaps what lies before it" if start < end else f"there is a gap before {name}"
        end = tensor.data_offsets[1]
    return None


def _corrupt(source: Source, name: str, problem: str) -> Terminal:
    return corrupt(source.repo, name, problem)
