"""Formats a plan as text, JSON or Markdown."""

import json
import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict

from reconciler import markdown
from reconciler.plan.report import TROUBLE, Change, Gpus, Report
from reconciler.spec.fleet import printable

MAX_SUMMARY_BYTES = 1024 * 1024
# Room for the note of the cut, and for what a workflow puts in the same summary.
_SPARE_BYTES = 64 * 1024
_UNSHOWABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def as_json(report: Report) -> str:
    return json.dumps(asdict(report), indent=2)


def as_text(report: Report) -> str:
    blocks = [f"error: {error}" for error in report.errors]
    for change in report.changes:
        lines = [*(f"why: {cause}" for cause in change.why), *(f"- {step.text}" for step in change.steps)]
        body = "\n".join([*lines, *_remarks(change), *filter(None, [change.diff.removesuffix("\n")])])
        blocks.append(f"{change.id}: {change.action}\n{textwrap.indent(body, '  ')}")
    gpus = (f"GPUs, {each.kind}: {_gpu_line(each)}" for each in report.gpus)
    blocks.append("\n".join([_summary(report), *gpus, *_cost(report), *(f"note: {note}" for note in report.notes)]))
    return "\n".join(map(printable, "\n\n".join(blocks).split("\n")))


def as_markdown(report: Report, limit: int = MAX_SUMMARY_BYTES - _SPARE_BYTES) -> str:
    """Formats a plan as Markdown for a job summary, within `limit` bytes.

    A part that does not fit is left out whole, so that no table or fence stays open.
    """
    page, left_out = [], 0
    for part in _parts(report):
        if (size := len(part.encode())) <= limit:
            page.append(part)
            limit -= size
        else:
            left_out += 1
            if part.startswith("\n|"):  # rows without their header are no table, and nothing after it matters more
                limit = 0
    if left_out:
        page.append(f"\nCut to fit a job summary: {left_out} rows or diffs are left out. Run `reconciler plan`.\n")
    return "".join(page)


def _parts(report: Report) -> Iterator[str]:
    yield f"## Plan\n\n{_escape(_summary(report))}\n"
    yield from (f"\n**Error:** {_escape(error)}\n" for error in report.errors)
    if report.gpus:
        rows = ([_escape(each.kind), *_counts(each), _costs([each]) or "no price"] for each in report.gpus)
        yield "\n" + markdown.table(("GPU", "At replicas", "At max_replicas", "Cost per day"), rows)
    yield from (f"\n{_escape(line)}\n" for line in (*_cost(report), *report.notes))
    if report.changes:
        yield "\n" + markdown.table(("Submission", "Change", "What happens", "Why"), ())
    for change in report.changes:
        action = f"**{change.action}**" if change.action in TROUBLE else change.action
        what = (*(step.text for step in change.steps), *_remarks(change))
        yield markdown.row((_escape(change.id), action, _lines(what), _lines(change.why)))
    for change in report.changes:
        if change.diff:
            diff = markdown.fenced(_showable(change.diff), "diff")
            yield f"\n<details><summary>Manifests of {_escape(change.id)}</summary>\n\n{diff}\n</details>\n"


def _lines(texts: Iterable[str]) -> str:
    return "<br>".join(_escape(line) for text in texts for line in text.split("\n"))


def _escape(text: str) -> str:
    return markdown.escape(_showable(text))


def _showable(text: str) -> str:
    """Replaces control characters, which Markdown cannot carry, with their escape sequences."""
    return _UNSHOWABLE.sub(lambda found: printable(found[0]), text)


def _remarks(change: Change) -> Iterator[str]:
    if change.action in TROUBLE:
        yield f"{change.reason}: {change.message}"
    elif not change.steps:
        yield f"only its record changes, to {change.status}"
    if change.gpus_unknown:
        yield f"Its GPU choice is unknown, and the figures assume the default. {change.gpus_unknown}"
    elif change.gpus and change.action in ("start", "restart", "over budget"):
        yield "Each replica has " + ", ".join(f"{count} x {kind}" for kind, count in change.gpus.items()) + "."
        if held := change.capacity:
            yield f"Its cache holds about {held}."


def _summary(report: Report) -> str:
    against = f"Against {report.base[:12]}" if report.base else "Against what is live"
    counts = Counter(change.action for change in report.changes)
    changes = ", ".join(f"{count} {action}" for action, count in counts.items()) or "no changes"
    return f"{against}: {changes}{f'; {report.unchanged} unchanged' * bool(report.unchanged)}."


def _counts(gpus: Gpus) -> list[str]:
    return [f"{gpus.change:+}", f"{gpus.max_change:+}"]


def _gpu_line(gpus: Gpus) -> str:
    least, most = _counts(gpus)
    return least if least == most else f"{least}, at max_replicas {most}"


def _costs(gpus: list[Gpus]) -> str | None:
    if all(each.cost_per_day is None for each in gpus):
        return None
    least, most = sum(each.cost_per_day or 0 for each in gpus), sum(each.max_cost_per_day or 0 for each in gpus)
    return f"{least:+,.2f}" + f" ({most:+,.2f} at max_replicas)" * (least != most)


def _cost(report: Report) -> Iterator[str]:
    if costs := _costs(report.gpus):
        unpriced = [each.kind for each in report.gpus if each.cost_per_day is None]
        yield f"Cost per day: {costs}" + f", without {', '.join(unpriced)} (no price)" * bool(unpriced)
