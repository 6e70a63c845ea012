"""Formats generated pieces as vLLM's JSON responses, whole or as chunks of a stream."""

import time
import uuid
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar

from reconciler.engine.api.requests import ChatRequest, Sampling
from reconciler.engine.generation import Piece
from reconciler.engine.model import Model
from reconciler.engine.parsers import Parsed
from reconciler.engine.prompts import Prompt
from reconciler.engine.scores import Position, Score

Json = dict[str, Any]


class Reply(ABC):
    """Collects the pieces generated for one request, and formats them as a response."""

    id_prefix: ClassVar[str]
    whole_object: ClassVar[str]
    chunk_object: ClassVar[str]

    def __init__(self, model: Model, name: str, request: Sampling, prompts: list[Prompt]) -> None:
        self.model, self.request, self.prompts = model, request, prompts
        self.head = {"id": f"{self.id_prefix}-{uuid.uuid4().hex}", "created": int(time.time()), "model": name}
        self.pieces: dict[int, list[Piece]] = defaultdict(list)

    def add(self, piece: Piece) -> None:
        self.pieces[piece.index].append(piece)

    def whole(self) -> Json:
        """The body of the response to a request that is not streamed."""
        choices = [_joined(pieces) for _, pieces in sorted(self.pieces.items())]
        return self.head | {"object": self.whole_object, **self._body(choices), "usage": self.usage()}

    def chunks(self, piece: Piece) -> Iterator[Json]:
        """The stream's chunks for `piece`, which must be the piece that was added last."""
        for choice in self._deltas(piece, first=len(self.pieces[piece.index]) == 1):
            yield self.head | {"object": self.chunk_object, "choices": [choice], "usage": None}

    def usage_chunk(self) -> Json:
        return self.head | {"object": self.chunk_object, "choices": [], "usage": self.usage()}

    def usage(self) -> dict[str, int]:
        read = sum(len(prompt.tokens) for prompt in self.prompts)
        written = sum(piece.tokens for pieces in self.pieces.values() for piece in pieces)
        return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}

    @abstractmethod
    def _body(self, choices: list[Piece]) -> Json: ...

    @abstractmethod
    def _deltas(self, piece: Piece, first: bool) -> Iterator[Json]: ...


class CompletionReply(Reply):
    """The response of `/v1/completions`."""

    id_prefix = "cmpl"
    whole_object = chunk_object = "text_completion"

    def __init__(self, model: Model, name: str, request: Sampling, prompts: list[Prompt]) -> None:
        super().__init__(model, name, request, prompts)
        self.offsets: dict[int, int] = defaultdict(int)

    def _body(self, choices: list[Piece]) -> Json:
        return {"choices": [self._choice(each, True) | {"prompt_logprobs": _prompt_logprobs(each)} for each in choices]}

    def _deltas(self, piece: Piece, first: bool) -> Iterator[Json]:
        yield self._choice(piece, first)

    def _choice(self, piece: Piece, first: bool) -> Json:
        prompt = self.prompts[piece.index // self.request.n]
        text = (prompt.echo if first else "") + piece.text
        if self.request.alternatives is None:
            return _ending(piece) | {"text": text, "logprobs": None}

        rows: list[tuple[str, float | None, dict[str, float] | None]] = []
        positions = piece.scores
        if first and self.request.echo:
            rows.append((self.model.decode(prompt.tokens[:1]), None, None))
            positions = (piece.prompt_scores or []) + positions
        for position in positions:
            top = {each.text: each.logprob for each in [*position.top, position.actual]}
            rows.append((position.actual.text, position.actual.logprob, top))
        logprobs: Json = {"tokens": [], "token_logprobs": [], "top_logprobs": [], "text_offset": []}
        for row in rows:
            for column, value in zip(logprobs.values(), (*row, self.offsets[piece.index]), strict=True):
                column.append(value)
            self.offsets[piece.index] += len(row[0])
        return _ending(piece) | {"text": text, "logprobs": logprobs}


class ChatReply(Reply):
    """The response of `/v1/chat/completions`."""

    id_prefix = "chatcmpl"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"
    request: ChatRequest

    def _body(self, choices: list[Piece]) -> Json:
        whole = []
        for choice in choices:
            parsed = self.prompts[0].parser.parse(choice.text, is_whole=True)
            message = {"role": self.request.reply_role} | self._said(parsed, self.prompts[0].echo + parsed.content)
            whole.append(self._ended(choice, parsed) | {"message": message})
        return {"choices": whole, "prompt_logprobs": _prompt_logprobs(choices[0])}

    def _deltas(self, piece: Piece, first: bool) -> Iterator[Json]:
        if first:
            opening = {"role": self.request.reply_role, "content": self.prompts[0].echo}
            yield {"index": piece.index, "delta": opening, "logprobs": None, "finish_reason": None}
        parser, text = self.prompts[0].parser, "".join(each.text for each in self.pieces[piece.index][:-1])
        sent, now = parser.parse(text, is_whole=False), parser.parse(text + piece.text, bool(piece.finish_reason))
        calls = [call | {"index": index} for index, call in enumerate(now.tool_calls)]
        new = Parsed(now.reasoning[len(sent.reasoning) :], now.content[len(sent.content) :], calls)
        yield self._ended(piece, new) | {"delta": self._said(new, new.content)}

    def _said(self, parsed: Parsed, content: str) -> Json:
        calls = parsed.tool_calls[: None if self.request.parallel_tool_calls else 1]
        more = {"reasoning": self.request.include_reasoning and parsed.reasoning, "tool_calls": calls}
        more = {name: value for name, value in more.items() if value}
        return {"content": content or None if more else content, **more}

    def _ended(self, piece: Piece, parsed: Parsed) -> Json:
        """A call of the one tool that the request named ends with stop, as in OpenAI's API."""
        has_chosen = parsed.tool_calls and isinstance(self.request.tool_choice, str)
        return self._choice(piece) | ({"finish_reason": "tool_calls"} if has_chosen else {})

    def _choice(self, piece: Piece) -> Json:
        content = [_token(at.actual) | {"top_logprobs": [_token(each) for each in at.top]} for at in piece.scores]
        return _ending(piece) | {"logprobs": {"content": content} if self.request.logprobs else None}


def _joined(pieces: list[Piece]) -> Piece:
    return replace(
        pieces[-1],
        text="".join(piece.text for piece in pieces),
        tokens=sum(piece.tokens for piece in pieces),
        scores=[position for piece in pieces for position in piece.scores],
        prompt_scores=pieces[0].prompt_scores,
    )


def _ending(piece: Piece) -> Json:
    return {"index": piece.index, "finish_reason": piece.finish_reason, "stop_reason": piece.stop_reason}


def _token(score: Score) -> Json:
    return {"token": score.text, "logprob": score.logprob, "bytes": list(score.text.encode())}


def _prompt_logprobs(piece: Piece) -> list[Json | None] | None:
    # Nothing predicts the first token.
    return None if piece.prompt_scores is None else [None, *map(_by_token_id, piece.prompt_scores)]


def _by_token_id(position: Position) -> Json:
    return {
        str(each.token): {"logprob": each.logprob, "rank": each.rank, "decoded_token": each.text}
        for each in [position.actual, *position.top]
    }
