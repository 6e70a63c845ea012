"""The monitor's probe: the smallest request that makes a server run its model, which `/health` does not."""

from contextlib import aclosing

from reconciler.checks.client.classify import pooling_request, read_scores
from reconciler.checks.client.completions import one_token_request, read_reply
from reconciler.checks.client.messages import RequestError
from reconciler.faults import CannotRun

_CONNECT_SECONDS = 10


async def probe(url: str, model: str, task: str, seconds: float) -> RequestError | None:
    """Probes a server over a new connection, and returns None if it replies well within `seconds`."""
    # aiohttp is slow to import, and most commands that import the monitor never probe.
    from reconciler.checks.client.session import Session

    pools = task != "generate"
    request = pooling_request(task, model, ["Hello"]) if pools else one_token_request(model, "Hello")
    try:
        async with aclosing(Session(url, timeout=seconds)) as session:
            outcome = await session.send(request, connect_timeout=min(_CONNECT_SECONDS, seconds / 2))
    except CannotRun as error:
        return RequestError("unreachable", str(error))
    reply = read_scores(request, outcome) if pools else read_reply(request, outcome)
    if not isinstance(reply, RequestError):
        return None
    return RequestError("timeout", f"no reply within {seconds:g} s") if reply.kind == "timeout" else reply
