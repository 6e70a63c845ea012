"""Loads the files in `routes`, and checks them against the fleet's submissions."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import pairwise

from reconciler.spec.defaults import build_route, schema
from reconciler.spec.fleet import File, Finding
from reconciler.spec.ids import is_valid_id
from reconciler.spec.loading.document import Document, read_document
from reconciler.spec.loading.rules import Violation
from reconciler.spec.loading.wording import dotted, quoted, suggestion
from reconciler.spec.route import Route
from reconciler.spec.submission import Submission

MAX_TARGETS = 16
Submissions = Mapping[str, Submission | None]


def load_route(name: str, file: File, submissions: Submissions) -> tuple[Route | None, list[Finding]]:
    """The route, or None if any finding is an error. A broken submission is None in `submissions`."""
    if file.is_link:
        return None, [Finding(file.path, 1, 1, "error", "", "symbolic links are not followed; put the file here")]
    document = _document(file.data)
    route = build_route(name, document.values)
    found = [
        Finding(file.path, each.line, each.column, each.severity, each.field, each.message)
        for each in document.findings
    ]
    for violation in (*_of_name(name, submissions), *_of_fields(route, document), *_of_targets(route, submissions)):
        field = violation.fields[0]
        place = document.places.get(field) or document.places.get(field[:1]) or (1, 1)
        found.append(Finding(file.path, *place, violation.severity, dotted(field[:1]), violation.message))
    return None if any(finding.severity == "error" for finding in found) else route, found


@lru_cache(maxsize=4096)
def _document(data: bytes) -> Document:
    return read_document(data, schema("route"))


def _of_name(name: str, submissions: Submissions) -> Iterator[Violation]:
    if not is_valid_id(name):
        rule = "up to 63 lower-case letters, digits, dashes and underscores, and not default"
        yield Violation(((),), f"{quoted(name)} is no name for a route, which is {rule}; rename the file")
    elif name in submissions:
        yield Violation(((),), f"{quoted(name)} is the id of a submission; rename that, such as to {name}_v1")


def _of_fields(route: Route, document: Document) -> Iterator[Violation]:
    if not route.to and not any(field[:1] in ((), ("to",)) for field in document.faulty):
        cause = "every weight is 0; raise one" if document.values.get("to") else 'add the line "to: ID"'
        yield Violation((("to",),), f"the route leads nowhere: {cause}")
    if len(route.to) > MAX_TARGETS:
        yield Violation((("to",),), f"a route has at most {MAX_TARGETS} targets")
    if route.canary and any(later <= earlier for earlier, later in pairwise(route.canary.steps)):
        yield Violation((("canary", "steps"),), "each of steps must be larger than the one before, as in [5, 25]")
    if route.canary and not route.canary.steps:
        yield Violation((("canary", "steps"),), "steps is empty; for one switch, leave canary out")


def _of_targets(route: Route, submissions: Submissions) -> Iterator[Violation]:
    targets = [target for id in route.to if (target := submissions.get(id))]
    for id in list(route.to)[:MAX_TARGETS]:
        if id not in submissions:
            hint = suggestion(id, submissions) if len(submissions) <= 200 else ""
            yield Violation((("to", id),), f"{quoted(id)} is no submission of this fleet{hint or '; name one'}")
    for target in targets:
        if target.state != "active":
            message = f"{target.id} is {target.state}, so the route cannot move to it; if it is there, it keeps serving"
            yield Violation((("to", target.id),), message, "warning")
    if other := next((target for target in targets if target.task != targets[0].task), None):
        tasks = f"{targets[0].id} has task: {targets[0].task}, and {other.id} has task: {other.task}"
        yield Violation((("to", other.id),), f"{tasks}; a route's targets must have one task")
    elif targets and targets[0].task == "embed" and (route.canary or len(route.to) > 1):
        advice = "leave canary out" if route.canary else "name one"
        message = f"embeddings are never split, since two models' vectors cannot be compared; {advice}"
        yield Violation((("canary" if route.canary else "to",),), message)
