"""Turns a fleet's files into a `Fleet`. `validate` and the loop both use this loader, so they never disagree."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any, TypeVar
from urllib.parse import unquote

from reconciler.spec.cases import CaseSet
from reconciler.spec.defaults import RESERVED_ID, Schema, build_settings, build_submission, overlay, schema
from reconciler.spec.fleet import (
    SETTINGS_PATH,
    SUBMISSIONS_FOLDER,
    TEMPLATES_FOLDER,
    File,
    Finding,
    Fleet,
    Severity,
    printable,
)
from reconciler.spec.ids import is_valid_id, route_name, set_name, submission_id
from reconciler.spec.loading.cases import load_cases
from reconciler.spec.loading.document import Document, read_document
from reconciler.spec.loading.references import cases_violations, reference_violations, scorer_violation
from reconciler.spec.loading.routes import load_route
from reconciler.spec.loading.rules import Violation, fleet_violations, settings_violations, violations
from reconciler.spec.loading.wording import Field, dotted, quoted
from reconciler.spec.settings import Settings
from reconciler.spec.submission import Submission

__all__ = ["is_fleet_file", "load_fleet", "load_settings", "place", "submission_id"]

T = TypeVar("T")
_CACHED_FILES = 20_000
_LIKE_SETTINGS = re.compile(r"\.?reconciler(\.ya?ml)+(\.txt)?|reconciler\.(json|toml)", re.IGNORECASE)
_TEMPLATE = re.compile(rf"{TEMPLATES_FOLDER}/([^/]+\.j2)")
_EXPECTED_STRAYS = re.compile(r"\.(git\w+|keep|DS_Store)|README(\.md)?|CODEOWNERS", re.IGNORECASE)
_LINK = "symbolic links are not followed; put the file itself here"
_NO_SETTINGS = Document({}, {}, frozenset(), ())


def is_fleet_file(path: str) -> bool:
    """Whether `load_fleet` needs the file at `path`.

    It needs the settings, a file whose name is close to theirs, the templates, the routes, the sets of cases, and
    everything in `submissions`.
    """
    in_submissions = path.partition("/")[0] == SUBMISSIONS_FOLDER
    if route_name(path) or set_name(path):
        return True
    return in_submissions or bool(_LIKE_SETTINGS.fullmatch(path) or _TEMPLATE.fullmatch(path))


def load_settings(file: File | None) -> tuple[Settings | None, tuple[Finding, ...]]:
    """Loads the settings, with their findings.

    Without a file the settings are the defaults, and if the file has an error they are None.
    """
    if file is None:
        return build_settings({}), ()
    if file.path != SETTINGS_PATH:
        return None, (_file_finding(file, f"settings are read only from {SETTINGS_PATH}; rename this file"),)
    if file.is_link:
        return None, (_file_finding(file, _LINK),)
    document = _settings_document(file.data)
    defaults = _build("", document.values.get("defaults", {}), {})
    settings = build_settings(document.values)
    found = (
        *document.findings,
        *_placed(settings_violations(settings), document),
        *_placed((*violations(defaults), *fleet_violations(defaults, settings)), document, under=("defaults",)),
    )
    findings = tuple(sorted(replace(finding, path=file.path) for finding in found))
    return None if _has_error(findings) else settings, findings


def load_fleet(files: Iterable[File]) -> Fleet:
    """Loads and validates a whole fleet. Problems in the files become findings, not exceptions."""
    by_id: dict[str, list[File]] = defaultdict(list)
    others: dict[str, File] = {}
    templates: dict[str, File] = {}
    route_files: dict[str, list[File]] = defaultdict(list)
    set_files: dict[str, list[File]] = defaultdict(list)
    for file in sorted(files, key=lambda file: file.path):
        if id := submission_id(file.path):
            by_id[id].append(file)
        elif name := route_name(file.path):
            route_files[name].append(file)
        elif name := set_name(file.path):
            set_files[name].append(file)
        elif template := _TEMPLATE.fullmatch(file.path):
            templates[template[1]] = file
        elif is_fleet_file(file.path):
            others[file.path] = file

    near_miss = next((path for path in others if _LIKE_SETTINGS.fullmatch(path)), "")
    settings_file = others.pop(SETTINGS_PATH if SETTINGS_PATH in others else near_miss, None)
    settings, settings_findings = load_settings(settings_file)
    findings = [*settings_findings, *(finding for file in others.values() for finding in _stray(file))]
    if SUBMISSIONS_FOLDER in others:
        # A folder that cannot be read must not pass for an empty one, and without settings the loop does nothing.
        settings = None
    inherited = _settings_document(settings_file.data) if settings_file else _NO_SETTINGS

    loaded = {file.path: _submission(id, file, inherited) for id, same_id in by_id.items() for file in same_id}
    # Other submissions may still refer to a broken one, so that its error does not spread to them.
    targets = {
        id: None if _has_error(loaded[file.path][1]) else loaded[file.path][0] for id, (file, *_) in by_id.items()
    }
    # Only a warning, since an error in the settings would stop the whole fleet.
    if settings and (message := scorer_violation(settings.safety.scorer, targets)):
        findings.append(
            Finding(SETTINGS_PATH, *inherited.places["safety", "scorer"], "warning", "safety.scorer", message)
        )
    if settings and settings.arena.eligibility.min_family_friendly_score is not None and not settings.safety.scorer:
        rule = "arena", "eligibility", "min_family_friendly_score"
        message = "nothing is scored, so nothing gets a rank; name a judge in safety.scorer, or remove this"
        findings.append(Finding(SETTINGS_PATH, *inherited.places[rule], "warning", ".".join(rule), message))
    routes, of_routes = _load_named(route_files, lambda name, file: load_route(name, file, targets))
    sets, of_sets = _load_named(set_files, lambda _, file: load_cases(file))
    findings += (finding for found in of_routes.values() for finding in found)
    findings += _of_sets(of_sets, {each.gates.eval.cases for each, _ in loaded.values() if each})
    submissions, broken = {}, {}
    for id, same_id in by_id.items():
        found: list[Finding] = []
        for file in same_id:
            submission, own = loaded[file.path]
            found += (*own, *_collision(id, file, same_id))
            if submission and (
                dangling := [*reference_violations(submission, targets), *cases_violations(submission, sets)]
            ):
                faulty = _submission_document(file.data).is_faulty
                found += place((violation for violation in dangling if not faulty(violation.fields[0])), file)
        findings += found
        if submission and not _has_error(found):
            submissions[id] = _with_cases(submission, sets)
        else:
            broken[id] = tuple(sorted(found))
    return Fleet(
        settings,
        submissions,
        broken,
        tuple(sorted(findings)),
        templates,
        {name: route for name, route in routes.items() if route},
        {name: of_routes[name] for name, route in routes.items() if route is None},
        {name: cases for name, cases in sets.items() if cases},
    )


def _load_named(
    files: Mapping[str, list[File]], load: Callable[[str, File], tuple[T | None, Iterable[Finding]]]
) -> tuple[dict[str, T | None], dict[str, tuple[Finding, ...]]]:
    """Loads routes or sets, with their findings, by name. One that is broken is None."""
    loaded, findings = {}, {}
    for name, (file, *others) in files.items():
        value, found = load(name, file)
        twins = (_file_finding(other, f"{printable(file.path)} has the same name; keep one") for other in others)
        loaded[name], findings[name] = None if others else value, tuple(sorted((*found, *twins)))
    return loaded, findings


def _of_sets(findings: Mapping[str, tuple[Finding, ...]], used: set[str | None]) -> Iterator[Finding]:
    """A file that no submission names may be another tool's, so its errors are only warnings."""
    for name, found in findings.items():
        for finding in found:
            is_excused = finding.severity == "error" and name not in used
            message = f"{finding.message} (no submission uses this set)"
            yield replace(finding, severity="warning", message=message) if is_excused else finding


