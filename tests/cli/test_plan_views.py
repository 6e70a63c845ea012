import json

from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from reconciler.cli.authoring.plan_views import MAX_SUMMARY_BYTES, as_json, as_markdown, as_text
from reconciler.plan.gpus import Gpus
from reconciler.plan.report import Change, Report
from reconciler.sizing.memory import Capacity

PARSER = MarkdownIt().enable(["table", "strikethrough"])
PIECES = ["```", "~~~", "\n", "|", "</details>", "<br>", "\\", "&amp;", "*", "_", "[a](b)", "    ", "\t", "\u2028"]
TEXTS = st.lists(st.sampled_from(PIECES) | st.text(st.characters(exclude_categories=["Cc", "Cs"]))).map("".join)


def report(text, count=1):
    change = Change("a", "fail", [], [text], "failed", "Why", text, {}, None, f"{text}\n")
    return Report(False, None, [change] * count, 0, [Gpus(text, 1, 1, None, None, 1, None)], [], [])


def read(cell):
    parts = [child for child in cell.children if not child.type.startswith("strong")]
    assert all(child.type == "text" or child.content == "<br>" for child in parts)
    return "".join(child.content if child.type == "text" else "\n" for child in parts)


@given(TEXTS)
@example("```\n</details>\n# a | b")
def test_any_text_comes_out_of_tables_and_diffs_as_the_same_text(text):
    tokens = PARSER.parse(as_markdown(report(text)))
    cells = [read(tokens[index + 1]) for index, token in enumerate(tokens) if token.type == "td_open"]
    assert (cells[0], cells[4:]) == (text, ["a", "fail", f"Why: {text}", text])
    assert [token.content for token in tokens if token.type == "fence"] == [f"{text}\n"]


@given(st.text(st.characters(categories=["Cc", "Cs", "Ll"])))
def test_no_control_character_reaches_the_terminal_and_json_keeps_them(text):
    for page in (as_text(report(text)), as_markdown(report(text)), as_json(report(text))):
        assert page.replace("\n", "").replace("\t", "").isprintable()
    assert json.loads(as_json(report(text)))["changes"][0]["why"] == json.loads(json.dumps([text]))


def test_a_long_plan_is_cut_to_a_job_summary_with_rows_before_diffs():
    page = as_markdown(report("é" * 2000, count=100))
    assert len(page.encode()) <= MAX_SUMMARY_BYTES
    assert page.count("| a |") == 100
    assert 0 < page.count("<details>") == page.count("</details>") < 100
    assert "left out" in page.splitlines()[-1]


def test_a_start_says_what_its_cache_holds():
    change = Change("a", "start", [], [], "deployed", "Deployed", "", {"L4": 1}, None, "", Capacity(12, 8192))
    plan = Report(True, None, [change], 0, [], [], [])
    assert "Its cache holds about 12 requests of 8,192 tokens at once." in as_text(plan)
    assert json.loads(as_json(plan))["changes"][0]["capacity"] == {"requests": 12, "tokens": 8192}
