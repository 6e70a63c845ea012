"""`chat` and `prompt`."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from reconciler.cli.authoring.completion import submission_ids
from reconciler.cli.context import Branch, Repo
from reconciler.cli.serving.gateway import needing_gateway_extra
from reconciler.faults import CannotRun

if TYPE_CHECKING:
    import httpx2

    from reconciler.prompts.body import Chat

app = typer.Typer()
Id = Annotated[str, typer.Argument(metavar="ID", autocompletion=submission_ids, help="A submission's id.")]
ConversationFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="JSON with bot_name, user_name, memory, prompt and messages.")
]
_SAMPLE = b"""{"bot_name": "Mara", "user_name": "Tom", "memory": "Mara keeps a lighthouse.", "prompt": "A storm nears.",
"messages": [{"role": "user", "content": "Hello!"}, {"role": "assistant", "content": "Come in, quickly."},
{"role": "user", "content": "Will the boats get home?"}]}"""


@app.command()
def prompt(ctx: typer.Context, id: Id, conversation: ConversationFile = None) -> None:
    """Print the prompt that a submission makes of a conversation. It reads the work tree."""
    from reconciler.cli.serving.preview import preview

    with needing_gateway_extra():
        text = preview(ctx.obj.directory, id, _read(conversation, _SAMPLE))
    print(text, end="\n" if sys.stdout.isatty() else "")


@app.command()
def chat(
    ctx: typer.Context,
    id: Id,
    conversation: ConversationFile = None,
    url: Annotated[
        str | None,
        typer.Option("--url", metavar="URL", help="A running gateway, whose key is in $RECONCILER_API_KEY."),
    ] = None,
    repo: Repo = None,
    branch: Branch = None,
) -> None:
    """Talk to a deployed submission, a message a line. Ctrl-D ends."""
    import os

    import httpx2

    from reconciler.prompts.body import ChatMessage

    history = _read(conversation, b'{"messages": []}')
    key, is_remote = os.environ.get("RECONCILER_API_KEY", "").strip(), url is not None
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        if url is None:
            from reconciler.cli.fleet import find_last_state_dir

            with needing_gateway_extra():
                from reconciler.gateway.app import serving_in_thread
                from reconciler.gateway.guard import Limits
                from reconciler.gateway.routing.table import RouteTable
            directory = stack.enter_context(closing(RouteTable(find_last_state_dir(ctx.obj, repo), branch)))
            url = stack.enter_context(serving_in_thread(directory, Limits()))
        try:
            headers = {b"Authorization": f"Bearer {key}".encode()} if key else {}
            base = url.rstrip("/").removesuffix("/v1")
            # The gateway limits how long a request takes, and may hold one for minutes while its model wakes.
            timeout = httpx2.Timeout(130, read=None)
            client = httpx2.Client(base_url=base, headers=headers, timeout=timeout, trust_env=is_remote)
            stack.enter_context(client)
            _check(card := client.get("/v1/models/" + _quoted(id), timeout=130))
            with suppress(ValueError, AttributeError):
                if card.json().get("asleep"):
                    print(f"{id} is asleep. The first message wakes it, which may take minutes.", file=sys.stderr)
            for line in _lines(history.user_name or "You"):
                history.messages.append(ChatMessage("user", line))
                history.messages.append(ChatMessage("assistant", _print_reply(client, id, history)))
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise CannotRun(f"cannot talk to the gateway at {url}: {error}") from None


def _quoted(id: str) -> str:
    from urllib.parse import quote

    return quote(id, safe="", errors="replace")


def _read(path: Path | None, default: bytes) -> "Chat":
    from reconciler.prompts.files import read_conversation
    from reconciler.spec.fleet import printable

    try:
        chat, ignored = read_conversation(path.read_bytes() if path else default)
    except ValueError as error:
        shape = '{"messages": [{"role": "user", "content": "Hi"}]}'
        raise CannotRun(f"{path} is no conversation: {error}. The least one is {shape}") from None
    if ignored:
        print(printable(f"warning: {path} has keys that are ignored: {', '.join(ignored)[:200]}"), file=sys.stderr)
    return chat


def _lines(name: str) -> Iterator[str]:
    with suppress(EOFError):
        while True:
            if line := input(f"{name}: " if sys.stdin.isatty() else "").strip():
                yield line.encode(errors="replace").decode()


def _print_reply(client: "httpx2.Client", id: str, history: "Chat") -> str:
    import json

    from reconciler.checks.client.completions import gateway_request, streamed
    from reconciler.checks.client.sse import EventParser
    from reconciler.spec.fleet import printable

    request, reply = streamed(gateway_request(id, history), include_usage=False), ""
    with client.stream("POST", request.path, json=request.body) as response:
        _check(response)
        if sys.stdout.isatty():
            print(f"{history.bot_name or id}: ", end="", flush=True)
        parser = EventParser()
        for received in response.iter_bytes():
            for chunk in (json.loads(data) for data in parser.feed(received) if data.startswith(b"{")):
                if "error" in chunk:
                    raise CannotRun(chunk["error"]["message"])
                piece = "".join(choice["delta"].get("content") or "" for choice in chunk["choices"])
                piece = piece if reply else piece.lstrip()
                print("\n".join(map(printable, piece.split("\n"))), end="", flush=True)
                reply += piece
    print()
    return reply


def _check(response: "httpx2.Response") -> None:
    if not response.is_success:
        response.read()
        try:
            raise CannotRun(response.json()["error"]["message"])
        except (ValueError, KeyError, TypeError):
            raise CannotRun(f"{response.url} answers HTTP {response.status_code}; is it a gateway?") from None
