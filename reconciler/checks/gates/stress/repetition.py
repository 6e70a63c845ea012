"""Tells one token repeated, the mark of broken weights, from an honest reply."""

import re

from reconciler.checks.client.completions import Candidate

_RUN = re.compile(r"(.{1,32}?)\1{2,}")
_CHARACTERS_READ = 4000
_SHARE_OF_REPLY = 0.8
_LONGER_THAN_LAUGHTER = 8


def is_repetition(candidate: Candidate, max_tokens: int) -> bool:
    # A single token can be a run of characters, such as "....".
    if max_tokens < 3:
        return False
    words = candidate.text[-_CHARACTERS_READ:].split()
    if len(words) >= 3 and len(set(words)) == 1:
        return True
    text = "".join(words)
    run = max(_RUN.finditer(text), key=lambda found: len(found[0]), default=None)
    if run is None or len(run[0]) < _SHARE_OF_REPLY * len(text):
        return False
    # "Hahaha" and "..." end by themselves.
    return candidate.cut_short or len(run[0]) // len(run[1]) >= _LONGER_THAN_LAUGHTER
