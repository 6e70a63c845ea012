"""Evaluation cases: the questions that a fleet asks of a new revision, and what the replies must be like."""

from dataclasses import dataclass
from typing import Any, Literal

# With fewer lost cases than this, an exact test at the 5% level cannot show a regression.
LEAST_LOST = 5
CheckKind = Literal["equals", "contains", "icontains", "regex", "is-json"]


@dataclass(frozen=True)
class Assertion:
    """One check of a reply. `value` is a text or, for `is-json`, a schema or None."""

    kind: CheckKind
    value: Any = None
    negated: bool = False

    def __str__(self) -> str:
        return "not-" * self.negated + self.kind + (f" {self.value!r}" if isinstance(self.value, str) else "")


@dataclass(frozen=True)
class Case:
    """A conversation as pairs of role and content. A reply must hold one of `targets`, and pass every assertion."""

    id: str
    messages: tuple[tuple[str, str], ...]
    targets: tuple[str, ...] = ()
    assertions: tuple[Assertion, ...] = ()


@dataclass(frozen=True, eq=False)
class CaseSet:
    """The cases of one file in `evals`. `digest` covers what they ask and check, and not how the file is saved."""

    cases: tuple[Case, ...]
    digest: str
