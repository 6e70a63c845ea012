"""The controller's own bare copy of the fleet's repository. No user's work tree or index is ever touched."""

import hashlib
import shutil
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from filelock import FileLock

from reconciler.faults import Outage
from reconciler.git.plumbing.blobs import Blob, BlobReader
from reconciler.git.plumbing.commits import build_commit
from reconciler.git.plumbing.process import run_git, start_git
from reconciler.git.plumbing.remote import Remote, redact
from reconciler.git.plumbing.upkeep import Upkeep

NETWORK_TIMEOUT_SECONDS = 300
LINK_MODES = ("120000", "160000")  # symbolic links and submodules
# The user's git configuration must not run hooks here, leave processes behind, or change the output that we parse.
_CONFIGURATION = (
    "core.hooksPath=/dev/null",
    "gc.auto=0",  # it would hold up a fetch, so Upkeep runs it
    "maintenance.auto=false",
    "log.follow=false",
    "log.showSignature=false",
    "push.followTags=false",
    "push.gpgSign=false",
    "push.recurseSubmodules=no",
)


@dataclass(frozen=True)
class Refs:
    """The remote's branches and HEAD.

    `head` is the branch that HEAD names. `head_commit` is set even when HEAD is detached.
    """

    branches: Mapping[str, str]
    head: str | None
    head_commit: str | None


class PushRejected(Outage):
    """A push failed, for example because the remote branch has moved."""


