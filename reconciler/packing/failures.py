"""Turns any error that ends a pack job into a fault that fits in a container's termination message."""

import errno
import os
import tempfile
from dataclasses import replace

import msgspec

from reconciler.faults import CannotRun, Fault, Retry, Terminal

_MAX_REPORT_BYTES = 4000


def as_fault(error: Exception) -> Fault:
    if isinstance(error, Fault):
        return error
    if isinstance(error, CannotRun):
        return Terminal("CannotRun", str(error))
    # torch and safetensors report a full disk or memory only as text, inside errors of their own.
    text = str(error)
    if any(os.strerror(code) in text for code in (errno.ENOSPC, errno.EDQUOT)):
        return Retry(
            "DiskFull",
            f"The disk of the Hub cache (HF_HOME) or of {tempfile.gettempdir()} (TMPDIR) is full: {text}. "
            "Free some space, or point those at a larger disk.",
        )
    if isinstance(error, MemoryError) or os.strerror(errno.ENOMEM) in text or "out of memory" in text:
        return Retry(
            "OutOfMemory",
            "Packing ran out of memory. llmcompressor needs about twice the model's size, and streaming 200 MiB.",
        )
    return Retry(
        "PackFailed",
        f"Packing stopped at {type(error).__name__}: {' '.join(text.split())[:1000]}. "
        "If it happens again, check that transformers can load the model.",
    )


def report(fault: Fault) -> bytes:
    """Encodes a fault as JSON, cutting the middle of its message until it fits in a termination message."""
    failure = fault.failure
    while len(data := msgspec.json.encode(failure)) > _MAX_REPORT_BYTES:
        # A message starts with the cause and ends with the remedy, so both ends are kept.
        kept = len(failure.message) // 3
        failure = replace(failure, message=f"{failure.message[:kept]} ... {failure.message[-kept:]}")
    return data
