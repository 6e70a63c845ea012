"""Finds the fleet's repository and state directory from the command line's options."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from reconciler.cli.context import Context
from reconciler.controller.state_directory import StateDirectory
from reconciler.git.clone.worktree import Checkout
from reconciler.git.plumbing.remote import Remote
from reconciler.git.repository import Repository


def find_state_dir(context: Context, repo: str | None) -> StateDirectory:
    """The state directory for `repo` or, without one, for the repository that contains the `-C` folder."""
    remote = Remote.parse(repo, context.directory) if repo else Remote(str(Checkout.find(context.directory).root))
    return StateDirectory.of(remote, context.directory, context.state_dir)


def find_last_state_dir(context: Context, repo: str | None) -> StateDirectory:
    """Like `find_state_dir`, for commands that follow a `sync`.

    Without `repo`, a `--state-dir` supplies the repository that it was last used for.
    """
    return find_state_dir(
        context, repo or (StateDirectory.last_source(context.state_dir) if context.state_dir else None)
    )


@contextmanager
def read_fleet(
    context: Context, repo: str | None, branch: str | None, *, to_keep: bool = False
) -> Iterator[tuple[StateDirectory, Repository]]:
    """Fetches the fleet, and yields its state directory and repository.

    In a clone that no controller has run on, the records are read from the clone's origin. If the origin has none
    either, a caller with data `to_keep` gets the clone, since that is what a plain `sync` will run.
    """
    state_dir = find_last_state_dir(context, repo)
    with closing(state_dir.open_repository(branch)) as repository:
        repository.fetch()
        clone = state_dir.remote.path if not repo and not repository.status.commit else None
        origin = Checkout.find(clone).origin if clone else None
        if clone is None or origin is None:
            yield state_dir, repository
            return
        with read_fleet(Context(clone, context.state_dir), origin, branch) as found:
            yield (state_dir, repository) if to_keep and not found[1].status.commit else found
