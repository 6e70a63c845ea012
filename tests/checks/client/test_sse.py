import pytest

from reconciler.checks.client.sse import DONE, EventParser

STREAM = ': ping\n\nevent: x\r\ndata: {"a": "\N{LINE SEPARATOR}"}\r\n\r\ndata:\n\ndata:2\n\ndata: [DONE]'.encode()


@pytest.mark.parametrize("size", [1, 2, 7, len(STREAM)])
def test_events_are_the_same_wherever_the_stream_is_cut(size):
    parser, chunks = EventParser(), [STREAM[at : at + size] for at in range(0, len(STREAM), size)]
    events = [data for chunk in [*chunks, b""] for data in parser.feed(chunk)]
    assert events == ['{"a": "\N{LINE SEPARATOR}"}'.encode(), b"2", DONE]
