"""A fleet as its files describe it, with the errors and warnings found in them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from reconciler.spec.cases import CaseSet
from reconciler.spec.route import Route, route_id
from reconciler.spec.settings import Settings
from reconciler.spec.submission import Submission

SETTINGS_PATH = "reconciler.yaml"
SUBMISSIONS_FOLDER = "submissions"
TEMPLATES_FOLDER = "manifests"
ROUTES_FOLDER = "routes"
EVALS_FOLDER = "evals"
MAX_FILE_BYTES = 256 * 1024
MAX_CASES_BYTES = 2 * 2**20

Severity = Literal["error", "warning"]


@dataclass(frozen=True)
class File:
    """A file of the fleet, read from a folder or from git.

    `path` is relative to the fleet's root and uses slashes. `data` may be cut after `bytes_to_read`.
    """

    path: str
    data: bytes
    is_link: bool = False


@dataclass(frozen=True, order=True)
class Finding:
    """An error or a warning at a position in a file.

    `line` and `column` count from 1. `field` is a dotted path, and empty for the file as a whole.
    """

    path: str
    line: int
    column: int
    severity: Severity
    field: str
    message: str

    def __str__(self) -> str:
        warning = "warning: " if self.severity == "warning" else ""
        return f"{printable(self.path)}:{self.line}:{self.column}: {warning}{self.message}"


@dataclass(frozen=True)
class Fleet:
    """The loaded files of a fleet.

    `settings` is None when the settings are invalid. Every submission file is in `submissions` or in `broken`.
    Likewise every route is in `routes` or in `broken_routes`. `evals` are the valid sets of cases. `templates` override
    the packaged manifest templates, by file name.
    """

    settings: Settings | None
    submissions: Mapping[str, Submission]
    broken: Mapping[str, tuple[Finding, ...]]
    findings: tuple[Finding, ...]
    templates: Mapping[str, File] = field(default_factory=dict)
    routes: Mapping[str, Route] = field(default_factory=dict)
    broken_routes: Mapping[str, tuple[Finding, ...]] = field(default_factory=dict)
    evals: Mapping[str, CaseSet] = field(default_factory=dict)


def route_ids(fleet: Fleet, recorded: Iterable[str]) -> set[str]:
    """The `route_id` of each route that has a file, and of those that are `recorded`."""
    return set(map(route_id, (*fleet.routes, *fleet.broken_routes, *recorded)))


def bytes_to_read(path: str) -> int:
    """One byte past the limit for a file, which is enough to show that it is too large."""
    return 1 + (MAX_CASES_BYTES if path.startswith(f"{EVALS_FOLDER}/") else MAX_FILE_BYTES)


def printable(text: str) -> str:
    """Escapes characters that could break a line, control a terminal or be invisible."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
