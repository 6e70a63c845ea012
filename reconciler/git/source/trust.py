"""Decides whether a source commit may be acted on."""

from contextlib import closing

from reconciler.faults import Outage, Terminal
from reconciler.git.plumbing.log import changes
from reconciler.git.plumbing.mirror import Mirror
from reconciler.git.source.signatures import ALLOWED_SIGNERS, named_file, objection, read_signers


class Trust:
    """Accepts every commit or, if allowed signers are configured, only commits that one of their keys vouches for."""

    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror
        self._path = named_file(ALLOWED_SIGNERS)
        self._signers = b""
        self._accepted: set[str] = set()

    def require(self, tip: str, branch: str | None) -> None:
        """Raises `Terminal` unless the branch's tip is trusted."""
        if problem := self._problem(tip):
            where = f'the branch "{branch}"' if branch else "HEAD"
            raise Terminal(
                "UntrustedCommit",
                f"{where} is refused: {problem}. Nothing is changed until it ends in a commit that a key in "
                f"{ALLOWED_SIGNERS} has signed. Review it, and push one: git commit --allow-empty --gpg-sign.",
            )

    def accepts(self, commit: str) -> bool:
        return self._problem(commit) is None

    def _problem(self, tip: str) -> str | None:
        if self._path is None:
            return None
        # Read every time, so that a key is revoked without a restart.
        if (signers := read_signers(self._path)) != self._signers or len(self._accepted) > 10_000:
            self._signers, self._accepted = signers, set()
        if tip in self._accepted:
            return None
        commit = self._last_source_commit(tip)
        if commit not in self._accepted and (wrong := objection(self._mirror.options, commit, self._path)):
            return f"the commit {commit[:12]} {wrong}"
        self._accepted.add(tip)
        return None

    def _last_source_commit(self, tip: str) -> str:
        """The commit whose signature vouches for `tip`: the newest that is not a status commit.

        The controller commits status on top of whatever is there. If its signature counted, it would vouch for anyone.
        """
        with closing(changes(self._mirror, tip)) as log:
            for commit, paths in log:
                if commit in self._accepted or not (paths and all(path.startswith("status/") for path in paths)):
                    return commit
        raise Outage("NoSourceBranch", f"{tip[:12]} holds only status. Name the source branch with --branch.")
