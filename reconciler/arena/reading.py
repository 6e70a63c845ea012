"""Reads votes from a CSV or JSON Lines file, and reports each bad row with its line number."""

import csv
import hashlib
import io
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from typing import Any, BinaryIO

import msgspec

from reconciler.arena.spool import Spool
from reconciler.arena.votes import Vote
from reconciler.spec.loading.wording import quoted

MAX_BYTES = 2**30
MAX_ROW_CHARACTERS = 2**24
MAX_PROBLEMS = 20
HEADER_WITHIN = 20
COLUMNS = ("id", "time", "winner", "loser", "winner_revision", "loser_revision", "conversation")
# Names and keys start with a letter or a digit, so that no spreadsheet takes them for a formula.
_NAME = re.compile(r"[^\W_][\w.:/@+() -]{0,199}")
_KEY = re.compile(r"[A-Za-z0-9][\w.:-]{0,199}", re.ASCII)
_UNDECODED = re.compile("[\udc80-\udcff]")
_NO_NAME = ("n/a", "none", "null", "nan", "tie", "draw")
_Row = Mapping[str, Any]


class _Bad(Exception):
    pass


class _Unreadable(Exception):
    """The file cannot be read past a line. The arguments are that line's number and the cause."""


@dataclass
class VoteFile:
    """The votes parsed from a file, and the submissions that they name. Close `votes` when done.

    `problems` pairs a line number with what is wrong there.
    """

    votes: Spool = field(default_factory=Spool)
    names: set[str] = field(default_factory=set)
    problems: list[tuple[int, str]] = field(default_factory=list)
    columns: set[str] = field(default_factory=set)


def read_votes(source: BinaryIO, current: Callable[[str], str] | None) -> VoteFile:
    """Parses a file of votes, a line at a time.

    `current` gives a submission's current revision. If it is None, as in a restore, revisions, times and conversations
    are taken from the file.
    """
    found, content = VoteFile(), hashlib.sha256()
    for line, row in _rows(source):
        try:
            if isinstance(row, str):
                raise _Bad(row)
            vote = _vote(row, current)
            if earlier := found.votes.add(line, vote):
                raise _Bad(f"line {earlier} has the id {quoted(_text(row['id']))} too")
        except _Bad as bad:
            found.problems.append((line, str(bad)))
            if len(found.problems) == MAX_PROBLEMS:
                break
            continue
        others = sorted((name, _text(value)) for name, value in row.items() if name not in ("winner", "loser"))
        content.update(repr((vote.winner[0], vote.loser[0], [each for each in others if each[1]])).encode())
        found.columns.update(row)
        found.names.update((vote.winner[0], vote.loser[0]))
    # Two identical rows are two votes, so a vote without an id is keyed by a digest of all rows and its position.
    found.votes.prefix = content.hexdigest()[:24]
    return found


def _rows(source: BinaryIO) -> Iterator[tuple[int, _Row | str]]:
    try:
        lines, ahead = itertools.tee(_lines(source))
        start = "".join(itertools.islice(filter(str.strip, ahead), 2))
        del ahead  # or it would keep every line that is read
        # An object below a comment or a fence is still JSON Lines, whose reader then names that line.
        is_json = re.match(r"\s*((#|//|```)[^\r\n]*[\r\n]+)?[{\[]", start)
        yield from _json_rows(lines) if is_json else _csv_rows(lines, "\0" in start)
    except _Unreadable as error:
        yield error.args


def _lines(source: BinaryIO) -> Iterator[str]:
    text = io.TextIOWrapper(source, "utf-8-sig", "surrogateescape", newline="")
    for number, line in enumerate(iter(lambda: text.readline(MAX_ROW_CHARACTERS + 1), ""), 1):
        if len(line) > MAX_ROW_CHARACTERS:
            raise _Unreadable(number, f"this line has over {MAX_ROW_CHARACTERS:,} characters; give one vote a line")
        if not line.isascii() and _UNDECODED.search(line):
            raise _Unreadable(number, "this is not UTF-8; save the file as UTF-8")
        yield line


