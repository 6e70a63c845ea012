"""Links in the manual, and mentions of its pages elsewhere, lead somewhere when they are read on GitHub."""

import re
import subprocess
import unicodedata
from functools import cache
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2].resolve()
INDEX = ROOT / "docs/README.md"
MANUAL = sorted(ROOT.glob("docs/**/*.md"))
HEADINGS = {f"h{level}" for level in range(1, 7)}


def slug(heading):
    """GitHub's anchor for a heading: lower case, with hyphens for spaces and no other punctuation but `-` and `_`."""
    kept = (c for c in heading.lower() if c in " -_" or unicodedata.category(c)[0] in "LMN")
    return "".join(kept).replace(" ", "-")


class Page(HTMLParser):
    """The links and the anchors of a Markdown file. They are read from its HTML, so that inline HTML counts too."""

    def __init__(self, path):
        super().__init__()
        self.links, self.anchors, self._text = [], set(), ""
        self.feed(MarkdownIt().enable("table").render(path.read_text(encoding="utf-8")))

    def handle_starttag(self, tag, attrs):
        self.links += [value for name, value in attrs if name in ("href", "src")]
        self.anchors |= {value for name, value in attrs if name in ("id", "name")}
        if tag in HEADINGS:
            self._text = ""

    def handle_data(self, data):
        self._text += data

    def handle_endtag(self, tag):
        if tag in HEADINGS:
            anchor, repeats = slug(self._text), 0
            while anchor in self.anchors:
                repeats += 1
                anchor = f"{slug(self._text)}-{repeats}"
            self.anchors.add(anchor)


read = cache(Page)


def target(source, link):
    path = unquote(urlsplit(link).path)
    return (source.parent / path).resolve() if path else source


def resolves(source, link):
    path, anchor = target(source, link), unquote(urlsplit(link).fragment)
    return path.exists() and (not anchor or path.suffix != ".md" or anchor in read(path).anchors)


def relative_links(path):
    return [link for link in read(path).links if not urlsplit(link).scheme and not urlsplit(link).netloc]


def broken_links(path):
    return [link for link in relative_links(path) if not resolves(path, link)]


@pytest.mark.parametrize("path", [ROOT / "README.md", *MANUAL], ids=lambda path: str(path.relative_to(ROOT)))
def test_every_relative_link_image_and_anchor_resolves(path):
    assert broken_links(path) == []


def test_every_page_is_in_the_index():
    listed = {target(INDEX, link) for link in relative_links(INDEX)}
    assert [path for path in MANUAL if path not in {INDEX, *listed}] == []


def test_every_page_that_source_charts_or_manifests_name_exists():
    search = ["git", "grep", "-I", "--only-matching", "-E", r"docs/[[:alnum:]_/-]+\.md(#[[:alnum:]_-]+)?"]
    found = subprocess.run([*search, "--", ":!*.md", ":!tests"], cwd=ROOT, check=True, capture_output=True, text=True)
    mentions = re.findall(r"^(.+):(docs/.+)$", found.stdout, re.MULTILINE)
    assert ("charts/reconciler/values.yaml", "docs/install.md") in mentions
    assert [(file, page) for file, page in mentions if not resolves(ROOT / "README.md", page)] == []


def test_links_are_read_as_github_reads_them(tmp_path):
    (tmp_path / "other page.md").write_text(
        "# 1. Any server: `check`\n## `a.b_c[]` & größe\n## Twice\n## Twice\n```sh\n# comment\n```\n", encoding="utf-8"
    )
    sound = ["1-any-server-check", "ab_c--größe", "twice", "twice-1"]
    (tmp_path / "page.md").write_text(
        "".join(f"[link](other%20page.md#{anchor})\n" for anchor in [*sound, "twice-2", "comment"])
        + "\n# Here\n[up](#here) [away](#there) [web](https://example.org/x.md) `[code](code.md)` [named][name]\n"
        + '![image](lost.png) <img src="inline.png">\n\n| A |\n|---|\n| [cell](cell.md) |\n\n[name]: named.md\n',
        encoding="utf-8",
    )
    assert broken_links(tmp_path / "page.md") == [
        "other%20page.md#twice-2",
        "other%20page.md#comment",
        "#there",
        "named.md",
        "lost.png",
        "inline.png",
        "cell.md",
    ]
