"""The parser of server-sent events, as OpenAI-compatible servers write them: one `data:` line for each."""

DONE = b"[DONE]"


class EventParser:
    """Turns the chunks of a stream, cut anywhere, into the data of its events."""

    def __init__(self) -> None:
        self.partial_line = b""

    def feed(self, chunk: bytes) -> list[bytes]:
        """Returns the events that `chunk` completes. An empty chunk ends the stream, and with it the last line."""
        *lines, self.partial_line = (self.partial_line + (chunk or b"\n")).split(b"\n")
        return [data for line in lines if line.startswith(b"data:") and (data := line[5:].strip())]