def _vote(row: _Row, current: Callable[[str], str] | None) -> Vote:
    winner, loser = _name("winner", _text(row.get("winner"))), _name("loser", _text(row.get("loser")))
    if winner == loser:
        raise _Bad(f"{quoted(winner)} is both the winner and the loser")
    key = _text(row.get("id"))
    if key and not _KEY.fullmatch(key):
        key = hashlib.sha256(key.encode()).hexdigest()
    if current:
        return Vote(key, (winner, current(winner)), (loser, current(loser)))
    revisions = [_text(row.get(name)) for name in ("winner_revision", "loser_revision")]
    try:
        at = datetime.fromisoformat(_text(row["time"])).timestamp()
        said = msgspec.json.decode(_text(row.get("conversation")) or "null", type=dict[str, Any] | None)
        if not all(re.fullmatch(r"([0-9a-f]{24})?", revision) for revision in revisions):
            raise ValueError
    except (KeyError, ValueError, OverflowError, RecursionError, msgspec.DecodeError):
        raise _Bad("--restore takes the time, revisions and conversation just as `battles export` wrote them") from None
    return Vote(key, (winner, revisions[0]), (loser, revisions[1]), at, _text(said) or None)


@lru_cache(maxsize=2**16)
def _name(column: str, text: str) -> str:
    if not text:
        raise _Bad(f"the {column} is missing")
    text = unicodedata.normalize("NFC", text)
    if not _NAME.fullmatch(text) or text.lower() in _NO_NAME:
        raise _Bad(f"the {column} {quoted(text)} is no submission's id")
    return text.lower()


def _text(value: object) -> str:
    if isinstance(value, str):
        return value.strip()
    return "" if value is None else msgspec.json.encode(value).decode()


def _json_rows(lines: Iterator[str]) -> Iterator[tuple[int, _Row | str]]:
    decoder, form = msgspec.json.Decoder(dict[str, Any]), 'one object a line, such as {"winner": "a", "loser": "b"}'
    for number, line in enumerate(lines, 1):
        try:
            # Concatenated files may each start with a byte order mark.
            if line := line.strip().removeprefix("\ufeff"):
                row = {name.strip().lower(): value for name, value in decoder.decode(line).items()}
                odd = next((name for name in ("winner", "loser") if isinstance(row.get(name), bool | float)), None)
                yield number, f"the {odd} must be a submission's id, not {_text(row[odd])}" if odd else row
        except (msgspec.DecodeError, RecursionError) as error:
            yield number, f"JSON Lines has {form} ({error})"
            if line in ("[", "{") or line.startswith("[{"):
                return  # the file is one JSON document, so every line would be reported


def _csv_rows(lines: Iterator[str], has_nul: bool) -> Iterator[tuple[int, _Row | str]]:
    """Yields each CSV row, or what is wrong with it, with its line number.

    The header decides between commas, semicolons and tabs. Lines above the header are skipped as a title.
    """
    csv.field_size_limit(MAX_ROW_CHARACTERS)
    for top, line in enumerate(itertools.islice(lines, HEADER_WITHIN), 1):
        for delimiter in ",;\t":
            header = _as_header(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))
            if "winner" in header and "loser" in header:
                yield from _rows_below_header(
                    header, top, csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
                )
                return
    advice = "save the file as UTF-8" if has_nul else "add the line winner,loser above the votes"
    yield 1, f"no header names the columns winner and loser; {advice}"


def _rows_below_header(header: list[str], top: int, reader: Any) -> Iterator[tuple[int, _Row | str]]:
    if twice := next((name for name in COLUMNS if header.count(name) > 1), None):
        yield top, f"two columns are named {twice}; keep one"
        return
    line, place = top + 1, header.index("winner")
    try:
        for cells in reader:
            if any(map(str.strip, cells[len(header) :])):
                yield line, f"it has {len(cells)} cells, and the header {len(header)}"
            elif _as_header(cells[place : place + 1]) in (["winner"], ["loser"]):
                if _as_header(cells) != header:  # otherwise the header again, where files were joined
                    yield line, "this header differs from the first; import the parts one by one"
            elif any(map(str.strip, cells)):
                yield line, dict(zip(header, cells, strict=False))
            line = top + reader.line_num + 1
    except csv.Error as error:
        yield line, f"a quote is misplaced or never closed ({error})"


def _as_header(cells: list[str]) -> list[str]:
    return [cell.strip().lstrip("\ufeff").strip('"').lower() for cell in cells]
