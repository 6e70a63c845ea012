"""The commands on a page of the manual, and the output that the page shows for them.

A block fenced as `sh` is a step. `sh exit=1` must end with that status, and `sh needs=cluster` or `sh needs=github` is
not run. A `text` block right after a step shows some lines of its output, in their order.
"""

import re
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt

DOCS = Path(__file__).parents[2] / "docs"
# What differs from one run to the next: dates, times of day and commits.
VARYING = re.compile(r"\b(\d{4}-\d\d-\d\d|\d\d:\d\d:\d\d|[0-9a-f]{40}|[0-9a-f]{10})\b")


@dataclass(frozen=True)
class Step:
    commands: str
    place: str = ""
    section: str = ""
    status: int = 0
    shown: str = ""

    def missing_from(self, printed):
        """The shown lines that were not printed, or not in that order. `...` stands for any text."""
        lines, missing = [_levelled(line) for line in printed.splitlines()], []
        for line in self.shown.splitlines():
            if line.strip() in ("", "..."):
                continue
            pattern = ".*".join(re.escape(part) for part in _levelled(line).split("..."))
            found = next((at for at, each in enumerate(lines) if re.fullmatch(pattern, each)), None)
            if found is None:
                missing.append(line)
            else:
                lines = lines[found + 1 :]
        return missing


def steps_of(page):
    """The steps of a page under docs/ that need neither a cluster nor GitHub."""
    steps, section = [], ""
    for token, following in pairwise([*MarkdownIt().parse((DOCS / page).read_text()), None]):
        if token.type == "heading_open":
            section = following.content
        language, *words = token.info.split() or [""]
        if token.type != "fence" or language == "yaml":
            continue
        place, marks = f"docs/{page}:{token.map[0] + 1}", dict(word.split("=") for word in words)
        assert language in ("sh", "text"), f"{place}: fence commands as sh and their output as text"
        assert marks.keys() <= {"exit", "needs"}, f"{place}: unknown mark"
        assert marks.get("needs") in (None, "cluster", "github"), f"{place}: only a cluster or GitHub excuses a step"
        if language == "sh" and "needs" not in marks:
            shown = following.content if following and following.info == "text" else ""
            steps.append(Step(token.content, place, section, int(marks.get("exit", 0)), shown))
    return steps


def listed_commands(page):
    """The calls of `reconciler` that stand in the text of a page's numbered list."""
    steps, inside = [], False
    for token in MarkdownIt().parse((DOCS / page).read_text()):
        inside = token.type == "ordered_list_open" or (inside and token.type != "ordered_list_close")
        for span in token.children or ():
            if inside and span.type == "code_inline" and span.content.startswith("reconciler "):
                steps.append(Step(span.content, f"docs/{page}:{token.map[0] + 1}"))
    return steps


def _levelled(line):
    return VARYING.sub("#", " ".join(line.split()))
