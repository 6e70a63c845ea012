"""Finds the tokens that an adapter's tokenizer adds to its base's. The server has only the base's tokenizer."""

import json
import re
from contextlib import suppress

from reconciler.hub.adapters.config import MERGE, unsupported
from reconciler.hub.contents import read_object
from reconciler.hub.source import Source

_TOKENIZER, _TOKENIZER_CONFIG, _ADDED = "tokenizer.json", "tokenizer_config.json", "added_tokens.json"
# The added tokens stand before the vocabulary, so the start of the file is mostly enough.
_READ_BYTES = (2**17, 2**22, 2**27)
_LIST = re.compile(r'"added_tokens"\s*:\s*(?=\[)')


def added_tokens(source: Source) -> frozenset[str]:
    if _TOKENIZER not in source.names:
        return frozenset(read_object(source, _ADDED) if _ADDED in source.names else ())
    for limit in _READ_BYTES:
        text = (data := source.read(_TOKENIZER, limit)).decode(errors="replace")
        if found := _LIST.search(text):
            with suppress(ValueError, RecursionError):
                return frozenset(map(_content, json.JSONDecoder().raw_decode(text, found.end())[0]))
        if len(data) < limit:
            break
    return frozenset()


def check_tokens(adapter: Source, base: Source, of_base: frozenset[str]) -> None:
    """Raises `Terminal` if the adapter was trained with a token that the base lacks. Padding is in no prompt."""
    new = added_tokens(adapter) - of_base
    if new and _TOKENIZER_CONFIG in adapter.names:
        new -= {_content(read_object(adapter, _TOKENIZER_CONFIG).get("pad_token"))}
    if not new or _TOKENIZER not in base.names:
        return
    # A token of the base's ordinary vocabulary is listed as added once it is given a role.
    text = base.read(_TOKENIZER, _READ_BYTES[-1]).decode(errors="replace")
    for token in sorted(new):
        if not any(json.dumps(token, ensure_ascii=escaped) in text for escaped in (False, True)):
            problem = f"adds tokens such as {token[:60]!r} to those of {base.repo}, whose tokenizer vLLM would use."
            raise unsupported(adapter.repo, f"{problem} {MERGE}")


def _content(token: object) -> str:
    return str(token.get("content") if isinstance(token, dict) else token)
