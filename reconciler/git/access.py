"""Checks whether a status commit could be signed and pushed, without pushing one."""

from pathlib import Path

from reconciler.faults import Outage
from reconciler.git.plumbing.process import run_git
from reconciler.git.plumbing.remote import Remote, redact
from reconciler.git.source.signatures import commit_signed

TIMEOUT_SECONDS = 60


def try_push(mirror: Path, remote: Remote, commit: str, branch: str) -> None:
    """Raises `Outage` if a dry-run push to `branch` fails.

    A dry run goes through the server's check of our credentials, but not through hooks or branch protection.
    """
    if remote.path and _checked_out(remote.path) == branch:
        advice = "Check out another branch, change git.status_branch, or pass a bare repository as --repo."
        raise Outage("StatusBranchCheckedOut", f'the branch "{branch}" is checked out in {remote}. {advice}')
    # A credential helper would save the URL's password to a file.
    options = [f"--git-dir={mirror}", *["-c", "credential.helper="] * remote.has_credential]
    push = ["push", "--dry-run", "--quiet", "--no-verify", "--no-signed", "--no-follow-tags", "--recurse-submodules=no"]
    result = run_git(*options, *push, "--", remote.url, f"{commit}:refs/heads/{branch}", timeout=TIMEOUT_SECONDS)
    if result.status:
        cause = redact(result.errors).rstrip(".")
        raise Outage("PushRejected", f"cannot push to {remote}: {cause}. Give the token or key write access.")


def try_signing(mirror: Path, key: Path, commit: str) -> None:
    """Raises `Outage` if `key` cannot sign a commit."""
    commit_signed([f"--git-dir={mirror}"], key, f"{commit}^{{tree}}", None, "reconciler <reconciler>", "A trial\n")


def _checked_out(path: Path) -> str | None:
    if run_git("-C", str(path), "rev-parse", "--is-bare-repository").output != "false":
        return None
    return run_git("-C", str(path), "branch", "--show-current").output
