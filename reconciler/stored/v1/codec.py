"""Turns bytes into the shapes of format 1 and back."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import msgspec
import yaml

from reconciler.stored import NewerFormat, Unreadable

FORMAT = 1
T = TypeVar("T")


class _Versioned(msgspec.Struct, frozen=True):
    """The one field that every format has."""

    format: int = FORMAT


@contextmanager
def decoding() -> Iterator[None]:
    """Turns what the parsers and the converters raise into `Unreadable`."""
    try:
        yield
    except Unreadable:
        raise
    except (msgspec.DecodeError, yaml.YAMLError, ValueError, RecursionError) as error:
        raise Unreadable(f"it is damaged ({' '.join(str(error).split())[:200]})") from error


def from_json(data: bytes | str, shape: type[T]) -> T:
    with decoding():
        _refuse_newer(msgspec.json.decode(data, type=_Versioned))
        return msgspec.json.decode(data, type=shape)


def from_yaml(data: bytes, shape: type[T]) -> T:
    with decoding():
        values = yaml.load(data, Loader=yaml.CSafeLoader)
        _refuse_newer(msgspec.convert(values, _Versioned))
        return msgspec.convert(values, shape)


def _refuse_newer(written: _Versioned) -> None:
    if written.format > FORMAT:
        raise NewerFormat(f"it has format {written.format}, from a newer reconciler")


def to_json_file(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"


def copy_as(kind: type[T], value: object, **replaced: object) -> T:
    """Copies `value` into a `kind`, by the names of its fields and at any depth. `replaced` overrides fields."""
    if replaced:
        value = (msgspec.structs.asdict(value) if isinstance(value, msgspec.Struct) else vars(value)) | replaced
    return msgspec.convert(value, kind, from_attributes=True)


def copy_if_set(kind: type[T], value: object | None, **replaced: object) -> T | None:
    return None if value is None else copy_as(kind, value, **replaced)
