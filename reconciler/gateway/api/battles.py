"""The battles API: a conversation gets two anonymous replies, and then one vote."""

import asyncio
import logging
import re
import time
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from random import SystemRandom
from typing import TYPE_CHECKING, TypeVar

import msgspec
from fastapi import APIRouter, FastAPI, Request, Response

from reconciler.arena.pairing import choose_pair
from reconciler.arena.votes import Contender
from reconciler.backends.addresses import Target
from reconciler.core.arena.tracking import revision_of
from reconciler.core.types.standing import Standing
from reconciler.faults import Outage
from reconciler.gateway.access import Access
from reconciler.gateway.api.bodies import json_response, read_chat, read_object
from reconciler.gateway.api.options import read_options
from reconciler.gateway.api.replying import Question, Replier
from reconciler.gateway.errors import Asleep, Refusal
from reconciler.gateway.routing.availability import is_down
from reconciler.prompts.body import Chat

if TYPE_CHECKING:
    from reconciler.arena.database import Database

PAIRS_TRIED = 3
RATINGS_SECONDS = 30
_DELAYS = {"waking": 1, "asleep": 2, "no room": 3}
T = TypeVar("T")
_Reply = tuple[Contender, str]
log = logging.getLogger(__name__)


class BattleRunner:
    """Runs battles and stores their votes.

    Database calls get their own threads, so that a hung database stalls only battles.
    """

    def __init__(self, replier: Replier, timeout_seconds: float) -> None:
        self._replier, self._table, self._timeout_seconds = replier, replier.table, timeout_seconds
        self.threads = ThreadPoolExecutor(8, "battles")
        self._standings: Sequence[Standing] = ()
        self._rating: tuple[float, Future[None]] | None = None
        self._problem: str | None = None

    async def fight(self, chat: Chat, access: Access) -> tuple[str, dict[str, str]]:
        """Gets replies from two models, and returns the battle's id and the reply of each side.

        A model that gives no reply has not lost: another model takes its place.
        """
        fighters = {id: revision for id, revision in self._fighters().items() if access.key.may_call(id)}
        if len(fighters) < 2:
            message = f"A battle takes two models that generate text, and {'one' if fighters else 'none'} is serving."
            raise Refusal(503, "not_enough_models", message)
        await self.stored(lambda database: database.ping())  # fail before any GPU time is wasted
        self._rate()
        refusals: list[Refusal] = []
        for _ in range(PAIRS_TRIED):
            pair = choose_pair(self._readiest(fighters), self._standings, SystemRandom())
            a, b = await self._replies(pair, Question(chat, access), 0.5 if len(fighters) > 2 else 0.9)
            if not isinstance(a, Refusal) and not isinstance(b, Refusal):
                return await self._open(chat, a, b)
            for id, result in zip(pair, (a, b), strict=True):
                if isinstance(result, Refusal):
                    log.warning("%s gave no reply in a battle: %s", id, result)
                    refusals.append(result)
                    del fighters[id]
            if len(fighters) < 2:
                break
        raise _summary(refusals)

    async def stored(self, work: Callable[["Database"], T]) -> T:
        """Runs `work` on the database, off the event loop. An outage becomes a 503."""

        def run() -> T:
            with self._table.arena.database(self._table.settings) as database:
                return work(database)

        try:
            result = await asyncio.wrap_future(self.threads.submit(run))
        except Outage as outage:
            if outage.message != self._problem:
                log.warning("%s", outage.message)
            self._problem = outage.message
            raise Refusal(503, "database_unavailable", f"Try again: {outage.message}") from None
        self._problem = None
        return result

    def _fighters(self) -> dict[str, str]:
        """The arena revision of each submission that can fight.

        One that is known to be down is left out. So is one whose reward model is: it would not reply as configured.
        """
        targets = self._table.targets
        return {
            id: self._revision(target)
            for id, target in targets.items()
            if target.submission.task == "generate" and not is_down(self._table, id)
        }

    def _readiest(self, fighters: dict[str, str]) -> dict[str, str]:
        """The fighters that are awake, and only as many sleepers as make a pair, since a person is waiting.

        Sleepers for which there was no room come last. Among equals, chance decides.
        """
        targets, sleep_of = self._table.targets, self._replier.dispatcher.holder.sleep_of

        def delay(id: str) -> int:
            target = targets.get(id)
            needed = filter(None, (target, target and targets.get(target.submission.reward_model or "")))
            return max((_DELAYS[sleep.state] for each in needed if (sleep := sleep_of(each.workload))), default=0)

        delays = {id: delay(id) for id in fighters}
        chosen = [id for id in fighters if not delays[id]]
        if len(chosen) < 2:
            chosen = sorted(SystemRandom().sample(list(fighters), len(fighters)), key=delays.__getitem__)[:2]
        return {id: fighters[id] for id in chosen}

    def _revision(self, target: Target) -> str:
        reward = self._table.targets.get(target.submission.reward_model or "")
        return revision_of(target.promotion, reward.promotion if reward else None)

    async def _replies(self, pair: Sequence[str], question: Question, share: float) -> list[_Reply | Refusal]:
        """Asks both models at once.

        After the first has answered, the other gets a `share` of the request's time left, which does not run
        while it is held. The rest of the time is kept for another pair.
        """
        clock = question.access.clock
        tasks = [asyncio.ensure_future(self._reply(id, question)) for id in pair]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            end = clock.running_seconds + share * (self._timeout_seconds - clock.running_seconds)
            while not all(task.done() for task in tasks) and (left := end - clock.running_seconds) > 0:
                await asyncio.wait(tasks, timeout=max(left, 0.01))
            return [task.result() if task.done() else Refusal(504, "timeout", "It took too long.") for task in tasks]
        finally:
            for task in tasks:
                task.cancel()

    async def _reply(self, id: str, question: Question) -> _Reply | Refusal:
        # The battle's own headers must not tell which models fought.
        own = Access(key=question.access.key, submission=id, clock=question.access.clock)

        async def reply(target: Target) -> _Reply:
            contender = id, self._revision(target)
            # Leading or trailing white space would reveal which formatter was used.
            return contender, (await self._replier.reply(target, replace(question, access=own))).choices[0].said.strip()

        try:
            with self._replier.dispatcher.admitted(id):
                return await self._replier.routed(id, own, reply)
        except Refusal as refusal:
            return refusal
        finally:
            question.access.prompt_tokens += own.prompt_tokens
            question.access.completion_tokens += own.completion_tokens
            question.access.truncated_tokens = max(question.access.truncated_tokens, own.truncated_tokens)

    async def _open(self, chat: Chat, a: _Reply, b: _Reply) -> tuple[str, dict[str, str]]:
        said = msgspec.to_builtins(chat) | {"replies": {a[0][0]: a[1], b[0][0]: b[1]}}
        kept = msgspec.json.encode(said).decode() if self._table.settings.arena.store_conversations else None
        return await self.stored(lambda database: database.open_battle(a[0], b[0], kept)), {"a": a[1], "b": b[1]}

    def _rate(self) -> None:
        """Refreshes the ratings in the background if they are due, so that no battle waits for the fit.

        Until the first fit has ended, all ratings count as equally uncertain.
        """

        def rate() -> None:
            settings = self._table.settings
            unanchored = replace(settings, arena=replace(settings.arena, anchor=None))  # an anchor would seem certain
            with suppress(Outage):
                self._standings = self._table.arena.standings(unanchored, self._table.entries)

        now = time.monotonic()
        if self._rating is None or (self._rating[1].done() and now > self._rating[0] + RATINGS_SECONDS):
            self._rating = now, self.threads.submit(rate)


