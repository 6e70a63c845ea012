"""Formats a plan as text, JSON or Markdown."""

import json
import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict

from reconciler import markdown
from reconciler.plan.gpus import Gpus
from reconciler.plan.report import TROUBLE, Change, Report, Share
from reconciler.plan.savings import Saving
from reconciler.spec.fleet import printable

MAX_SUMMARY_BYTES = 1024 * 1024
# Room for the note of the cut, and for what a workflow puts in the same summary.
_SPARE_BYTES = 64 * 1024
MAX_SAVINGS = MAX_NAMED = 5
_UNSHOWABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def as_json(report: Report) -> str:
    return json.dumps(asdict(report), indent=2)


def as_text(report: Report) -> str:
    blocks = [f"error: {error}" for error in report.errors]
    for change, *alike in _folded(report.changes):
        body = "\n".join([*_body(change), *filter(None, ["" if alike else change.diff.removesuffix("\n")])])
        ids = ", ".join(each.id for each in (change, *alike))
        blocks.append(f"{ids}: {change.action}\n{textwrap.indent(body, '  ')}")
    gpus = (f"GPUs, {each.kind}: {_gpu_line(each)}" for each in report.gpus)
    notes = (f"note: {note}" for note in (*report.notes, *_savings(report)))
    blocks.append("\n".join([_summary(report), *gpus, *_cost(report), *_asleep(report), *notes]))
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


def _folded(changes: Iterable[Change]) -> Iterable[list[Change]]:
    """Those that join or leave a shared workload in the same way go together. Their diffs are only of addresses."""
    groups: defaultdict[object, list[Change]] = defaultdict(list)
    for at, change in enumerate(changes):
        kinds = {step.kind for step in change.steps}
        folds = kinds & {"join", "leave"} and not kinds & {"start", "restart", "update", "stop"}
        groups[(change.action, *_body(change)) if folds else at].append(change)
    return groups.values()


def _body(change: Change) -> list[str]:
    return [*(f"why: {cause}" for cause in change.why), *(f"- {step.text}" for step in change.steps), *_remarks(change)]


def _parts(report: Report) -> Iterator[str]:
    yield f"## Plan\n\n{_escape(_summary(report))}\n"
    yield from (f"\n**Error:** {_escape(error)}\n" for error in report.errors)
    if report.gpus:
        rows = ([_escape(each.kind), *_counts(each), _costs([each]) or "no price"] for each in report.gpus)
        yield "\n" + markdown.table(("GPU", "At replicas", "At max_replicas", "Cost per day"), rows)
    yield from (f"\n{_escape(line)}\n" for line in (*_cost(report), *_asleep(report), *report.notes, *_savings(report)))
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
    if change.share:
        yield from _share(change.share)


def _share(share: Share) -> Iterator[str]:
    if share.base:
        yield f"It is an adapter of {share.base}."
    part = _priced(share.gpus, share.cost_per_day)
    if share.owners > 1:
        yield f"{share.owners} submissions share the workload." + f" The part of each is {part}." * bool(part)
    if share.may_sleep:
        yield "The workload sleeps when idle." + f" Awake, it takes {part}." * bool(part and share.owners == 1)


def _priced(gpus: Mapping[str, float], cost_per_day: float | None) -> str:
    counts = ", ".join(f"{round(count, 3):g} x {kind}" for kind, count in gpus.items())
    return counts if cost_per_day is None else f"{counts}, or {cost_per_day:,.2f} a day"


def _savings(report: Report) -> Iterator[str]:
    largest = sorted(report.savings, key=lambda each: -each.workloads)
    yield from map(_saving, largest[:MAX_SAVINGS])
    if more := largest[MAX_SAVINGS:]:
        yield f"{len(more)} more group(s) could share a workload. --format json lists them."


def _saving(saving: Saving) -> str:
    ids = ", ".join(saving.ids[:MAX_NAMED]) + f" and {len(saving.ids) - MAX_NAMED} more" * (len(saving.ids) > MAX_NAMED)
    saved = f", and save {_priced(saving.gpus, saving.cost_per_day)}" * bool(saving.gpus)
    return f"serving.share: true in {ids} would run {saving.model_repo} on 1 workload, not {saving.workloads}{saved}."


def _asleep(report: Report) -> Iterator[str]:
    """The other figures count a workload that may sleep as awake."""
    if any(each.asleep_change != each.change for each in report.gpus):
        counts = ", ".join(f"{each.asleep_change:+} {each.kind}" for each in report.gpus)
        costs = [each.asleep_cost_per_day for each in report.gpus if each.asleep_cost_per_day is not None]
        yield f"While all that may sleep is asleep: {counts}" + f", {sum(costs):+,.2f} a day" * bool(costs)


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
