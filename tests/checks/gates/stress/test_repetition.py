import pytest

from reconciler.checks.client.completions import Candidate
from reconciler.checks.gates.stress.repetition import is_repetition


@pytest.mark.parametrize(
    "text",
    ["!!!!!!!!", " the the the", "the" * 20, "Sure" + "!" * 60, "的" * 16, "\ufffd" * 16, "a\na\na\na", "ab " * 9999],
)
def test_one_token_over_and_over_is_repetition(text):
    assert is_repetition(Candidate(text, cut_short=False), 64)


@pytest.mark.parametrize(
    "text", ["", "Yes.", "...", "Hahaha", "No, no, no.", "1000", "bye bye", "Wow!!!", "It is so so so cold out here."]
)
def test_a_short_honest_reply_is_not(text):
    assert not is_repetition(Candidate(text, cut_short=False), 64)


def test_a_short_run_counts_when_only_the_limit_ended_it():
    assert is_repetition(Candidate("!!!!", cut_short=True), 4)


@pytest.mark.parametrize("max_tokens", [1, 2])
def test_one_or_two_tokens_cannot_show_repetition(max_tokens):
    assert not is_repetition(Candidate("........", cut_short=True), max_tokens)
