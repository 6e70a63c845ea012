"""SSH signatures on commits. The keys come from the environment, so that no commit can name its own."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from reconciler.faults import Outage
from reconciler.git.plumbing.process import run_git

ALLOWED_SIGNERS = "RECONCILER_ALLOWED_SIGNERS"
SIGNING_KEY = "RECONCILER_SIGNING_KEY"
TIMEOUT_SECONDS = 30
# Left to itself, git also accepts an OpenPGP or X.509 signature by any key that this account happens to know.
_SSH_ONLY = ("gpg.program=false", "gpg.openpgp.program=false", "gpg.x509.program=false", "gpg.ssh.program=ssh-keygen")


def named_file(variable: str) -> Path | None:
    """The absolute path that an environment variable holds, or None if it is not set."""
    name = os.environ.get(variable)
    # Path.expanduser would raise for `~name` if there is no such user.
    return Path(os.path.expanduser(name)).absolute() if name else None  # noqa: PTH111


def read_signers(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        advice = "Point it at a file in ssh-keygen's ALLOWED SIGNERS format, or unset it to accept unsigned commits."
        raise Outage(
            "SignersUnreadable", f"cannot read {path} ({ALLOWED_SIGNERS}): {error.strerror}. {advice}"
        ) from None


def objection(options: Sequence[str], commit: str, signers: Path) -> str | None:
    """Says what is wrong with a commit's signature, or returns None if an allowed key signed it."""
    configuration = _configured(f"gpg.ssh.allowedSignersFile={signers}", "gpg.minTrustLevel=fully")
    verdict = run_git(*options, *configuration, "verify-commit", commit, timeout=TIMEOUT_SECONDS)
    if verdict.status == 0:
        return None
    headers = run_git(*options, "cat-file", "commit", commit).output.partition("\n\n")[0]
    if "\ngpgsig" not in headers:
        return "is not signed"
    if "BEGIN SSH SIGNATURE" not in headers:
        return "is signed, but not with an SSH key"
    return f"has no good signature by a key in {signers} ({' '.join(verdict.errors.split())[:300].rstrip('.')})"


def commit_signed(options: Sequence[str], key: Path, tree: str, parent: str | None, author: str, message: str) -> str:
    """Commits `tree`, signed with the SSH key `key`, and returns the commit's hash."""
    name, _, email = author.removesuffix(">").rpartition(" <")
    identity = (f"{role}.{part}" for role in ("author", "committer") for part in (f"name={name}", f"email={email}"))
    configuration = _configured("gpg.format=ssh", f"user.signingKey={key}", *identity)
    with tempfile.TemporaryFile() as text:
        text.write(message.encode())
        text.seek(0)
        command = ("commit-tree", "--gpg-sign", *(("-p", parent) if parent else ()), tree)
        result = run_git(*options, *configuration, *command, stdin=text, timeout=TIMEOUT_SECONDS)
    if result.status:
        advice = "Point it at an SSH private key that has no passphrase and that only its owner may read."
        cause = " ".join(result.errors.split()).rstrip(".")
        raise Outage("SigningFailed", f"cannot sign a status commit with {key} ({SIGNING_KEY}): {cause}. {advice}")
    return result.output


def _configured(*pairs: str) -> list[str]:
    return [word for pair in (*_SSH_ONLY, *pairs) for word in ("-c", pair)]