def _with_cases(submission: Submission, sets: Mapping[str, CaseSet | None]) -> Submission:
    gates = submission.gates
    if (cases := sets.get(gates.eval.cases or "")) is None:
        return submission
    return replace(submission, gates=replace(gates, eval=replace(gates.eval, digest=cases.digest)))


@cache
def _settings_schema() -> Schema:
    return overlay(schema("settings"), {"properties": {"defaults": schema("submission")}})


@lru_cache(maxsize=8)
def _settings_document(data: bytes) -> Document:
    return read_document(data, _settings_schema())


@lru_cache(maxsize=8)
def _built_settings(document: Document) -> Settings:
    """Builds settings from their valid fields alone, so that one run also finds the errors in submissions."""
    return build_settings(document.values)


@lru_cache(maxsize=_CACHED_FILES)
def _submission_document(data: bytes) -> Document:
    return read_document(data, schema("submission"))


@lru_cache(maxsize=_CACHED_FILES)
def _submission(id: str, file: File, settings: Document) -> tuple[Submission | None, tuple[Finding, ...]]:
    """Loads one submission, with the checks that need no other submission.

    The result is usable only if no finding is an error.
    """
    if file.is_link:
        return None, (_file_finding(file, _LINK),)
    document = _submission_document(file.data)
    submission = _build(id, document.values, settings.values.get("defaults", {}))
    of_fleet = fleet_violations(submission, _built_settings(settings))
    found = [*document.findings, *_placed(violations(submission), document)]
    found += place((violation for violation in of_fleet if not any(map(document.is_faulty, violation.fields))), file)
    if not is_valid_id(id):
        found.append(_file_finding(file, _invalid_id(id)))
    if not (submission.model_repo and document.places) and not document.is_faulty(("model_repo",)):
        cause = "model_repo is missing" if document.places else "the file is empty"
        found.append(Finding("", 1, 1, "error", "model_repo", f'{cause}; add the line "model_repo: owner/name"'))
    return submission, tuple(replace(finding, path=file.path) for finding in found)


