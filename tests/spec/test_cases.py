import json

import pytest

from reconciler.spec.fleet import MAX_CASES_BYTES, File
from reconciler.spec.loading.cases import MAX_CASES, load_cases
from tests.spec.test_loader import REPO, file, load_fleet

ROWS = [('Où est, "le" café?', "là"), ("Two\nlines", "30")]
JSONL = "".join(json.dumps({"input": given, "target": target}, ensure_ascii=False) + "\n" for given, target in ROWS)
CSV = 'input,target\n"Où est, ""le"" café?",là\n"Two\nlines",30\n'
GOOD = '{"input": "Hi", "target": "Hello"}\n'


def load(name, text):
    return load_cases(file(f"evals/{name}", text))


def errors(name, text):
    found, findings = load(name, text)
    assert found is None
    return [(each.line, each.message) for each in findings if each.severity == "error"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", "\ufeff" + JSONL.replace("\n", "\r\n")),
        ("a.jsonl", "\n" + JSONL.replace("\n", " \n\n").replace('"30"', "30")),
        ("a.JSONL", JSONL.rstrip()),
        ("a.csv", CSV),
        ("a.csv", 'target, input\nlà, "Où est, ""le"" café?"\n30, "Two\nlines "'),
        ("a.csv", "\ufeff" + CSV.replace("\n", "\r\n")),
        ("a.csv", CSV.replace("\n", "\r")),
        ("a.csv", 'Input; Target;;notes\n"Où est, ""le"" café?";là;;x\n"Two\nlines";30 ;;\n;;;\n'),
        ("a.csv", 'input\ttarget\n"Où est, ""le"" café?"\tlà\n"Two\nlines"\t30'),
    ],
)
def test_a_set_is_the_same_however_it_is_saved(name, text):
    found, _ = load(name, text)
    assert [(case.messages[0][1], *case.targets) for case in found.cases] == ROWS
    assert found.digest == load("a.jsonl", JSONL)[0].digest


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ('{"input": "Hi", "target": "a",}', "this is not JSON"),
        ('{"input": "Hi", "traget": "a"}', 'did you mean "target"'),
        ('{"input": "Hi"}', "checks nothing"),
        ('{"input": "\\ud800", "target": "a"}', "not valid"),
        ('{"input": [{"role": "assistant", "content": "Hi"}], "target": "a"}', "must end with a message of the user"),
        ('{"input": "Hi", "assert": [{"type": "python", "value": "1"}]}', 'no check "python"'),
        ('{"input": "Hi", "assert": [{"type": "regex", "value": "("}]}', "no regular expression"),
        ('{"input": "Hi", "assert": [{"type": "regex", "value": "(?a)(?u)x"}]}', "no regular expression"),
        ('{"input": "Hi", "assert": [{"type": "regex", "value": "x|(y(?<!a+)b)*"}]}', "fixed width"),
        ('{"input": "Hi", "assert": [{"type": "is-json", "value": {"patternProperties": {"(": {}}}}]}', "no regular"),
        ('{"input": "Hi", "assert": [{"type": "is-json", "value": {"$ref": "#/$defs/a"}}]}', "names no part"),
        ('{"input": "Hi", "assert": [{"type": "is-json", "value": {"type": "thing"}}]}', "the schema is invalid"),
        ('{"input": "Hi", "assert": [{"type": "is-json", "value": {"$ref": "other.json"}}]}', "nothing is fetched"),
        ('{"id": "line 1", "input": "Hi", "target": "a"}', "also on line 1"),
    ],
)
def test_a_bad_case_is_reported_with_its_line(line, said):
    [(number, message)] = errors("a.jsonl", f"{GOOD}\n{line}\n{GOOD}")
    assert (number, said in message) == (3, True), message


@pytest.mark.parametrize(
    ("text", "line", "said"),
    [
        (CSV + "Hello, there,Hi\n", 5, "more cells than the header"),
        ("question,answer\na,b\n", 1, "must name the columns"),
        (CSV.encode("cp1252"), 2, "CSV UTF-8"),
        (CSV.encode("utf-16"), 1, "CSV UTF-8"),
        ("input,target\n", 1, "no cases"),
        ("input,target\n" + "a,b\n" * (MAX_CASES + 1), MAX_CASES + 2, "at most 2,000 cases"),
        ("a" * (MAX_CASES_BYTES + 1), 1, "limit of 2 MiB"),
    ],
    ids=range(7),
)
def test_a_bad_spreadsheet_is_reported_with_its_cause(text, line, said):
    [(number, message)] = errors("a.csv", text)
    assert (number, said in message) == (line, True), message


def test_sound_checks_pass_and_a_list_in_a_cell_gets_a_warning():
    schema = {"$defs": {"a": {"patternProperties": {"^x": {}}}}, "items": {"$ref": "#/$defs/a"}}
    checks = [{"type": "regex", "value": "(?<=ab|cd)(?=e+)"}, {"type": "is-json", "value": schema}]
    assert load("a.jsonl", (json.dumps({"input": "Hi", "assert": checks}) + "\n") * 5)[1] == ()
    [finding] = load("a.csv", CSV + "a,b\n" * 2 + 'Hi,"[""a"", ""b""]"\n')[1]
    assert (finding.severity, finding.line) == ("warning", 7)


def test_a_link_is_not_followed():
    assert "symbolic links" in load_cases(File("evals/a.csv", b"/etc/passwd", is_link=True))[1][0].message


def test_a_set_that_is_too_small_gets_a_warning_and_a_missing_one_an_error():
    user = file("submissions/a.yaml", REPO + "gates: {eval: {cases: suport}}\n")
    fleet = load_fleet([user, file("evals/support.jsonl", GOOD)])
    small, missing = fleet.findings
    assert (small.severity, "fewer than 5 cases" in small.message) == ("warning", True)
    assert (missing.line, 'did you mean "support"' in missing.message, list(fleet.broken)) == (2, True, ["a"])
