"""What the source branch asks for."""

from collections.abc import Mapping
from dataclasses import dataclass

from reconciler.spec.fleet import Finding
from reconciler.spec.settings import Settings
from reconciler.spec.submission import Submission


@dataclass(frozen=True)
class Desired:
    """The settings, the valid submissions, and the findings of the `broken` files.

    `versions` has a digest of each submission, and `source_commits` the commit that last changed it. Both cover every
    id that has a file, a record or something live. `released` are the ids that may be pruned in spite of the guard.
    """

    settings: Settings
    submissions: Mapping[str, Submission]
    broken: Mapping[str, tuple[Finding, ...]]
    versions: Mapping[str, str]
    source_commits: Mapping[str, str]
    released: frozenset[str] = frozenset()
