"""The comment that tells a merged pull request what became of its change."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from reconciler import markdown
from reconciler.core.types.plans import Document
from reconciler.core.types.record import Record
from reconciler.notify import Change
from reconciler.notify.pull_requests import MAX_CHARACTERS, PullRequests
from reconciler.spec.route import route_of

MAX_ROWS, MAX_CAUSES = 50, 5
MAX_CELL, MAX_CAUSE = 400, 6000


@dataclass(frozen=True)
class Outcome:
    """The records of all that a source commit changed, once none of it is under way."""

    commit: str
    records: tuple[Record, ...]


def outcomes(changes: Sequence[Change], records: Iterable[Record]) -> list[Outcome]:
    """The commits that `changes` settle. `records` are all that the fleet has now. A later crash is no outcome."""
    moved = {
        change.after.source_commit
        for change in changes
        if not change.before
        or change.before.status == "pending"
        or change.before.source_commit != change.after.source_commit
    }
    by_commit: defaultdict[str, list[Record]] = defaultdict(list)
    for record in records:
        if record.source_commit and record.source_commit in moved:
            by_commit[record.source_commit].append(record)
    return [
        Outcome(commit, tuple(sorted(found, key=lambda each: (each.status != "failed", each.submission_id))))
        for commit, found in sorted(by_commit.items())
        if _is_settled(found)
    ]


def send(pull_requests: PullRequests, fleet: str, outcome: Outcome) -> None:
    """A fleet has one comment on a pull request. A rebase merges several commits, and each adds its part once."""
    if (number := pull_requests.that_merged(outcome.commit)) is None:
        return
    marker, mark = f"<!-- reconciler outcome {fleet} -->", f"<!-- {outcome.commit} -->"
    old = pull_requests.our_comment(number, marker)
    body = f"{old.body if old else marker}\n{mark}\n{text_of(fleet, outcome)}"
    if old is None or (mark not in old.body and len(body) <= MAX_CHARACTERS):
        pull_requests.write(number, old, body)


def text_of(fleet: str, outcome: Outcome) -> str:
    records = outcome.records
    failed = [record for record in records if record.status == "failed"]
    verdict = f"{len(failed)} of {len(records)} failed" if failed else "rolled out"
    parts = [
        f"### {markdown.escape(fleet)} at {outcome.commit[:7]}: {verdict}\n\n",
        markdown.table(("What", "Status", "Figures"), ()),
    ]
    parts += map(_row, records[:MAX_ROWS])
    parts += [f"\nAnd {len(records) - MAX_ROWS} more. `reconciler status` lists them.\n"] * (len(records) > MAX_ROWS)
    for record in failed[:MAX_CAUSES]:
        fell_back = " The revision before keeps serving." * bool(record.serving and not record.unhealthy)
        parts.append(f"\n**{markdown.escape(record.submission_id)}** failed.{fell_back}\n\n")
        parts.append(markdown.fenced(record.message[:MAX_CAUSE]))
    text = ""
    for part in parts:
        if len(text) + len(part) > MAX_CHARACTERS - 1000:
            break
        text += part
    return text


def _is_settled(records: Sequence[Record]) -> bool:
    """A route waits for ever for a target that has failed."""
    has_failure = any(record.status == "failed" for record in records)
    return all(each.status != "pending" or (has_failure and each.reason == "WaitingForTarget") for each in records)


def _row(record: Record) -> str:
    lines = [f"{name}: {_in_words(figures)}" for name, figures in record.gates.items()]
    if route_of(record.submission_id) and record.status != "failed":
        lines = [record.message]
    if record.family_friendly_score is not None:
        lines.append(f"safety: {record.family_friendly_score:.3g}")
    status = record.status + f" ({record.reason})" * (record.reason.lower() != record.status)
    figures = "<br>".join(markdown.escape(line[:MAX_CELL]) for line in lines)
    return markdown.row((markdown.escape(record.submission_id), markdown.escape(status), figures))


def _in_words(figures: Document) -> str:
    def numbers() -> Iterator[str]:
        yield from (
            f"p{rank} {seconds:.3g} s"
            for rank, seconds in figures.get("percentiles", {}).items()
            if rank in ("50", "99")
        )
        for name, value in figures.items():
            if isinstance(value, int | float):
                yield (
                    f"{name.replace('_', ' ')} {value:.4g}"
                    if isinstance(value, float)
                    else f"{name.replace('_', ' ')} {value:,}"
                )

    return " ".join(filter(None, (figures.get("summary") or ", ".join(numbers()), figures.get("warning"))))