class Mirror:
    """A bare repository that fetches from and pushes to one remote. A failed git command raises `Outage`."""

    def __init__(self, path: Path, remote: Remote) -> None:
        self.remote = remote
        self._path = path.absolute()
        self._lock = FileLock(self._path.with_name(f"{path.name}.lock"))
        # A credential helper would save the URL's password to a file.
        configuration = (*_CONFIGURATION, *["credential.helper="] * remote.has_credential)
        self.options = (f"--git-dir={self._path}", *(word for pair in configuration for word in ("-c", pair)))
        self._fetched: dict[str, str] = {}
        self._reader = BlobReader(self.options)
        self._suspect = False
        self._upkeep = Upkeep(self.options)
        with self._writing():
            if not self._succeeds("rev-parse", "--git-dir"):
                self._create()

    def close(self) -> None:
        self._reader.close()
        self._upkeep.close()

    def mend(self) -> bool:
        """Checks the mirror after a failure, and fetches everything anew if it is damaged. Returns whether it was."""
        # Checking every object is too slow to repeat while the remote is merely down.
        check = ("fsck", "--no-dangling") if self._suspect else ("rev-parse", "--git-dir")
        self._suspect = False
        with self._writing():
            if self._succeeds(*check):
                return False
            self._create()
        lost, self._fetched = self._fetched, {}
        for ref, commit in lost.items():
            with suppress(Outage):  # the branch may be gone, and whoever needs it will say so
                self.fetch(ref, commit)
        return True

    def refs(self, meanwhile: Callable[[], None] | None = None) -> Refs:
        """Asks the remote. `meanwhile` is called while it is slow to answer, and may use the mirror."""
        arguments = ("ls-remote", "--symref", "--", self.remote.url, "HEAD", "refs/heads/*")
        listing = self._over_network(*arguments, meanwhile=meanwhile)
        branches, head, head_commit = {}, None, None
        for value, name in (line.split("\t") for line in listing.split("\n") if line):
            if value.startswith("ref: "):
                head = value.removeprefix("ref: refs/heads/") if name == "HEAD" else head
            elif name == "HEAD":
                head_commit = value
            elif name.startswith("refs/heads/"):
                branches[name.removeprefix("refs/heads/")] = value
        return Refs(branches, head, head_commit)

    def fetch(self, ref: str, advertised: str) -> str:
        """Fetches `ref` with its history, unless the mirror already has it at `advertised`. Returns its tip."""
        if self._fetched.get(ref) != advertised:
            local = self._local(ref)
            with self._writing():
                options = (
                    "--quiet",
                    "--no-tags",
                    "--update-shallow",
                    "--no-recurse-submodules",
                    "--no-write-fetch-head",
                )
                self._over_network("fetch", *options, "--", self.remote.url, f"+{ref}:{local}")
                self._fetched[ref] = self.run("rev-parse", local)
            self._wrote()
        return self._fetched[ref]

    def find_ancestor(self, name: str, tip: str) -> str | None:
        """Resolves `name` to a commit, or returns None if that is not in the history of `tip`."""
        commit = run_git(*self.options, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
        known = commit.status == 0 and self._succeeds("merge-base", "--is-ancestor", commit.output, tip)
        return commit.output if known else None

    def tree(self, commit: str, *paths: str) -> dict[str, Blob]:
        found = {}
        for line in self.run("ls-tree", "-r", "-z", commit, "--", *paths).split("\0")[:-1]:
            details, path = line.split("\t", 1)
            mode, _, sha = details.split()
            found[path] = Blob(sha, mode in LINK_MODES)
        return found

    def read(self, blobs: Iterable[Blob], limit: int) -> dict[Blob, bytes]:
        """The first `limit` bytes of each blob."""
        try:
            return self._reader.read(blobs, limit)
        except (ValueError, OSError) as error:
            raise self._failure("cat-file", str(error)) from None

    def push_commit(
        self, branch: str, parent: str | None, author: str, message: str, files: Mapping[str, bytes | None]
    ) -> str:
        """Commits `files` on top of `parent`, and pushes if the remote branch is still at `parent`.

        A file whose content is None is deleted.
        """
        ref = f"refs/heads/{branch}"
        with self._writing():
            commit = build_commit(self.run, self.options, self._path.parent, parent, author, message, files)
            self._push(branch, parent, commit)
            self.run("update-ref", self._local(ref), commit)
        self._fetched[ref] = commit
        self._wrote()
        return commit

    def run(self, *arguments: str, stdin: IO[bytes] | None = None) -> str:
        result = run_git(*self.options, *arguments, stdin=stdin)
        if result.status:
            raise self._failure(arguments[0], result.errors)
        return result.output

    def stream(self, *arguments: str) -> Generator[bytes, None, None]:
        """Yields a git command's output in pieces, for a caller that may stop early."""
        with start_git(*self.options, *arguments) as process:
            assert process.stdout
            assert process.stderr
            while piece := process.stdout.read(4096):
                yield piece
            if process.wait():
                raise self._failure(arguments[0], process.stderr.read().decode(errors="replace").strip())

    def _push(self, branch: str, parent: str | None, commit: str) -> None:
        ref = f"refs/heads/{branch}"
        # The commit is a child of `parent`, so the lease forces nothing. It keeps us from restoring what a force push
        # just dropped.
        options = ["--quiet", f"--force-with-lease={ref}:{parent or ''}"]
        if self.remote.path:
            options.append("--receive-pack=git -c receive.denyCurrentBranch=refuse receive-pack")
        try:
            self._over_network("push", *options, "--", self.remote.url, f"{commit}:{ref}")
        except Outage as fault:
            if "branch is currently checked out" in fault.message:
                raise Outage(
                    "StatusBranchCheckedOut",
                    f'cannot commit status to the branch "{branch}" while it is checked out in {self.remote}. '
                    "Check out another branch, change git.status_branch, or pass a bare repository as --repo.",
                ) from None
            raise PushRejected("PushRejected", fault.message) from None

    def _over_network(self, *arguments: str, meanwhile: Callable[[], None] | None = None) -> str:
        result = run_git(*self.options, *arguments, timeout=NETWORK_TIMEOUT_SECONDS, meanwhile=meanwhile)
        if result.status:
            self._suspect |= arguments[0] != "ls-remote"
            verb = "push to" if arguments[0] == "push" else "read"
            raise Outage("GitUnreachable", f"cannot {verb} the git repository {self.remote}: {redact(result.errors)}")
        return result.output

    def _wrote(self) -> None:
        if self._upkeep.wrote():
            self._reader.close()  # its process keeps deleted packs open

    def _succeeds(self, *arguments: str) -> bool:
        return run_git(*self.options, *arguments).status == 0

    def _failure(self, command: str, cause: str) -> Outage:
        self._suspect = True
        return Outage("GitUnreachable", f"git {command} failed in the mirror {self._path}: {cause}")

    def _create(self) -> None:
        self.close()
        shutil.rmtree(self._path, ignore_errors=True)
        self._path.mkdir(parents=True, exist_ok=True)
        self.run("init", "--bare", "--quiet", "--template=")

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """Takes the mirror's write lock, and removes git's own lock files.

        The holder is the only writer, so any such file was left by a killed process.
        """
        with self._lock:
            for stale in (*self._path.glob("*.lock"), *self._path.glob("*/*.lock"), *self._path.glob("refs/*/*.lock")):
                stale.unlink(missing_ok=True)
            yield

    @staticmethod
    def _local(ref: str) -> str:
        """The mirror's name for a remote ref: flat and short, so that no two branches collide on any file system."""
        return f"refs/mirror/{hashlib.sha256(ref.encode(errors='surrogateescape')).hexdigest()[:16]}"
