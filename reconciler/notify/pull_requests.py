"""Comments on GitHub's pull requests. A comment of ours starts with a hidden marker, by which it is found again."""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import msgspec

from reconciler.faults import Terminal
from reconciler.notify.github import headers_for
from reconciler.notify.posting import call

# GitHub takes 65,536 characters.
MAX_CHARACTERS = 65_000
PAGE, MAX_PAGES = 100, 25
T = TypeVar("T")


@dataclass(frozen=True)
class _User:
    login: str
    type: str = "User"


@dataclass(frozen=True)
class Comment:
    id: int
    body: str
    user: _User | None = None


@dataclass(frozen=True)
class _PullRequest:
    number: int
    merged_at: str | None = None


@dataclass(frozen=True)
class PullRequests:
    """The pull requests of one repository, as a token may see them. `advice` ends the message of a refusal."""

    api: str
    token: str
    repository: str
    advice: str

    def that_merged(self, commit: str) -> int | None:
        found = self._get(f"repos/{self.repository}/commits/{commit}/pulls", list[_PullRequest])
        return next((each.number for each in found if each.merged_at), None)

    def our_comment(self, number: int, marker: str) -> Comment | None:
        """Anyone can type the marker, and could later edit what we had written there. So the author counts too."""
        for page in range(1, MAX_PAGES + 1):
            path = f"repos/{self.repository}/issues/{number}/comments?per_page={PAGE}&page={page}"
            comments = self._get(path, list[Comment])
            if ours := next((each for each in comments if each.body.startswith(marker) and self._wrote(each)), None):
                return ours
            if len(comments) < PAGE:
                break
        return None

    def write(self, number: int, old: Comment | None, body: str) -> None:
        if old is None:
            self._call("POST", f"repos/{self.repository}/issues/{number}/comments", {"body": body})
        elif old.body != body:
            self._call("PATCH", f"repos/{self.repository}/issues/comments/{old.id}", {"body": body})

    def _wrote(self, comment: Comment) -> bool:
        return comment.user is not None and (
            comment.user.login == self._login or (not self._login and comment.user.type == "Bot")
        )

    @cached_property
    def _login(self) -> str | None:
        """None for the token of an app or a workflow, which has no user and comments as a bot."""
        try:
            return self._get("user", _User).login
        except Terminal:
            return None

    def _get(self, path: str, shape: type[T]) -> T:
        try:
            return msgspec.json.decode(self._call("GET", path, None), type=shape)
        except msgspec.DecodeError as error:
            raise Terminal("ReceiverRefused", f"its answer is not GitHub's: {error}. Check GITHUB_API_URL.") from None

    def _call(self, method: str, path: str, body: object) -> bytes:
        return call(method, f"{self.api.rstrip('/')}/{path}", body, self.advice, headers_for(self.token))
