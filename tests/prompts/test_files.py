import pytest

from reconciler.prompts.files import read_conversation

CLEAN = b'{"memory": "Kind.", "messages": [{"role": "user", "content": "Hi"}]}'


@pytest.mark.parametrize(
    "data", [b"\xef\xbb\xbf" + CLEAN + b"\r\n", CLEAN.replace(b"user", b"User"), CLEAN.replace(b"user", b"USER ")]
)
def test_a_file_as_people_save_it_is_the_same_conversation(data):
    assert read_conversation(data) == read_conversation(CLEAN)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (CLEAN.replace(b"memory", b"memroy"), 'no key "memroy"; did you mean "memory"'),
        (CLEAN.replace(b"content", b"Content"), 'did you mean "content"'),
        (CLEAN.decode().encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_fault_is_named(data, words):
    with pytest.raises(ValueError, match=words):
        read_conversation(data)


def test_a_saved_request_is_read_and_its_other_keys_are_named():
    assert read_conversation(b'{"model": "a", "temperature": 1, ' + CLEAN[1:]) == (
        read_conversation(CLEAN)[0],
        ["model", "temperature"],
    )
