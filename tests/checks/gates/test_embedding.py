import pytest

from reconciler.checks.gates.embedding import judge

A, B = (1.0, 0.0), (0.0, 1.0)


@pytest.mark.parametrize(
    ("vectors", "alone", "min_score", "words"),
    [
        ([A, A, B, (0.0, 0.0)], A, None, "all zeros"),
        ([A, A, B, (1.0,)], A, None, "differ in length"),
        ([A, A, B, B], B, None, "alone and in a batch"),
        ([A, B, B, A], A, 0.9, "in 0% of comparisons, under min_score of 0.9"),
    ],
)
def test_unusable_vectors_fail(vectors, alone, min_score, words):
    failure = judge(vectors, alone, min_score).failure
    assert (failure.reason, words in failure.message) == ("BadEmbeddings", True)


def test_a_low_score_is_a_warning_without_min_score():
    good, poor = judge([A, A, B, B], A, 1.0), judge([A, B, B, A], A, None)
    assert (good.failure, good.figures.score, bool(good.figures.warning)) == (None, 1.0, False)
    assert (poor.failure, "chance gives 50%" in poor.figures.warning) == (None, True)
