"""Counts tokens with a model's own tokenizer.json."""

import asyncio
import os
import re
import secrets
from collections import ChainMap
from itertools import pairwise

import tokenizers

from reconciler.prompts.rendering import starts_with_bos

TOKENIZER_FILE = "tokenizer.json"
KEPT_WORDS = 100_000
LONGEST_KEPT_WORD = 48
# Less new text than this is counted inline, which is faster than handing it to a thread.
INLINE_CHARACTERS = 4000
_LONE_SPACE = re.compile(r" (?<=\S )(?=\S)")
_PROBE = "Of the it's 's 12 345, a.\n\nB: (c) -- d  e\n f \ng ? 7 \u00e9 \u0301x \u6f22 \u5b57\u3002 \U0001f680 a/ /b "

# Each call has one text, and waking the library's threads for it costs more than the work.
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")


class Tokenizer:
    """A token counter that caches the count of each word.

    Without the cache, tokenizing a long conversation would cost more than the rest of a request.
    """

    def __init__(self, data: bytes) -> None:
        """Raises ValueError if `data` is not a tokenizer.json."""
        self._tokenizer = tokenizers.Tokenizer.from_buffer(data)
        # Many files carry the settings of their training run, which would falsify every count.
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._words: dict[str, int] = {}
        self.counts_by_word = self._splits_at_spaces()
        # Many words are counted in one call, separated by this token, which occurs in no text.
        self._gap = f"<{secrets.token_hex(8)}>"
        self._tokenizer.add_special_tokens([self._gap])

    def learn_common_words(self) -> None:
        """Warms the cache, so that the first requests are fast too.

        It takes the words from the start of the vocabulary, which is ordered by frequency.
        """
        if self.counts_by_word:
            ids = range(min(self._tokenizer.get_vocab_size(), KEPT_WORDS // 2))
            words = [text for text in self._tokenizer.decode_batch([[id] for id in ids]) if re.fullmatch(r" \w+", text)]
            self._words |= zip((word[1:] for word in words), self._sizes(words), strict=True)

    def size(self, text: str, add_special_tokens: bool) -> int:
        """The number of tokens in `text`, without the cache."""
        # Only this method skips computing offsets, which are half of the cost.
        return len(self._tokenizer.encode_batch_fast([text], add_special_tokens=add_special_tokens)[0])

    async def count(self, text: str) -> int:
        """The number of tokens in `text`, as `size` would give it. Special tokens count unless the text has a BOS."""
        add_special_tokens = not starts_with_bos(text)
        if not self.counts_by_word:
            return await asyncio.to_thread(self.size, text, add_special_tokens)
        first, *words = _LONE_SPACE.split(text)
        if len(self._words) > KEPT_WORDS:
            self._words = {}
        known = self._words
        new = list(set(words).difference(known))

        def tokenize() -> tuple[int, list[int]]:
            return self.size(first, add_special_tokens), self._sizes([f" {word}" for word in new])

        is_little = len(first) + sum(map(len, new)) < INLINE_CHARACTERS
        opening, sizes = tokenize() if is_little else await asyncio.to_thread(tokenize)
        long: dict[str, int] = {}
        for word, size in zip(new, sizes, strict=True):
            (known if len(word) <= LONGEST_KEPT_WORD else long)[word] = size
        return opening + sum(map((ChainMap(known, long) if long else known).__getitem__, words))

    def _sizes(self, texts: list[str]) -> list[int]:
        joined, gap = "".join(text + self._gap for text in texts), self._tokenizer.token_to_id(self._gap)
        [encoding] = self._tokenizer.encode_batch_fast([joined], add_special_tokens=False)
        ends = [place for place, token in enumerate(encoding.ids) if token == gap]
        return [end - before - 1 for before, end in pairwise([-1, *ends])]

    def _splits_at_spaces(self) -> bool:
        """Whether no token spans a single space, so that the counts of words add up."""
        normalizer, splitter = self._tokenizer.normalizer, self._tokenizer.pre_tokenizer
        if splitter is None or not (normalizer is None or isinstance(normalizer, tokenizers.normalizers.NFC)):
            return False
        for token in self._tokenizer.get_added_tokens_decoder().values():
            if token.lstrip or token.rstrip or (" " in token.content and not re.fullmatch(" {2,}", token.content)):
                return False

        def pieces(text: str) -> list[str]:
            return [piece for piece, _ in splitter.pre_tokenize_str(text)]

        first, *words = _LONE_SPACE.split(_PROBE)
        return pieces(_PROBE) == pieces(first) + [piece for word in words for piece in pieces(f" {word}")]
