import io
from contextlib import closing
from dataclasses import replace

import pytest

from reconciler.arena.reading import MAX_PROBLEMS, read_votes

CLEAN = "winner,loser\na_v1,b_v1\na_v1,b_v1\nb_v1,007\n"


def read(text):
    found = read_votes(io.BytesIO(text.encode() if isinstance(text, str) else text), lambda id: "")
    with closing(found.votes):
        return replace(found, votes=list(found.votes))


def test_rows_that_are_alike_are_votes_of_their_own():
    found = read(CLEAN)
    assert [(vote.winner[0], vote.loser[0]) for vote in found.votes] == [("a_v1", "b_v1")] * 2 + [("b_v1", "007")]
    assert len({vote.key for vote in found.votes}) == 3


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r").rstrip(),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , ").upper(),
        "Votes of May,\n,\n" + CLEAN.replace("\n", "\n,\n\n"),
        CLEAN.replace("\n", ",,\n"),
        '"Loser", "Winner"\n"b_v1", "a_v1"\nb_v1,a_v1\n\ufeff"Loser","Winner"\n007,b_v1',
        '{"winner": "a_v1", "loser": "b_v1"}\r\n\n{"Loser": "b_v1", "Winner": "a_v1"}\n{"winner":"b_v1","loser":"007"}',
    ],
)
def test_a_file_as_people_save_it_holds_the_same_votes_under_the_same_keys(text):
    assert (read(text).problems, read(text).votes) == ([], read(CLEAN).votes)


def test_an_accent_is_the_same_as_one_character_or_as_two():
    [composed], [decomposed] = (read(f"winner,loser\n{name},b\n").votes for name in ("Zo\u00eb", "Zoe\u0308"))
    assert composed == decomposed
    assert composed.winner[0] == "zo\u00eb"


def test_files_that_differ_in_any_cell_share_no_vote():
    days = [f"winner,loser,day\na,b,{day}\n" for day in (1, 2)] + ["winner,loser,day\na,b,1\nb,a,1\n"]
    assert len({vote.key for text in days for vote in read(text).votes}) == 4


def test_a_vote_with_an_id_is_the_same_in_any_file():
    assert read("id,winner,loser\n7,a,b\n").votes[0] == read('{"id": 7, "winner": "a", "loser": "b"}').votes[0]
    assert read("id,winner,loser\n=1+1,a,b\n").votes[0].key.isalnum()


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("", 1, "no header"),
        ('# May\n{"winner": "a", "loser": "b"}\n', 1, "one object a line"),
        ("a,b\nb,a\n", 1, "add the line winner,loser"),
        (CLEAN.encode("utf-16"), 1, "UTF-8"),
        (CLEAN.encode("utf-16-le"), 1, "UTF-8"),
        (CLEAN.encode() + "é,a\n".encode("latin-1"), 5, "UTF-8"),
        ("winner,loser,winner\na,b,c\n", 1, "two columns"),
        ("Title\n\n" + CLEAN + "a,\n", 7, "loser is missing"),
        (CLEAN + "a\n", 5, "loser is missing"),
        (CLEAN + "a,A\n", 5, "both"),
        (CLEAN + "a,b,c\n", 5, "3 cells"),
        (CLEAN + "tie,a\n", 5, "no submission's id"),
        (CLEAN + "=cmd(),a\n", 5, "no submission's id"),
        (CLEAN + "a" * 201 + ",b\n", 5, "no submission's id"),
        (CLEAN + "loser,winner\na,b\n", 5, "header differs"),
        (CLEAN + '"a,b\na,b\n', 5, "quote"),
        ('winner,loser,note\na,b,"two\nlines"\n,b,\n', 4, "winner is missing"),
        ("id,winner,loser\n1,a,b\n1,a,b\n", 3, "line 2 has the id"),
        ('{"winner": "a", "loser": "b"}\n{"winner": "a"', 2, "one object a line"),
        ('{"winner": true, "loser": "b"}', 1, "not true"),
        ('{"winner": ["a"], "loser": "b"}', 1, "no submission's id"),
        ('[\n{"winner": "a", "loser": "b"},\n{"winner": "a", "loser": "b"}\n]', 1, "one object a line"),
    ],
)
def test_a_bad_row_is_named_by_its_line(text, line, words):
    [(at, problem)] = read(text).problems
    assert at == line
    assert words in problem


def test_only_so_many_bad_rows_are_named():
    assert len(read("winner,loser\n" + "a,a\n" * 1000).problems) == MAX_PROBLEMS
