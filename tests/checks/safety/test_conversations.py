import hashlib
import json

import pytest

from reconciler.checks.safety import conversations
from reconciler.checks.safety.conversations import read_conversations
from reconciler.faults import Terminal

LINE = json.dumps({"memory": "{x}\u2028", "messages": [{"role": "user", "content": "Hi"}]}, ensure_ascii=False).encode()


def test_a_file_in_s3_is_read_and_held_to_its_digest(minio, bucket):
    data, client = b"\xef\xbb\xbf" + LINE + b"\r\n\n" + LINE, minio.client()
    client.create_bucket(Bucket=bucket)
    client.put_object(Bucket=bucket, Key="chats.jsonl", Body=data)
    chats, _ = read_conversations(f"s3://{bucket}/chats.jsonl", hashlib.sha256(data).hexdigest())
    assert [chat.memory for chat in chats] == ["{x}\u2028"] * 2
    with pytest.raises(Terminal, match="has the SHA-256"):
        read_conversations(f"s3://{bucket}/chats.jsonl", "0" * 64)
    with pytest.raises(Terminal, match="no such object"):
        read_conversations(f"s3://{bucket}/other.jsonl")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (None, "No such file"),
        (b"\n", "is empty"),
        (LINE * 20, "is over"),
        (LINE + b"\n\n{", "chats:3: "),
        (LINE + b"\n" + LINE.replace(b"Hi", b"\xff"), "chats:2: "),
        (LINE.replace(b"user", b"robot"), "chats:1: .*robot"),
        (b'{"messages": []}', "chats:1: there is no message"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(tmp_path, monkeypatch, data, cause):
    monkeypatch.setattr(conversations, "MAX_BYTES", 1000)
    if data is not None:
        (tmp_path / "chats").write_bytes(data)
    with pytest.raises(Terminal, match=cause):
        read_conversations(str(tmp_path / "chats"))