def _summary(refusals: Sequence[Refusal]) -> Refusal:
    """Why a battle got no two replies. The models' own messages are withheld, since they say which models fought."""
    if all(refusal.status == 429 for refusal in refusals):
        return Refusal(429, "too_many_requests", "The models are busy. Try again.")
    if asleep := [refusal for refusal in refusals if isinstance(refusal, Asleep)]:
        return Asleep(asleep[0].code, "No two models are awake. Try again.", asleep[0].retry_after)
    if any(refusal.code == "context_length_exceeded" for refusal in refusals):
        advice = "Shorten the messages, or the names in bot_name and user_name, which are never cut."
        return Refusal(400, "context_length_exceeded", f"The conversation is over a model's max_input_tokens. {advice}")
    if all(refusal.status == 400 for refusal in refusals):
        return Refusal(400, "invalid_request", "The models refuse this conversation. The gateway's log has the cause.")
    return Refusal(502, "battle_failed", "No two models replied. The gateway's log has the cause.")


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    app.state.battle_runner = battle_runner = BattleRunner(app.state.replier, app.state.limits.timeout_seconds)
    yield
    battle_runner.threads.shutdown(wait=False, cancel_futures=True)


router = APIRouter(prefix="/v1/battles", lifespan=_lifespan)


@router.post("")
async def battle(request: Request) -> Response:
    fields, access = read_object(await request.body()), request.scope["access"]
    request.app.state.keys.spend(access.key)
    chat, options = read_chat(fields), read_options(fields, is_chat=True)
    if name := next(
        (name for name in ("tools", "response_format", "logprobs", "logit_bias") if name in options.passed), None
    ):
        raise Refusal(400, "unsupported_parameter", f"A battle takes no {name}. Leave it out.", name)
    if chat.uses_tools:
        raise Refusal(400, "unsupported_parameter", "A battle takes no tool calls. Leave them out.", "messages")
    access.ignored_fields = [name for name in fields if name not in Chat.__struct_fields__]
    id, replies = await request.app.state.battle_runner.fight(chat, access)
    return json_response({"id": id, "object": "battle", "replies": replies})


@router.post("/{id}/vote")
async def vote(request: Request, id: str) -> Response:
    battle_runner: BattleRunner = request.app.state.battle_runner
    if (side := read_object(await request.body()).get("winner")) not in ("a", "b"):
        raise Refusal(400, "invalid_request", 'winner must be "a" or "b". For a tie, cast no vote.', "winner")
    result = (
        await battle_runner.stored(lambda database: database.vote(id, side))
        if re.fullmatch("[0-9a-f]{32}", id)
        else None
    )
    if result is None:
        raise Refusal(404, "battle_not_found", "There is no such battle, or it is over a day old. Start another.")
    if result.winner != side:
        raise Refusal(409, "already_voted", f"This battle has its vote already, for {result.winner}.", "winner")
    return json_response({"id": id, "object": "vote", "winner": side, "models": result.models})
