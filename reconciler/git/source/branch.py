"""Finds the source branch, and loads the fleet at a commit."""

from collections.abc import Mapping
from functools import lru_cache

from reconciler.faults import Outage
from reconciler.git.plumbing.blobs import Blob
from reconciler.git.plumbing.mirror import Mirror, Refs
from reconciler.git.source.trust import Trust
from reconciler.spec.defaults import build_settings
from reconciler.spec.fleet import (
    EVALS_FOLDER,
    ROUTES_FOLDER,
    SETTINGS_PATH,
    SUBMISSIONS_FOLDER,
    TEMPLATES_FOLDER,
    File,
    Fleet,
    bytes_to_read,
)
from reconciler.spec.ids import ids_of
from reconciler.spec.loading.loader import is_fleet_file, load_fleet, load_settings, submission_id
from reconciler.spec.settings import Settings

FLEET_PATHS = (SETTINGS_PATH, SUBMISSIONS_FOLDER)
_OTHER_FOLDERS = (TEMPLATES_FOLDER, ROUTES_FOLDER, EVALS_FOLDER)
_CACHED_FILES = 20_000
_USUAL_BRANCHES = {"main", "master"}
Tree = dict[str, Blob]


class Source:
    """Reads the desired state from a mirror. `tree`, `fleet` and `settings` take a commit, and are cached."""

    def __init__(self, mirror: Mirror, branch: str | None) -> None:
        self._mirror = mirror
        self._branch = branch
        self._trust = Trust(mirror)
        self._contents: dict[tuple[Blob, int], bytes] = {}
        self.tree = lru_cache(maxsize=4)(self._read_tree)
        self.fleet = lru_cache(maxsize=2)(lambda commit: self.load(self.tree(commit)))
        self.settings = lru_cache(maxsize=4)(self._last_valid_settings)

    def tip(self, refs: Refs) -> str:
        """Fetches the source branch, and returns the commit to follow.

        A branch named in the settings wins over the branch that is checked out.
        """
        branch = self._branch
        if branch:
            commit = self._fetch(refs, branch)
        else:
            branch, commit = self._head(refs)
            if named := self.settings(commit).git.branch:
                branch, commit = named, self._fetch(refs, named)
            elif not any(map(submission_id, self.tree(commit))) and self._may_be_wrong_branch(refs, branch, commit):
                raise self._no_fleet(branch)
        if not self.tree(commit) and self._mirror.tree(commit, "status/fleet.json"):
            raise self._no_fleet(branch)
        return commit

    def ids_at(self, name: str, tip: str) -> set[str] | None:
        """The ids of the submissions and routes at the commit `name`, or None if it is not in the history of `tip`.

        Any other commit, such as a status commit, could seem to hold no submissions.
        """
        commit = self._mirror.find_ancestor(name, tip)
        return ids_of(self.tree(commit)) if commit else None

    def load(self, tree: Mapping[str, Blob]) -> Fleet:
        return load_fleet(self.files(tree))

    def files(self, tree: Mapping[str, Blob]) -> list[File]:
        if len(self._contents) > _CACHED_FILES + len(tree):
            self._contents = {}
        wanted = {path: (blob, bytes_to_read(path)) for path, blob in tree.items()}
        unread = set(wanted.values()) - self._contents.keys()
        for limit in {limit for _, limit in unread}:
            found = self._mirror.read([blob for blob, own in unread if own == limit], limit)
            self._contents |= {(blob, limit): data for blob, data in found.items()}
        return [File(path, self._contents[key], key[0].is_link) for path, key in wanted.items()]

    def _head(self, refs: Refs) -> tuple[str | None, str]:
        branch = refs.head if refs.head in refs.branches else None
        if branch is None and refs.head_commit:
            return None, self._trusted(self._mirror.fetch("HEAD", refs.head_commit), None)
        branch = branch or self._only_branch(refs)
        return branch, self._fetch(refs, branch)

    def _may_be_wrong_branch(self, refs: Refs, branch: str | None, commit: str) -> bool:
        """Whether a HEAD without submissions may be on the wrong branch, rather than on a fleet that was emptied."""
        if all(tip == commit for tip in refs.branches.values()):
            return False
        if usual := _USUAL_BRANCHES & refs.branches.keys():
            if all(refs.branches[name] != commit for name in usual):
                return True
        elif branch is None:
            return True
        return not self._mirror.run("rev-list", "-1", "--full-history", commit, "--", *FLEET_PATHS)

    def _no_fleet(self, branch: str | None) -> Outage:
        where = f'the branch "{branch}"' if branch else "the detached HEAD"
        advice = "Check out the source branch, or name it with --branch or git.branch in reconciler.yaml."
        return Outage("NoSourceBranch", f"{where} of {self._mirror.remote} holds no submissions. {advice}")

    def _last_valid_settings(self, commit: str) -> Settings:
        """The settings at `commit` or, if they are invalid, the last valid ones before it.

        A typo in the settings must not hide which branches the fleet and its records are on.
        """
        if settings := self._settings_at(commit):
            return settings
        earlier = self._mirror.run("rev-list", "-20", "--first-parent", commit, "--", SETTINGS_PATH).split()
        return next(filter(None, map(self._settings_at, filter(self._trust.accepts, earlier))), build_settings({}))

    def _settings_at(self, commit: str) -> Settings | None:
        blob = self.tree(commit).get(SETTINGS_PATH)
        return load_settings(self.files({SETTINGS_PATH: blob})[0] if blob else None)[0]

    def _read_tree(self, commit: str) -> Tree:
        top = self._mirror.run("ls-tree", "--name-only", "-z", commit).split("\0")
        tree = self._mirror.tree(commit, *FLEET_PATHS, *_OTHER_FOLDERS, *filter(is_fleet_file, top))
        return {path: blob for path, blob in tree.items() if is_fleet_file(path)}

    def _fetch(self, refs: Refs, branch: str) -> str:
        if branch not in refs.branches:
            advice = "Commit to it, or mend git.branch in reconciler.yaml."
            raise Outage("NoSourceBranch", f'{self._mirror.remote} has no branch "{branch}". {advice}')
        return self._trusted(self._mirror.fetch(f"refs/heads/{branch}", refs.branches[branch]), branch)

    def _trusted(self, commit: str, branch: str | None) -> str:
        """Returns the commit, or raises if it is not trusted.

        This must come before any of its files is read, since the settings say which branches to use.
        """
        self._trust.require(commit, branch)
        return commit

    def _only_branch(self, refs: Refs) -> str:
        """Guesses the source branch if HEAD names a branch that nobody pushed, as is common in a bare repository."""
        names = sorted(refs.branches.keys() - {build_settings({}).git.status_branch})
        names = [name for name in names if name in _USUAL_BRANCHES] or names
        if len(names) == 1:
            return names[0]
        problem = (
            "names no branch in HEAD. Pass --branch." if names else "has no commit yet. Commit a submission first."
        )
        raise Outage("NoSourceBranch", f"{self._mirror.remote} {problem}")
