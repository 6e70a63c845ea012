"""Generates replies with a submission's formatter, context window, sampling parameters and best-of."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import TypeVar

from msgspec import structs

from reconciler.backends.addresses import Target
from reconciler.gateway.access import Access
from reconciler.gateway.api.admission import require_task
from reconciler.gateway.api.bodies import Json
from reconciler.gateway.api.choices import Choice, Completion, Usage
from reconciler.gateway.api.options import TEMPLATE_FIELDS, Options
from reconciler.gateway.api.rewards import rewards
from reconciler.gateway.api.sampling import Sampling
from reconciler.gateway.api.window import Window
from reconciler.gateway.errors import Refusal
from reconciler.gateway.metrics import Metrics
from reconciler.gateway.routing.counting import Counting
from reconciler.gateway.routing.dispatch import Dispatcher
from reconciler.gateway.routing.table import RouteTable
from reconciler.gateway.routing.upstream import Upstream, server_failed
from reconciler.prompts import starts_with_bos
from reconciler.prompts.body import Chat
from reconciler.prompts.truncation import DoesNotFit

REWARD_SECONDS = 10
_CHAT, _TEXT = "/v1/chat/completions", "/v1/completions"
T = TypeVar("T")
Prompt = Chat | str | list[int]
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Question:
    """A request for a reply to a conversation, a raw prompt or token ids."""

    prompt: Prompt
    access: Access
    sampling: Sampling = field(default_factory=Sampling)
    options: Options = field(default_factory=Options)


class Replier:
    """Sends requests to the workload of a submission. Every failure is raised as a `Refusal`."""

    def __init__(self, table: RouteTable, upstream: Upstream, dispatcher: Dispatcher, metrics: Metrics) -> None:
        self.table, self.upstream, self.dispatcher, self._metrics = table, upstream, dispatcher, metrics
        self.counting = Counting(
            upstream, table.artifact_uri, lambda: {target.promotion.plan.weights for target in table.targets.values()}
        )
        self._unjudged: set[str] = set()

    async def routed(self, id: str, access: Access, work: Callable[[Target], Awaitable[T]]) -> T:
        """Has the dispatcher run `work`, and notes in `access` which revision it ran on last."""

        async def attempt(target: Target) -> T:
            access.revision, access.truncated_tokens = target.promotion.gate_revision, 0
            try:
                return await work(target)
            except DoesNotFit as error:
                raise Refusal(400, "context_length_exceeded", f'For "{id}", {error}.') from None

        return await self.dispatcher.run(id, access.clock, attempt)

    async def reply(self, target: Target, question: Question) -> Completion:
        """Generates a whole response. With best-of, it holds only the best candidates, best first."""
        path, body = await self._request(target, question)
        wanted, wants_logprobs = question.sampling.replies, "logprobs" in body
        choosing = body["n"] > wanted
        if choosing:  # even with a reward model, as a fallback if that model fails
            body.setdefault("logprobs", True if path == _CHAT else 0)
        completion = await self.upstream.post(target, path, body, Completion)
        self._received(target, question.access, completion)
        if len(choices := completion.choices) != body["n"]:
            raise server_failed(target, f"it gave {len(choices)} replies where {body['n']} were asked for")
        if choosing:
            scores = await self._scores(target, question, choices)
            choices = [choices[i] for i in sorted(range(len(choices)), key=lambda i: -scores[i])]
        best = [
            structs.replace(each, index=index, logprobs=each.logprobs if wants_logprobs else None)
            for index, each in enumerate(choices[:wanted])
        ]
        return Completion(best, completion.usage)

    async def stream(self, target: Target, question: Question) -> AsyncGenerator[list[Completion], None]:
        """Streams a response. With best-of it comes as one chunk, since the best is known only when all have ended."""
        if question.sampling.fields(target.submission.generation_params)["n"] > question.sampling.replies:
            yield [_as_chunk(await self.reply(target, question))]
            return
        path, body = await self._request(target, question)
        body |= {"stream": True, "stream_options": {"include_usage": True}}
        pieces, is_counted = 0, False
        try:
            async with aclosing(self.upstream.events(target, path, body, Completion)) as batches:
                async for batch in batches:
                    for chunk in batch:
                        self._received(target, question.access, chunk)
                        pieces, is_counted = pieces + len(chunk.choices), is_counted or chunk.usage is not None
                    yield batch
        finally:
            # Only a stream's end has its usage. A client that leaves before has had about a token in each piece.
            if not is_counted and pieces:
                self.count(question.access, Usage(0, pieces))

    def count(self, access: Access, usage: Usage | None) -> None:
        """Adds a server's usage to the request's and to the metrics."""
        if usage:
            read, written = usage.prompt_tokens or 0, usage.completion_tokens or 0
            access.prompt_tokens += read
            access.completion_tokens += written
            self._metrics.count_tokens(access.submission, access.key.name, read, written)

    async def _request(self, target: Target, question: Question) -> tuple[str, Json]:
        submission, asked, options = target.submission, question.prompt, question.options
        require_task(submission, "generate")
        window = Window(target, self.counting, options.window)
        body = question.sampling.fields(submission.generation_params, is_structured=options.is_structured)
        if not isinstance(asked, Chat):
            body |= options.passed
            body["prompt"] = await window.text(asked) if isinstance(asked, str) else window.tokens(asked)
        elif submission.formatter:
            body |= options.for_formatter(submission, asked)
            body["prompt"] = await window.formatted(asked.conversation(), submission.formatter)
        else:
            body |= options.for_template(submission)
            body["messages"] = await window.chat(asked, {name: body[name] for name in TEMPLATE_FIELDS if name in body})
        question.access.truncated_tokens += window.cut
        if "messages" in body:
            return _CHAT, body
        # The server's tokenizer may add a token that tokenizer.json does not.
        body["truncate_prompt_tokens"] = window.limit
        body.setdefault("add_special_tokens", not (isinstance(body["prompt"], str) and starts_with_bos(body["prompt"])))
        return _TEXT, body

    async def _scores(self, target: Target, question: Question, choices: list[Choice]) -> list[float]:
        asked = question.prompt
        if (name := target.submission.reward_model) is not None and not isinstance(asked, list):
            texts = [choice.said for choice in choices]

            async def score(judge: Target) -> list[float]:
                async with asyncio.timeout(REWARD_SECONDS):
                    return await rewards(self.upstream, self.counting, judge, target.submission, asked, texts)

            try:
                # One more try finds the note of a reward model that has just gone to sleep.
                scores = await self.dispatcher.run(name, question.access.clock, score, pauses=(0,))
            except (Refusal, DoesNotFit, TimeoutError) as error:
                self._metrics.reward_failures.labels(target.id).inc()
                if target.id not in self._unjudged:
                    cause = str(error) or f"no answer in {REWARD_SECONDS} s"
                    log.warning("%s: choosing by log-probability while %s fails: %s", target.id, name, cause)
                self._unjudged.add(target.id)
            else:
                self._unjudged.discard(target.id)
                return scores
        return [choice.mean_logprob for choice in choices]

    def _received(self, target: Target, access: Access, completion: Completion) -> None:
        for choice in completion.choices:
            if choice.finish_reason in ("abort", "error"):
                raise server_failed(target, "it gave up on the reply")
        if completion.usage:
            self.count(access, completion.usage)


def _as_chunk(whole: Completion) -> Completion:
    """In a stream, each tool call says which one it is."""
    for choice in whole.choices:
        if choice.message and choice.message.tool_calls:
            choice.message.tool_calls = [call | {"index": at} for at, call in enumerate(choice.message.tool_calls)]
    return whole
