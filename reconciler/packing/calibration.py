"""Reads the calibration text, from which GPTQ learns which weights matter."""

import hashlib
from pathlib import Path

from reconciler.faults import CannotRun, Terminal
from reconciler.store import is_s3

MIN_CHARACTERS = 8000
MAX_BYTES = 16 * 2**20
MAX_PASSAGES = 512

_WANTED = "Give a plain UTF-8 file of text like the model's traffic"


def read_calibration(url: str, sha256: str | None) -> tuple[str, str]:
    """Reads the text at a path or an s3:// URL, and returns it with its SHA-256, which must match a given `sha256`."""
    data = _read(url, MAX_BYTES + 1)
    subject = f"The calibration text {url}"
    if len(data) > MAX_BYTES:
        raise Terminal(
            "CalibrationTooLarge", f"{subject} is over {MAX_BYTES // 2**20} MiB. Give a sample of it: 4 MiB is enough."
        )
    digest = hashlib.sha256(data).hexdigest()
    if sha256 is not None and sha256.lower() != digest:
        raise Terminal(
            "CalibrationChanged",
            f"{subject} has the SHA-256 {digest}, not {sha256}. Put the old file back, or give the new SHA-256.",
        )
    try:
        text = data.decode().removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        raise Terminal("CalibrationNotText", f"{subject} is not UTF-8 (at byte {error.start}). {_WANTED}.") from None
    # English in UTF-16 is valid UTF-8 too.
    if "\0" in text:
        raise Terminal("CalibrationNotText", f"{subject} holds NUL bytes, so it is binary or UTF-16. {_WANTED}.")
    if (length := len(" ".join(text.split()))) < MIN_CHARACTERS:
        cause = f"has only {length:,} characters" if length else "is empty"
        raise Terminal("CalibrationTooShort", f"{subject} {cause}. {_WANTED}, {MIN_CHARACTERS:,} characters or more.")
    return text, digest


def passages(text: str, length: int) -> list[str]:
    """Splits the text into passages of at most `length` characters. A long text is sampled evenly from end to end."""
    pieces = [piece for start in range(0, len(text), length) if (piece := text[start : start + length]).strip()]
    count = min(len(pieces), MAX_PASSAGES)
    return [pieces[number * len(pieces) // count] for number in range(count)]


def _read(url: str, size: int) -> bytes:
    missing = f"There is no calibration text at {url}. Put the file there, or correct its name."
    if is_s3(url):
        # boto3 is slow to import.
        from reconciler.store.s3.download import read_start

        if (data := read_start(url, size)) is None:
            raise Terminal("CalibrationMissing", missing)
        return data
    if not url or "://" in url:
        raise CannotRun(f"Cannot read calibration text from {url!r}. Give the path of a file, or s3://bucket/key.")
    try:
        with Path(url).expanduser().open("rb") as file:
            return file.read(size)
    except (FileNotFoundError, NotADirectoryError):
        raise Terminal("CalibrationMissing", missing) from None
    except OSError as error:
        raise Terminal(
            "CalibrationUnreadable",
            f"Cannot read the calibration text {url}: {error.strerror}. Name a file that the pack job may read.",
        ) from None
