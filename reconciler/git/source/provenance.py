"""Who stands behind a commit of the source branch, as far as git says: who merged it, wrote it and reviewed it."""

import os
import re
import tempfile
from collections.abc import Iterable, Set
from dataclasses import dataclass

from reconciler.git.plumbing.mirror import Mirror

MAX_BRANCH_COMMITS = 250
_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
# As GitHub words a merge and a squash, and as Bitbucket, Gitea and GitLab do.
_IN_SUBJECT = re.compile(r"^Merge pull request #(\d{1,9})\b|\((?:pull request )?#(\d{1,9})\)(?:$| from )")
_IN_BODY = re.compile(r"^See merge request \S*!(\d{1,9})$", re.MULTILINE)
_FORMAT = ("--encoding=UTF-8", "-z", "--format=%H%n%P%n%an%n%ae%n%s%n%b")


@dataclass(frozen=True)
class Provenance:
    """`author` is the commit's own, who for a merge is whoever merged. `authors` wrote what it brought in."""

    author: str
    author_email: str
    subject: str
    authors: tuple[str, ...]
    pull_request: int | None
    reviewed_by: tuple[str, ...]


@dataclass(frozen=True)
class _Commit:
    name: str
    parents: str
    author: str
    email: str
    subject: str
    body: str


def provenance_of(mirror: Mirror, commits: Set[str]) -> dict[str, Provenance]:
    """Commits that the mirror lacks, as after a force push, are left out."""
    if not (names := list(filter(_COMMIT.fullmatch, commits))):
        return {}
    with tempfile.TemporaryFile() as listing:
        listing.write("".join(f"{name}\n" for name in names).encode())
        listing.seek(0)
        log = mirror.run("log", "--no-walk", "--ignore-missing", "--stdin", *_FORMAT, stdin=listing)
    return {commit.name: _provenance(mirror, commit) for commit in _parsed(log)}


def _provenance(mirror: Mirror, commit: _Commit) -> Provenance:
    first, *merged = commit.parents.split() or [""]
    options = ("--no-merges", f"--max-count={MAX_BRANCH_COMMITS}", "--reverse", *_FORMAT)
    written = _parsed(mirror.run("log", *options, *merged, f"^{first}", "--")) if merged else [commit]
    authors = [*(f"{each.author} <{each.email}>" for each in written), *_trailers("Co-authored-by", [*written, commit])]
    number = _IN_SUBJECT.search(commit.subject) or _IN_BODY.search(commit.body)
    return Provenance(
        commit.author,
        commit.email,
        commit.subject,
        tuple(dict.fromkeys(authors)),
        int(number[number.lastindex or 0]) if number else None,
        tuple(dict.fromkeys(_trailers("Reviewed-by", [*written, commit]))),
    )


def _trailers(name: str, commits: Iterable[_Commit]) -> list[str]:
    """Anywhere in the message, since a squash puts each commit's trailers in the middle of its own."""
    pattern = re.compile(rf"^{name}: *(\S.*)$", re.MULTILINE | re.IGNORECASE)
    return [found.strip() for commit in commits for found in pattern.findall(commit.body)]


def _parsed(log: str) -> list[_Commit]:
    entries = filter(None, os.fsencode(log).decode(errors="replace").split("\0"))
    return [_Commit(*[*entry.split("\n", 5), "", ""][:6]) for entry in entries]
