"""The monitor's request: the least that makes a server run its model, which `/health` does not."""

import asyncio

import httpx

from reconciler.checks.client.classify import classify_request, read_scores
from reconciler.checks.client.completions import read_reply
from reconciler.checks.client.load import Request, RequestError, cause_of, exchange
from reconciler.spec.submission import Submission


async def probe(client: httpx.AsyncClient, url: str, submission: Submission, seconds: float) -> RequestError | None:
    request = Request("/v1/completions", {"model": submission.id, "prompt": "Hello", "max_tokens": 1, "n": 1}, 2**20)
    if classifies := submission.task == "classify":
        request = classify_request(submission.id, ["Hello"])
    try:
        async with asyncio.timeout(seconds):
            reply = (read_scores if classifies else read_reply)(request, await exchange(client, request, url))
    except TimeoutError:
        return RequestError("timeout", f"no reply within {seconds:g} s")
    except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
        return RequestError("unreachable", cause_of(error))
    except (httpx.HTTPError, OSError) as error:
        return RequestError("error", f"the connection broke ({cause_of(error)})")
    return reply if isinstance(reply, RequestError) else None
