"""Generates replies with a submission's formatter, context window, sampling parameters and best-of."""

import asyncio
import logging
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import aclosing, contextmanager
from functools import partial
from typing import Any, TypeVar

from reconciler.backends.addresses import Route
from reconciler.gateway.api.choices import Choice, Completion
from reconciler.gateway.api.rewards import rewards
from reconciler.gateway.api.sampling import Sampling
from reconciler.gateway.errors import Refusal, Unreachable
from reconciler.gateway.metrics import Metrics
from reconciler.gateway.routing.counting import Counting
from reconciler.gateway.routing.table import RouteTable
from reconciler.gateway.routing.upstream import Upstream, server_failed
from reconciler.prompts import starts_with_bos
from reconciler.prompts.body import Chat
from reconciler.prompts.truncation import DoesNotFit, fit_chat, fit_prompt, fit_text

PAUSE_SECONDS = (0, 0.1, 0.4, 1)
REWARD_SECONDS = 10
_CHAT, _TEXT = "/v1/chat/completions", "/v1/completions"
T = TypeVar("T")
log = logging.getLogger(__name__)


class Replier:
    """Sends requests to the workload of a submission.

    `asked` is a conversation or a raw prompt. Every failure is raised as a `Refusal`.
    """

    def __init__(self, table: RouteTable, metrics: Metrics, max_per_model: int) -> None:
        self.table, self.upstream = table, Upstream()
        self.counting = Counting(
            self.upstream,
            table.artifact_uri,
            lambda: {route.promotion.plan.artifact for route in table.routes.values()},
        )
        self._metrics, self._max_per_model = metrics, max_per_model
        self._in_flight: Counter[str] = Counter()
        self._unjudged: set[str] = set()

    @contextmanager
    def admitted(self, id: str) -> Iterator[None]:
        """Takes one of a model's request slots, or refuses with 429, so that a slow model cannot starve the others."""
        if self._in_flight[id] >= self._max_per_model:
            raise Refusal(429, "too_many_requests", f'"{id}" has {self._max_per_model} requests already. Try again.')
        self._in_flight[id] += 1
        try:
            with self._metrics.in_flight.labels(id).track_inprogress():
                yield
        finally:
            self._in_flight[id] -= 1

    async def routed(self, id: str, work: Callable[[Route], Awaitable[T]]) -> T:
        """Runs `work` on the submission's route, and retries on a refreshed route if the workload is unreachable.

        All of `work` is repeated, since a newly promoted revision may format the prompt differently.
        """
        for pause in PAUSE_SECONDS:
            try:
                return await work(self.table.route(id))
            except Unreachable:
                self._metrics.retries.labels(id).inc()
            await asyncio.sleep(pause)
            await asyncio.to_thread(self.table.refresh, id)
        return await work(self.table.route(id))

    async def reply(self, route: Route, asked: Chat | str, sampling: Sampling | None = None) -> Completion:
        """Generates a whole response. With best-of, it holds only the best candidates, best first."""
        sampling = sampling or Sampling()
        path, body = await self._request(route, asked, sampling)
        choosing = body["n"] > sampling.replies
        if choosing:  # even with a reward model, as a fallback if that model fails
            body["logprobs"] = True if path == _CHAT else 0
        completion = self._counted(route, await self.upstream.post(route, path, body, Completion))
        if len(choices := completion.choices) != body["n"]:
            raise server_failed(route, f"it gave {len(choices)} replies where {body['n']} were asked for")
        if choosing:
            scores = await self._scores(route, asked, choices)
            choices = [choices[i] for i in sorted(range(len(choices)), key=lambda i: -scores[i])]
        best = enumerate(choices[: sampling.replies])
        return Completion(
            [Choice(i, each.said, finish_reason=each.finish_reason) for i, each in best], completion.usage
        )

    async def stream(self, route: Route, asked: Chat | str, sampling: Sampling) -> AsyncGenerator[Completion, None]:
        """Streams a response. With best-of it comes as one chunk, since the best is known only when all have ended."""
        if sampling.fields(route.submission.generation_params)["n"] > sampling.replies:
            yield await self.reply(route, asked, sampling)
            return
        path, body = await self._request(route, asked, sampling)
        body |= {"stream": True, "stream_options": {"include_usage": True}}
        async with aclosing(self.upstream.events(route, path, body, Completion)) as chunks:
            async for chunk in chunks:
                yield self._counted(route, chunk)

    async def _request(self, route: Route, asked: Chat | str, sampling: Sampling) -> tuple[str, dict[str, Any]]:
        submission, count = route.submission, partial(self.counting.text, route)
        if submission.task != "generate":
            raise Refusal(400, "wrong_task", f'"{route.id}" is a classifier. Send its input to /classify.', "model")
        limit = submission.generation_params.max_input_tokens
        body = sampling.fields(submission.generation_params)
        try:
            if isinstance(asked, str):
                prompt = await fit_text(asked, limit, count)
            elif submission.formatter:
                prompt = await fit_prompt(asked.conversation(with_system=True), submission.formatter, limit, count)
            else:
                conversation = asked.conversation(with_system=False)
                turns = await fit_chat(conversation, asked.system, limit, partial(self.counting.chat, route))
                return _CHAT, body | {"messages": turns}
        except DoesNotFit as error:
            raise Refusal(400, "context_length_exceeded", f'For "{route.id}", {error}.') from None
        # The server's tokenizer may add a token that tokenizer.json does not.
        body["truncate_prompt_tokens"] = limit
        return _TEXT, body | {"prompt": prompt, "add_special_tokens": not starts_with_bos(prompt)}

    async def _scores(self, route: Route, asked: Chat | str, choices: list[Choice]) -> list[float]:
        if (name := route.submission.reward_model) is not None:
            texts = [choice.said for choice in choices]
            try:
                async with asyncio.timeout(REWARD_SECONDS):
                    judge = self.table.route(name)
                    scores = await rewards(self.upstream, self.counting, judge, route.submission, asked, texts)
            except (Refusal, DoesNotFit, TimeoutError) as error:
                self._metrics.reward_failures.labels(route.id).inc()
                if route.id not in self._unjudged:
                    cause = str(error) or f"no answer in {REWARD_SECONDS} s"
                    log.warning("%s: choosing by log-probability while %s fails: %s", route.id, name, cause)
                self._unjudged.add(route.id)
            else:
                self._unjudged.discard(route.id)
                return scores
        return [choice.mean_logprob for choice in choices]

    def _counted(self, route: Route, completion: Completion) -> Completion:
        if any(choice.finish_reason in ("abort", "error") for choice in completion.choices):
            raise server_failed(route, "it gave up on the reply")
        if usage := completion.usage:
            self._metrics.tokens.labels(route.id, "prompt").inc(usage.prompt_tokens)
            self._metrics.tokens.labels(route.id, "completion").inc(usage.completion_tokens)
        return completion
