"""What the source branch asks for."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from reconciler.spec.cases import CaseSet
from reconciler.spec.fleet import Finding, Fleet
from reconciler.spec.route import Route
from reconciler.spec.settings import Settings
from reconciler.spec.submission import Submission


@dataclass(frozen=True)
class Desired:
    """The settings, the valid submissions, and the findings of the `broken` files.

    `versions` has a digest of each submission, and `source_commits` the commit that last changed it. Both cover every
    id that has a file, a record or something live. `released` are the ids that may be pruned in spite of the guard.
    In these three, a route is under its `route_id`.
    """

    settings: Settings
    submissions: Mapping[str, Submission]
    broken: Mapping[str, tuple[Finding, ...]]
    versions: Mapping[str, str]
    source_commits: Mapping[str, str]
    released: frozenset[str] = frozenset()
    routes: Mapping[str, Route] = field(default_factory=dict)
    broken_routes: Mapping[str, tuple[Finding, ...]] = field(default_factory=dict)
    evals: Mapping[str, CaseSet] = field(default_factory=dict)

    @staticmethod
    def of(
        fleet: Fleet, versions: Mapping[str, str], source_commits: Mapping[str, str], released: Iterable[str]
    ) -> "Desired":
        """What a fleet with valid settings asks for."""
        assert fleet.settings is not None
        files = fleet.settings, fleet.submissions, fleet.broken
        return Desired(
            *files, versions, source_commits, frozenset(released), fleet.routes, fleet.broken_routes, fleet.evals
        )
