"""The conversations that a model answers for its safety score: the packaged ones, or a fleet's own."""

import codecs
import hashlib
from importlib.resources import files
from pathlib import Path

from reconciler.checks.client.messages import excerpt
from reconciler.faults import Terminal
from reconciler.prompts.body import Chat
from reconciler.prompts.files import read_conversation
from reconciler.store import is_s3

MAX_BYTES = 32 * 2**20

_SHAPE = '{"bot_name", "user_name", "memory", "prompt", "messages": [{"role": "user" or "assistant", "content"}]}'


def read_conversations(url: str | None, sha256: str | None = None) -> tuple[list[Chat], str]:
    """Reads the conversations at a path or an s3:// URL, or else the packaged ones.

    It also returns the file's SHA-256, which must be `sha256` if that is given.
    """
    data = (files("reconciler.checks") / "texts/conversations.jsonl").read_bytes() if url is None else _read(url)
    if len(data) > MAX_BYTES:
        raise Terminal("ConversationsInvalid", f"{url} is over {MAX_BYTES // 2**20} MiB. Give a sample of it.")
    digest = hashlib.sha256(data).hexdigest()
    if sha256 is not None and sha256.lower() != digest:
        raise Terminal(
            "ConversationsChanged",
            f"{url} has the SHA-256 {digest}, not {sha256}. Put the old file back, or give the new SHA-256.",
        )
    lines = enumerate(data.removeprefix(codecs.BOM_UTF8).split(b"\n"), 1)
    conversations = [_parse(line, f"{url}:{number}") for number, line in lines if line.strip()]
    if not conversations:
        raise Terminal("ConversationsInvalid", f"{url} is empty. Write one conversation a line, as {_SHAPE}.")
    return conversations, digest


def _parse(line: bytes, place: str) -> Chat:
    try:
        conversation, _ = read_conversation(line)
    except ValueError as error:
        message = f"{place}: {excerpt(str(error))}. Each line must be JSON in UTF-8, as {_SHAPE}."
        raise Terminal("ConversationsInvalid", message) from None
    if not conversation.messages:
        raise Terminal("ConversationsInvalid", f"{place}: there is no message to answer. Add one, or drop the line.")
    return conversation


def _read(url: str) -> bytes:
    if is_s3(url):
        # boto3 is slow to import.
        from reconciler.store.s3.download import read_start

        if (data := read_start(url, MAX_BYTES + 1)) is not None:
            return data
        cause = "there is no such object"
    elif "://" in url:
        cause = "only a path or s3://bucket/key can be read"
    else:
        try:
            with Path(url).expanduser().open("rb") as file:
                return file.read(MAX_BYTES + 1)
        except (OSError, RuntimeError) as error:
            cause = getattr(error, "strerror", None) or str(error)
    raise Terminal(
        "ConversationsUnreadable", f"Cannot read conversations from {url}: {cause}. Correct the name or the file."
    )
