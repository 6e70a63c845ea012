"""Counts tokens with each model's own tokenizer."""

import asyncio
import hashlib
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

from reconciler.backends.addresses import Target
from reconciler.faults import Fault
from reconciler.gateway.errors import Refusal
from reconciler.gateway.routing.upstream import Upstream
from reconciler.prompts import starts_with_bos
from reconciler.prompts.body import Turn
from reconciler.prompts.reshaping import shapes
from reconciler.prompts.tokenizer import TOKENIZER_FILE, Tokenizer
from reconciler.store.reading import read_file

RETRY_SECONDS = 30
LOAD_SECONDS = 0.5
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Counted:
    count: int


class Counting:
    """Counts tokens in the gateway if the artifact has a tokenizer.json, and otherwise asks the model's server."""

    def __init__(self, upstream: Upstream, artifact_uri: Callable[[str], str], in_use: Callable[[], set[str]]) -> None:
        self._upstream, self._artifact_uri, self._in_use = upstream, artifact_uri, in_use
        self._loading: dict[str, asyncio.Task[Tokenizer | None]] = {}
        # Fine-tunes of one model share a tokenizer, which can weigh 100 MB.
        self._by_content: WeakValueDictionary[bytes, Tokenizer] = WeakValueDictionary()

    async def text(self, target: Target, text: str) -> int:
        """Counts a text's tokens.

        The server counts until the tokenizer has loaded, so no request waits for the store. While there is no server,
        it waits a moment, so that a prompt that is too long is refused before it wakes one.
        """
        key = target.promotion.plan.weights
        if key not in self._loading:
            in_use = self._in_use()
            self._loading = {other: task for other, task in self._loading.items() if other in in_use}
            self._loading[key] = asyncio.create_task(self._load(key))
        loading = self._loading[key]
        if target.url is None and not loading.done():
            await asyncio.wait([loading], timeout=LOAD_SECONDS)
        if loading.done() and (tokenizer := loading.result()):
            return await tokenizer.count(text)
        body = {"prompt": text, "add_special_tokens": not starts_with_bos(text)}
        return (await self._upstream.post(target, "/tokenize", body, _Counted)).count

    async def chat(self, target: Target, turns: list[Turn], template_fields: dict[str, Any]) -> tuple[list[Turn], int]:
        """The first shape of a chat that the model's template takes, and its tokens.

        The model's server counts them, since it is the only place where a submitter's chat template may run. A refusal
        is not remembered, since a template may refuse one conversation for what it says.
        """
        refusal = None
        for shape in shapes(turns):
            try:
                counted = await self._upstream.post(
                    target, "/tokenize", template_fields | {"messages": shape}, _Counted
                )
            except Refusal as error:
                if error.status != 400:
                    raise
                refusal = refusal or error
            else:
                return shape, counted.count
        assert refusal is not None
        raise refusal

    async def _load(self, key: str) -> Tokenizer | None:
        try:
            return await asyncio.to_thread(self._read, key)
        except Fault as fault:
            log.warning("the server counts tokens for the artifact %s for now: %s", key, fault.message)
            asyncio.get_running_loop().call_later(RETRY_SECONDS, lambda: self._loading.pop(key, None))
        except ValueError as error:
            log.warning("the server counts tokens for the artifact %s: %s", key, error)
        return None

    def _read(self, key: str) -> Tokenizer | None:
        if (data := read_file(self._artifact_uri(key), TOKENIZER_FILE)) is None:
            return None
        content = hashlib.sha256(data).digest()
        if (tokenizer := self._by_content.get(content)) is None:
            tokenizer = self._by_content[content] = Tokenizer(data)
            tokenizer.learn_common_words()
        return tokenizer