def _build(id: str, values: Mapping[str, Any], defaults: Mapping[str, Any]) -> Submission:
    """Builds a submission even if `model_repo` is missing, so that one run also finds its other errors."""
    return build_submission(id, values, {"model_repo": "", **defaults})


def place(violations: Iterable[Violation], file: File) -> Iterator[Finding]:
    """Turns violations into findings with a position in a submission's file, or in the settings.

    A finding points at the first of the violation's fields that the file sets, or else at `model_repo`.
    """
    document = (_settings_document if file.path == SETTINGS_PATH else _submission_document)(file.data)
    for violation in violations:
        field = next((field for field in (*violation.fields, ("model_repo",)) if field in document.places), ())
        shown = field if field in violation.fields else violation.fields[0]
        yield Finding(
            file.path, *document.places.get(field, (1, 1)), violation.severity, dotted(shown), violation.message
        )


def _placed(found: Iterable[Violation], document: Document, under: Field = ()) -> Iterator[Finding]:
    """Turns violations into findings, skipping those whose fields the document does not set or has invalid.

    A violation that comes from the defaults alone is thus reported once, in the settings.
    """
    for violation in found:
        fields = [(*under, *field) for field in violation.fields]
        written = [field for field in fields if field in document.places]
        if written and not any(map(document.is_faulty, fields)):
            yield Finding("", *document.places[written[0]], violation.severity, dotted(written[0]), violation.message)


def _invalid_id(id: str) -> str:
    if id == RESERVED_ID:
        return f"the id {quoted(id)} is reserved; rename the file"
    stem = unquote(id)
    better = re.sub(r"[^a-z0-9_]+", "-", stem.lower())[:63].strip("-_")
    example = f", for example to {better}.yaml" if is_valid_id(better) else ""
    return (
        f"{quoted(stem)} is not a valid id: an id is up to 63 lower-case letters, digits, dashes and underscores, "
        f"and starts with a letter or digit; rename the file{example}"
    )


def _collision(id: str, file: File, same_id: list[File]) -> Iterator[Finding]:
    if other := next((other for other in same_id if other is not file), None):
        yield _file_finding(file, f"{printable(other.path)} has the id {quoted(id)} too; rename or remove one of them")


def _stray(file: File) -> Iterator[Finding]:
    name = file.path.rpartition("/")[2]
    if file.path == SUBMISSIONS_FOLDER:
        yield _file_finding(file, f"{SUBMISSIONS_FOLDER} must be a folder, not a file or a symbolic link")
    elif name == file.path:
        yield _file_finding(file, f"this file is ignored: settings are read only from {SETTINGS_PATH}", "warning")
    elif file.is_link and not name.startswith("."):
        yield _file_finding(file, _LINK)
    elif not _EXPECTED_STRAYS.fullmatch(name):
        yield _file_finding(file, "this file is ignored: a submission is named <id>.yaml or <id>.yml", "warning")


def _file_finding(file: File, message: str, severity: Severity = "error") -> Finding:
    return Finding(file.path, 1, 1, severity, "", message)


def _has_error(findings: Iterable[Finding]) -> bool:
    return any(finding.severity == "error" for finding in findings)
