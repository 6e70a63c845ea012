"""How the views order names, write times and hide secrets."""

import re
from typing import Any

from reconciler.core.types.record import timestamp_of
from reconciler.redaction import redact

View = dict[str, Any]


def natural(name: str) -> list[str | int]:
    """A sort key by which `v2` comes before `v10`."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", name))]


def timestamp(seconds: float | None) -> str | None:
    return timestamp_of(seconds) if seconds else None


def scrubbed(value: Any) -> Any:
    """The value without secrets, and without the stray bytes of a program's output, which JSON cannot hold."""
    if isinstance(value, str):
        return redact(value).encode(errors="replace").decode()
    if isinstance(value, dict):
        return {name: scrubbed(each) for name, each in value.items()}
    return list(map(scrubbed, value)) if isinstance(value, list | tuple) else value
