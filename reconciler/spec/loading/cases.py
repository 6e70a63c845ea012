"""Reads a set of evaluation cases from JSON Lines or CSV, and reports each problem with its line."""

import csv
import hashlib
import io
import json
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any, get_args

import msgspec

from reconciler.spec.cases import LEAST_LOST, Assertion, Case, CaseSet, CheckKind
from reconciler.spec.fleet import MAX_CASES_BYTES, File, Finding, Severity
from reconciler.spec.loading.assertions import BadCase, Vetting
from reconciler.spec.loading.wording import quoted, suggestion

MAX_CASES = 2000
MAX_FINDINGS = 50
_FIELDS = ("id", "input", "target", "assert")
_NOTES = ("description", "metadata", "note", "notes", "comment")
_ROLES = ("system", "user", "assistant")
_KINDS = [f"{prefix}{kind}" for prefix in ("", "not-") for kind in get_args(CheckKind)]


@lru_cache(maxsize=256)
def load_cases(file: File) -> tuple[CaseSet | None, tuple[Finding, ...]]:
    """The set, or None if any finding is an error."""
    reader = _Reader(file.path)
    cases = tuple(reader.cases(file))
    if any(finding.severity == "error" for finding in reader.findings):
        return None, tuple(reader.findings)
    if not cases:
        reader.report(1, "the file has no cases; add one, with an input and a target")
        return None, tuple(reader.findings)
    if len(cases) < LEAST_LOST:
        message = f"with fewer than {LEAST_LOST} cases, no comparison with a baseline can show a regression; add more"
        reader.report(1, message, "warning")
    # A case without an id is named after its line, which a blank line would change.
    asked = msgspec.json.encode([replace(case, id="") for case in cases], order="sorted")
    return CaseSet(cases, hashlib.sha256(asked).hexdigest()[:24]), tuple(reader.findings)


