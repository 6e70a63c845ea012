"""Reads and validates the options that `check`, `eval`, `profile` and `score` have in common."""

import math
from typing import Any, TypeVar

from reconciler.faults import CannotRun

T = TypeVar("T")

_FLAGS = {
    "gates.stress.timeout_seconds": "--timeout",
    "gates.stress.concurrency": "--concurrency",
    "timeout_seconds": "--timeout",
    "max_input_tokens": "--max-input-tokens",
    "max_output_tokens": "--max-output-tokens",
    "min_score": "--min-score",
    "max_p50_seconds": "--max-p50-seconds",
    "max_p99_seconds": "--max-p99-seconds",
}


def in_flags(message: str) -> str:
    """Replaces the submission's field names in a gate's message with the command's flags."""
    for field, flag in _FLAGS.items():
        message = message.replace(field, flag)
    return message


def chosen_values(section: dict[str, Any], **options: float | None) -> dict[str, float]:
    """The options that were given, validated against the schema of the fields that they stand for."""
    from jsonschema import Draft202012Validator

    chosen = {name: value for name, value in options.items() if value is not None}
    for name, value in chosen.items():
        flag = _FLAGS.get(name, f"--{name.replace('_', '-')}")
        if error := next(Draft202012Validator(section["properties"][name]).iter_errors(value), None):
            raise CannotRun(f"{flag}: {error.message}")
        if not math.isfinite(value):
            raise CannotRun(f"{flag}: {value} is not a finite number")
    return chosen


def decode_option(flag: str, text: str, shape: type[T]) -> T:
    """Decodes the JSON that was given for `flag`."""
    import msgspec

    try:
        return msgspec.json.decode(text.encode(errors="replace"), type=shape)
    except (msgspec.DecodeError, RecursionError) as error:
        raise CannotRun(f"{flag} cannot be read: {error}. Give the JSON as it was written, or leave it out.") from None
