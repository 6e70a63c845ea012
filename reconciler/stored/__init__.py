"""What the reconciler writes and must read again, by format version.

The core's types are free to change, because none of them is written as it is. `docs/records.md` has the rules.
"""


class Unreadable(ValueError):
    """Stored data that this version cannot decode. The message says why, in words that can follow a file's name."""


class NewerFormat(Unreadable):
    """A later version wrote the data, which may well be intact."""