class _Reader:
    def __init__(self, path: str) -> None:
        self._path, self._vetting = path, Vetting()
        self.findings: list[Finding] = []

    def report(self, line: int, message: str, severity: Severity = "error") -> None:
        self.findings.append(Finding(self._path, line, 1, severity, "", message))

    def cases(self, file: File) -> Iterator[Case]:
        lines: dict[str, int] = {}
        for count, (line, fields) in enumerate(self._rows(file), 1):
            if count > MAX_CASES:
                return self.report(line, f"a set has at most {MAX_CASES:,} cases; remove some")
            if len(self.findings) >= MAX_FINDINGS:
                return self.report(line, "the rest of the file is not read until these are mended")
            try:
                case = self._case(_json(fields) if isinstance(fields, str) else fields, line)
                if lines.setdefault(case.id, line) != line:
                    raise BadCase(f"the id {quoted(case.id)} is also on line {lines[case.id]}; rename one")
                yield case
            except BadCase as error:
                self.report(line, str(error))
        return None

    def _rows(self, file: File) -> Iterator[tuple[int, str | dict[str, Any]]]:
        """Each case with its line: a line of JSON, or the cells of a row by column."""
        if file.is_link:
            return self.report(1, "symbolic links are not followed; put the file itself here")
        if len(file.data) > MAX_CASES_BYTES:
            return self.report(1, f"the file is larger than the limit of {MAX_CASES_BYTES // 2**20} MiB")
        try:
            text = file.data.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            line = file.data.count(b"\n", 0, error.start) + 1
            return self.report(line, 'the file is not UTF-8; save it as UTF-8, or in a spreadsheet as "CSV UTF-8"')
        lines = io.StringIO(text, newline=None).readlines()
        if file.path.lower().endswith(".csv"):
            yield from self._csv_rows(lines)
        elif text.lstrip().startswith("["):
            self.report(1, "this is one JSON list; write each case as an object on a line of its own")
        else:
            yield from ((number, line) for number, line in enumerate(lines, 1) if line.strip())
        return None

    def _csv_rows(self, lines: list[str]) -> Iterator[tuple[int, dict[str, Any]]]:
        # Spreadsheets separate by semicolons wherever the comma is the decimal mark.
        first = next((line for line in lines if line.strip()), "")
        rows, header, line = (
            csv.reader(lines, delimiter=max(",;\t", key=first.count), skipinitialspace=True, strict=True),
            None,
            1,
        )
        try:
            for cells in rows:
                start, line = line, rows.line_num + 1
                if not any(map(str.strip, cells)):
                    continue
                if header is None:
                    if (header := self._header(cells, start)) is None:
                        return
                elif any(map(str.strip, cells[len(header) :])):
                    self.report(start, "the row has more cells than the header; put a text with commas in quotes")
                else:
                    named = zip(header, cells, strict=False)
                    fields = {name: cell for name, cell in named if name in _FIELDS and cell.strip()}
                    if fields.get("target", "").lstrip().startswith('["'):
                        message = "in CSV a target is one text, brackets and all; for a choice, use JSON Lines"
                        self.report(start, message, "warning")
                    yield start, fields
                if len(self.findings) >= MAX_FINDINGS:
                    return
        except csv.Error as error:
            self.report(line, f'this is not CSV ({error}); inside quotes, write a quote as ""')

    def _header(self, cells: list[str], line: int) -> list[str] | None:
        names = [cell.strip().lower() for cell in cells]
        if "input" not in names:
            self.report(line, "the first row must name the columns: input, and target or assert, and perhaps id")
            return None
        if twice := [name for name in _FIELDS if names.count(name) > 1]:
            self.report(line, f"there are two columns {quoted(twice[0])}; keep one")
            return None
        for name in [name for name in names if name and name not in (*_FIELDS, *_NOTES)][:10]:
            self.report(line, f"the column {quoted(name)} is ignored{suggestion(name, _FIELDS)}", "warning")
        return names

    def _case(self, fields: Any, line: int) -> Case:
        if not isinstance(fields, dict):
            raise BadCase('a case must be an object, such as {"input": "Hello", "target": "Hi"}')
        _refuse_unknown(fields, (*_FIELDS, *_NOTES), "a case has id, input, target and assert")
        checks = _json(given) if isinstance(given := fields.get("assert"), str) else given
        targets = tuple(_text(each, "target").strip() for each in _listed(fields.get("target")))
        case = Case(
            f"line {line}" if fields.get("id") is None else _text(fields["id"], "id").strip()[:100],
            _messages(fields.get("input")),
            targets,
            tuple(map(self._assertion, _listed(checks))),
        )
        if not (case.targets or case.assertions):
            raise BadCase("the case checks nothing; give it a target or an assert")
        return case

    def _assertion(self, fields: Any) -> Assertion:
        if not isinstance(fields, dict):
            raise BadCase('each check in assert must be an object, such as {"type": "contains", "value": "30"}')
        _refuse_unknown(fields, ("type", "value"), "a check has type and value")
        if (name := _text(fields.get("type"), "a check's type").strip().lower()) not in _KINDS:
            known = f"; the checks are {', '.join(get_args(CheckKind))}, each also with not- in front"
            raise BadCase(f"there is no check {quoted(name)}{suggestion(name, _KINDS) or known}")
        kind: Any = name.removeprefix("not-")
        value: Any = fields.get("value") if kind == "is-json" else _text(fields.get("value"), f"the value of {name}")
        if kind == "regex":
            self._vetting.pattern(value)
        elif kind == "is-json" and value is not None:
            self._vetting.schema(value)
        return Assertion(kind, value, kind != name)


def _json(text: str) -> Any:
    try:
        value = json.loads(text)
        msgspec.json.encode(value)  # refuses half of a surrogate pair, which no server could be sent
    except json.JSONDecodeError as error:
        raise BadCase(f"this is not JSON: {error.msg.removesuffix(' at').lower()} at column {error.colno}") from None
    except (ValueError, RecursionError):
        raise BadCase("this JSON is nested too deeply, or holds a number or a character that is not valid") from None
    return value


def _listed(value: Any) -> list[Any]:
    return [] if value is None else value if isinstance(value, list) else [value]


def _text(value: Any, name: str) -> str:
    if isinstance(value, int | float):
        return json.dumps(value)
    if not isinstance(value, str) or not value.strip():
        raise BadCase(f"{name} must be a text that is not empty")
    return value


def _messages(given: Any) -> tuple[tuple[str, str], ...]:
    if not isinstance(given, list):
        return (("user", _text(given, "input").strip()),)
    messages = []
    for message in given:
        if not isinstance(message, dict) or (role := str(message.get("role")).lower()) not in _ROLES:
            raise BadCase(f"each message in input needs a content, and a role that is one of {', '.join(_ROLES)}")
        _refuse_unknown(message, ("role", "content"), "a message has role and content")
        messages.append((role, _text(message.get("content"), "a message's content")))
    if not messages or messages[-1][0] != "user":
        raise BadCase("input must end with a message of the user; the reply that is wanted goes in target")
    return tuple(messages)


def _refuse_unknown(fields: dict[str, Any], known: tuple[str, ...], listing: str) -> None:
    if (name := next((name for name in fields if name not in known), None)) is not None:
        raise BadCase(f"unknown field {quoted(name)}{suggestion(name, known) or f'; {listing}'}")
