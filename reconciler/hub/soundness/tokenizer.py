"""Loads a model's tokenizer files, and finds the tokens that end a reply.

Only `validate --online` does this: a large tokenizer takes more memory than the whole controller.
"""

from dataclasses import dataclass
from typing import Any

import tokenizers

from reconciler.faults import Terminal
from reconciler.hub.checkpoint import Checkpoint
from reconciler.hub.contents import CONFIG, invalid, read_object
from reconciler.sizing.catalog import catalog
from reconciler.sizing.config import text_config

TOKENIZER, TOKENIZER_CONFIG, GENERATION_CONFIG = "tokenizer.json", "tokenizer_config.json", "generation_config.json"
_MAX_BYTES = 2**27
_NAMED_TOKENS = ("bos_token", "eos_token", "unk_token", "pad_token")


@dataclass(frozen=True)
class Vocabulary:
    """`added` gives the id of each added token. Those in `special` are left out of a reply's text.

    `stops` are the tokens at which vLLM ends a reply. All three are empty for a model without a tokenizer.json.
    """

    added: dict[str, int]
    special: frozenset[str]
    stops: frozenset[str]
    warnings: tuple[str, ...]


def read_vocabulary(checkpoint: Checkpoint) -> Vocabulary:
    """Raises `Terminal` if the tokenizer would not load."""
    source, contents = checkpoint.source, checkpoint.contents
    small = [name for name in contents.companions if name.endswith(("_config.json", "_map.json", "added_tokens.json"))]
    files = {name: read_object(source, name) for name in small}
    if not isinstance(files.get(TOKENIZER_CONFIG, {}).get("tokenizer_class"), str | None):
        raise invalid(source, TOKENIZER_CONFIG, "has a tokenizer_class that is not text")
    named = {}
    for name in (TOKENIZER_CONFIG, "special_tokens_map.json"):
        for key in _NAMED_TOKENS:
            if (token := files.get(name, {}).get(key)) is not None:
                if not isinstance(text := token.get("content") if isinstance(token, dict) else token, str):
                    raise invalid(source, name, f"has a {key} that is not text")
                if name == TOKENIZER_CONFIG or "added_tokens_decoder" not in files.get(TOKENIZER_CONFIG, {}):
                    named[key] = text
    if TOKENIZER not in source.names:
        if "vocab.json" in source.names and "merges.txt" not in source.names:
            raise Terminal("NoTokenizer", f"{source.repo} has vocab.json without merges.txt. Add {TOKENIZER}.")
        return Vocabulary({}, frozenset(), frozenset(), ())
    try:
        tokenizer = tokenizers.Tokenizer.from_buffer(source.read(TOKENIZER, _MAX_BYTES))
    except ValueError as error:
        raise invalid(source, TOKENIZER, f"is no tokenizer ({str(error)[:200]})") from error

    added = tokenizer.get_added_tokens_decoder()
    ends = _ids(files.get(GENERATION_CONFIG, {**text_config(contents.config), **contents.config}).get("eos_token_id"))
    stops = {named.get("eos_token"), *map(tokenizer.id_to_token, ends)}
    ids = {token.content: id for id, token in added.items()}
    special = frozenset(token.content for token in added.values() if token.special)
    warnings = _warnings(checkpoint, files.get(TOKENIZER_CONFIG, {}), named, tokenizer)
    return Vocabulary(ids, special, frozenset(filter(None, stops)), tuple(warnings))


def _ids(value: object) -> list[int]:
    return [id for id in (value if isinstance(value, list) else [value]) if type(id) is int and 0 <= id < 2**31]


def _warnings(checkpoint: Checkpoint, config: dict[str, Any], named: dict[str, str], tokenizer: Any) -> list[str]:
    repo, shape, found = checkpoint.model.repo, checkpoint.model.shape, []
    name = config.get("tokenizer_class")
    if name and str(name).removesuffix("Fast") not in catalog().transformers.tokenizer_classes:
        found.append(f"{TOKENIZER_CONFIG} of {repo} names a tokenizer_class that transformers lacks, {str(name)[:60]}.")
    # Gemma's own class rebuilds the tokenizer around its unknown token.
    if (
        not name
        and shape
        and shape.details
        and shape.details.model_type.startswith("gemma")
        and tokenizer.token_to_id("<unk>") is None
    ):
        found.append(f"{repo} names no tokenizer_class, and its family's does not suit it. Save the tokenizer again.")
    # Published models have spare tokens past their embeddings, but none that every prompt or reply holds.
    rows = shape.details.vocabulary if shape and shape.details else 0
    ids = {named[key]: tokenizer.token_to_id(named[key]) for key in ("bos_token", "eos_token") if key in named}
    size = tokenizer.get_vocab_size(with_added_tokens=False)
    if rows and (size > rows or any(id is None or id >= rows for id in ids.values())):
        found.append(
            f"the tokenizer of {repo} has tokens beyond the vocab_size of {rows} in {CONFIG}, and a request with one "
            "fails. Call resize_token_embeddings() after adding tokens, or restore the model's own tokenizer."
        )
    return found
