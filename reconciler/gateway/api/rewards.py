"""Scores candidates with a reward model."""

import asyncio
from dataclasses import dataclass, replace
from functools import cache, partial

from reconciler.backends.addresses import Target
from reconciler.gateway.routing.counting import Counting
from reconciler.gateway.routing.upstream import Upstream, server_failed
from reconciler.prompts import Message, starts_with_bos
from reconciler.prompts.body import Chat
from reconciler.prompts.truncation import fit_prompt, fit_text
from reconciler.spec.defaults import schema
from reconciler.spec.submission import Formatter, Submission


@dataclass(frozen=True)
class _Scored:
    index: int
    probs: list[float]


@dataclass(frozen=True)
class _Scores:
    data: list[_Scored]


async def rewards(
    upstream: Upstream, counting: Counting, judge: Target, judged: Submission, asked: Chat | str, candidates: list[str]
) -> list[float]:
    """The reward model's raw score for each candidate. With several labels, the last label's score is used."""
    limit, count = judge.submission.generation_params.max_input_tokens, partial(counting.text, judge)
    if isinstance(asked, str):
        fitting = [fit_text(asked + candidate, limit, count) for candidate in candidates]
    else:
        formatter = judged.reward_formatter or judge.submission.formatter or _default_formatter()
        formatter, before = replace(formatter, response_template=""), asked.conversation()
        afters = (replace(before, messages=(*before.messages, Message("assistant", c.strip()))) for c in candidates)
        fitting = [fit_prompt(after, formatter, limit, count) for after in afters]
    texts = await asyncio.gather(*fitting)
    body = {"input": texts, "use_activation": False, "add_special_tokens": not any(map(starts_with_bos, texts))}
    scored = sorted((await upstream.post(judge, "/classify", body, _Scores)).data, key=lambda each: each.index)
    if len(scored) != len(texts) or not all(each.probs for each in scored):
        raise server_failed(judge, "it did not score every candidate")
    return [each.probs[-1] for each in scored]


@cache
def _default_formatter() -> Formatter:
    fields = schema("submission")["properties"]["reward_formatter"]["properties"]
    return Formatter(**{name: field["default"] for name, field in fields.items()})
